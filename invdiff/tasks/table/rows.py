"""A table of numbers, in which each row answers a prompt."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from invdiff.errors import InvdiffError, some_of
from invdiff.tasks.prompted.examples import Examples, check_prompts, tidy
from invdiff.tasks.prompted.metadata import CAPTION_COLUMNS, as_texts, read_metadata
from invdiff.tasks.table.settings import TableSettings


@dataclass(frozen=True)
class Rows:
    """`table` is all text, with lower-case column names."""

    table: pd.DataFrame
    prompt_column: str
    origin: str

    @classmethod
    def read(cls, source: str | pd.DataFrame, prompt_column: str | None) -> "Rows":
        keys = [prompt_column.lower()] if prompt_column else CAPTION_COLUMNS
        origin = source if isinstance(source, str) else "The DataFrame"
        if isinstance(source, str) and not Path(source).is_file():
            raise InvdiffError(f"{source} is not a file.")
        table = read_metadata(Path(source), *keys) if isinstance(source, str) else as_texts(source, origin)
        present = [key for key in keys if key in table]
        if len(present) != 1:
            raise InvdiffError(
                f"{origin} needs exactly one of the columns {some_of(keys)}. Name the prompts with --caption-column."
            )
        return cls(table, present[0], origin)

    def column(self, name: str) -> list[str]:
        if name.lower() not in self.table:
            raise InvdiffError(f"{self.origin} has no column '{name}'. It has: {some_of(list(self.table), 12)}.")
        values = self.table[name.lower()]
        if (values == "").any():
            raise InvdiffError(f"{self.origin} has no '{name}' in data row {self._rows(values == '')}.")
        return list(map(tidy, values))

    def _rows(self, marked: object) -> str:
        return some_of(list(self.table.index[marked] + 1))

    def value_columns(self, settings: TableSettings) -> list[str]:
        others = {self.prompt_column, *(name.lower() for name in (*settings.label_columns, *settings.ignore))}
        if unknown := sorted(others.difference(self.table)):
            raise InvdiffError(f"{self.origin} has no column '{unknown[0]}'. It has: {some_of(list(self.table), 12)}.")
        if not (names := [name for name in self.table if name not in others]):
            raise InvdiffError(f"{self.origin} has no column of numbers beside its prompts and labels.")
        return names

    def values(self, names: Sequence[str]) -> Tensor:
        """[N, columns], in double precision."""
        columns = [pd.to_numeric(self.column(name), errors="coerce").astype(float) for name in names]
        for name, numbers in zip(names, columns, strict=True):
            if not np.isfinite(numbers).all():
                raise InvdiffError(
                    f"{self.origin}: '{name}' is not a number such as 1234.5 in data row "
                    f"{self._rows(~np.isfinite(numbers))}. Correct it, or leave the column out with --ignore."
                )
        return torch.from_numpy(np.stack(columns, axis=1))

    def examples(self, samples: Tensor, labels: Sequence[str]) -> Examples:
        prompts = self.column(self.prompt_column)
        check_prompts(prompts, self.origin, "row")
        return Examples.of(samples.float(), prompts, {name: self.column(name) for name in labels})
