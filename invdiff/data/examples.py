"""What a run is fitted on, and the labels that a user can give it."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from invdiff.data import Dataset
from invdiff.data.environments import Factor
from invdiff.errors import InvdiffError, some_of
from invdiff.readers.images.listing import Listing
from invdiff.readers.text import tidy
from invdiff.settings.method import MOST_ENVIRONMENTS

SAMPLES_PER_VALUE = 5
SAMPLES_PER_PROMPT = 10
MOST_PROMPTS = 200
NO_PROMPT = "(no prompt)"


def numbered(texts: Sequence[str]) -> tuple[list[str], Tensor]:
    """The distinct texts in order, and each text's place among them."""
    names, numbers = np.unique(np.array(texts, dtype=object), return_inverse=True)
    return names.tolist(), torch.from_numpy(numbers)


def are_classes(captions: Sequence[str]) -> bool:
    sizes = Counter(captions).values()
    return len(sizes) <= MOST_PROMPTS and 2 * sum(size for size in sizes if size >= SAMPLES_PER_PROMPT) >= len(captions)


def check_prompts(captions: Sequence[str], origin: str, noun: str) -> None:
    """For models that treat each caption as a class. `noun` is what one sample is called."""
    distinct = len(set(captions))
    if distinct < 2 or len(captions) < 2 * SAMPLES_PER_PROMPT:
        raise InvdiffError(
            f"{origin} is too small: it has {len(captions)} {noun}(s) under {distinct} prompt(s), and a shortcut "
            f"shows only across two or more prompts with {SAMPLES_PER_PROMPT} or more {noun}s each."
        )
    if not are_classes(captions):
        raise InvdiffError(
            f"{origin} has {distinct} distinct captions for {len(captions)} {noun}s. This backbone treats each caption "
            f"as a class, so it takes at most {MOST_PROMPTS}, and most need {SAMPLES_PER_PROMPT} or more {noun}s. "
            "Name a column of classes with --caption-column."
        )


def check_distinct(prompts: Sequence[str], truncated: Sequence[Sequence[int]]) -> None:
    """`truncated` has the tokens that a model reads of each prompt that is too long for it, and none for the others."""
    seen: dict[tuple[int, ...], str] = {}
    for prompt, tokens in zip(prompts, truncated, strict=True):
        if tokens and (first := seen.setdefault(tuple(tokens), prompt)) != prompt:
            raise InvdiffError(
                f"The prompts '…{first[-40:]}' and '…{prompt[-40:]}' are the same after truncation to the "
                f"{len(tokens)} tokens that the model reads. Put what differs first, or name a column of shorter ones "
                "with --caption-column."
            )


def column_factor(name: str, values: Sequence[object]) -> Factor:
    sizes = Counter(filter(None, map(str, values)))
    if not 2 <= len(sizes) <= MOST_ENVIRONMENTS:
        raise InvdiffError(f"The column '{name}' needs 2 to {MOST_ENVIRONMENTS} distinct values, and has {len(sizes)}.")
    rare = [repr(value) for value, count in sizes.items() if count < SAMPLES_PER_VALUE]
    if rare:
        raise InvdiffError(
            f"Each value of the column '{name}' needs {SAMPLES_PER_VALUE} or more samples. "
            f"Correct or merge: {some_of(rare)}."
        )
    return Factor.from_values(name, values)


@dataclass(frozen=True)
class Examples:
    """`names` has one entry for each row of `data`, and `prompts` one for each prompt number."""

    data: Dataset
    names: list[str]
    prompts: list[str]
    columns: Mapping[str, Sequence[object]] = field(default_factory=dict)
    left_out: int = 0
    """Black pictures, which are not among them."""
    contents: str | None = None
    """A hash of the files or values that the samples came from."""

    @classmethod
    def of(
        cls,
        samples: Tensor,
        prompts: Sequence[object],
        columns: Mapping[str, Sequence[object]] | None = None,
        names: list[str] | None = None,
    ) -> Examples:
        """Samples [N, ...] whose condition is the number of their prompt, with any columns of labels."""
        if {len(prompts), *map(len, (columns or {}).values())} != {len(samples)}:
            raise InvdiffError(f"There are {len(samples)} samples, and each needs one prompt and one of each label.")
        texts, numbers = numbered([tidy(str(prompt)) for prompt in prompts])
        return cls(
            Dataset(samples, numbers, numbers), names or list(map(str, range(len(samples)))), texts, columns or {}
        )

    def factor(self, column: str) -> Factor:
        if column not in self.columns:
            raise InvdiffError(f"The data has no column '{column}'. It has: {some_of(list(self.columns)) or 'none'}.")
        return column_factor(column, list(self.columns[column]))

    def fingerprint(self) -> str:
        return hashlib.sha256(repr((self.names, self.prompts, self.data.prompts.tolist())).encode()).hexdigest()


def label_columns(listing: Listing, names: Iterable[str]) -> dict[str, list[str]]:
    """Checked now, before any image is read."""
    columns = {name: listing.labels(name) for name in names}
    for name, values in columns.items():
        column_factor(name, values)
    return columns
