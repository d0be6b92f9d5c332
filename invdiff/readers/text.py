"""Users' text, kept as text."""

import re
import unicodedata
from collections.abc import Iterable

import pandas as pd

from invdiff.errors import some_of

CELL_START = r"(?:^|(?<=[;\t]))"
# A signed whole number is no formula.
FORMULA = re.compile(rf"{CELL_START}(?=[-=+@\t\r])(?![+-]\d+(?:;|\Z))")


def tidy(text: str) -> str:
    """Text that differs only in its spaces, or in how its accents are encoded, is the same prompt."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def as_cell(text: str) -> str:
    """Text that a spreadsheet will not run as a formula, even one that splits its rows at ; or a tab."""
    return FORMULA.sub("'", text)


def from_cell(cell: str) -> str:
    return re.sub(rf"{CELL_START}'(?=[-=+@\t\r])", "", cell)


def are_plain(texts: Iterable[str]) -> bool:
    """Whether a CSV file can hold them as they are."""
    return all(as_cell(text) == text for text in set(texts))


def rows_of(column: pd.Series) -> str:
    return some_of([f"row {row} ({value})" for row, value in column.head(200).items()], 4)
