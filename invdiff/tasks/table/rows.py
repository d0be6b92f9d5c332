"""A table of numbers, in which each row answers a prompt."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from invdiff.data.examples import SAMPLES_PER_VALUE, Examples, check_prompts
from invdiff.engine.cache import digest
from invdiff.errors import InvdiffError, some_of
from invdiff.readers.metadata import CAPTION_COLUMNS, NoSuchColumn, as_texts, read_metadata
from invdiff.readers.numerals import holds_numbers, read_numbers
from invdiff.readers.text import tidy
from invdiff.settings.tables import TableSettings


@dataclass(frozen=True)
class Rows:
    """`table` is all text, with lower-case column names. Names given to the methods may be in any case."""

    table: pd.DataFrame
    prompt_column: str
    origin: str

    @classmethod
    def read(cls, source: str | pd.DataFrame, prompt_column: str | None) -> Rows:
        keys = [prompt_column.lower()] if prompt_column else CAPTION_COLUMNS
        origin = source if isinstance(source, str) else "The DataFrame"
        if isinstance(source, str) and not Path(source).is_file():
            raise InvdiffError(f"{source} is not a file.")
        try:
            table = read_metadata(Path(source), *keys) if isinstance(source, str) else as_texts(source, origin)
        except NoSuchColumn:
            table = pd.DataFrame()
        present = [key for key in keys if key in table]
        if len(present) != 1:
            raise InvdiffError(
                f"{origin} needs exactly one of the columns {some_of(keys)}. Name the prompts with --caption-column."
            )
        return cls(table, table.attrs["spellings"][present[0]], origin)

    def labels(self, name: str) -> list[str]:
        """A column that may have gaps."""
        if name.lower() not in self.table:
            raise InvdiffError(f"{self.origin} has no column '{name}'. It has: {some_of(list(self.table), 12)}.")
        return list(map(tidy, self.table[name.lower()]))

    def column(self, name: str) -> list[str]:
        values = self.labels(name)
        if "" in values:
            raise InvdiffError(f"{self.origin} has no '{name}' in data row {self._rows([not one for one in values])}.")
        return values

    def _rows(self, marked: object) -> str:
        return some_of(list(self.table.index[marked] + 1))

    def value_columns(self, settings: TableSettings) -> list[str]:
        others = {name.lower() for name in (self.prompt_column, *settings.label_columns, *settings.ignore)}
        if unknown := sorted(others.difference(self.table)):
            raise InvdiffError(f"{self.origin} has no column '{unknown[0]}'. It has: {some_of(list(self.table), 12)}.")
        if not (names := [self.table.attrs["spellings"][name] for name in self.table if name not in others]):
            raise InvdiffError(f"{self.origin} has no column of numbers beside its prompts and labels.")
        return names

    def values(self, names: Sequence[str], decimal: str | None) -> Tensor:
        """[N, columns], in double precision."""
        texts = pd.DataFrame({name: self.column(name) for name in names}, self.table.index + 1)
        texts.attrs = self.table.attrs
        if words := [name for name in names if not holds_numbers(texts[name])]:
            raise InvdiffError(
                f"{self.origin}: '{words[0]}' holds text such as {texts[words[0]].iloc[0]!r}, and not numbers. "
                "Leave it out with --ignore, or measure bias in it with --attribute."
            )
        try:
            numbers = read_numbers(texts, decimal)
        except InvdiffError as error:
            raise InvdiffError(f"{self.origin}: {error}") from None
        for name, missing in numbers.isna().items():
            if missing.any():
                raise InvdiffError(f"{self.origin} has no '{name}' in data row {self._rows(missing.to_numpy())}.")
        return torch.tensor(numbers.to_numpy()).contiguous()

    def examples(self, samples: Tensor, labels: Sequence[str]) -> Examples:
        prompts = self.column(self.prompt_column)
        check_prompts(prompts, self.origin, "row")
        if rare := [repr(prompt) for prompt, count in Counter(prompts).items() if count < SAMPLES_PER_VALUE]:
            raise InvdiffError(
                f"{self.origin}: each prompt needs {SAMPLES_PER_VALUE} or more rows, which a misspelling or a row "
                f"of totals lacks. Correct, merge or remove: {some_of(rare)}."
            )
        examples = Examples.of(samples.float(), prompts, {name: self.labels(name) for name in labels})
        return replace(examples, contents=digest(examples.data.samples))
