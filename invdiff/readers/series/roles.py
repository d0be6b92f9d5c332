"""What each column of a table is for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from invdiff.errors import InvdiffError, some_of
from invdiff.readers.numerals import holds_flags, holds_numbers
from invdiff.readers.series.time_columns import find_column, text_of
from invdiff.settings.series import Reading

SERIES_NAME = re.compile(r"id|series|series_name|(item|unique|series)_?id", re.IGNORECASE)
TARGET_NAME = re.compile(r"target|y|value|sales|(total_?)?(demand|load)( ?\(.*\)|_[kmg]wh?)?", re.IGNORECASE)


# Where fewer rows than this share their time, they are faults or a change of clocks, and not several series.
LEAST_SHARED = 0.1
FEWEST_NUMBERED = 10


@dataclass(frozen=True)
class Roles:
    series: list[str]
    """The columns that name a row's series together."""
    targets: list[str]
    """One column, or in a wide table one for each series."""
    covariates: list[str]
    categories: list[str]
    """Covariates that are text."""
    constant: list[str]
    """Text that never changes within a series."""


def counts_rows(column: pd.Series) -> bool:
    numbers = pd.to_numeric(column.head(1000), errors="coerce").astype(float)
    return len(column) >= FEWEST_NUMBERED and numbers.iloc[0] in (0, 1) and bool((numbers.diff()[1:] == 1).all())


def find_series(table: pd.DataFrame, time: str, texts: list[str], numbers: list[str], target: str | None) -> list[str]:
    """An id, and the columns that tell the rest of the rows with the same time apart."""

    def repeats(columns: list[str]) -> int:
        return int(table.duplicated([time, *columns]).sum())

    sizes = {name: table[name].nunique() for name in texts + numbers if name != target}
    keys = sorted((name for name in sizes if 2 * sizes[name] <= len(table)), key=lambda name: sizes[name])
    chosen = sorted(filter(SERIES_NAME.fullmatch, keys), key=lambda name: repeats([name]))[:1]
    # A measurement tells rows apart too. A number is a key only if each of its values comes at most times.
    keys = [name for name in keys if name in texts or sizes[name] * table[time].nunique() <= 2 * len(table)]
    while 2 * (left := repeats(chosen)) > LEAST_SHARED * len(table) and keys:
        if target and repeats([*chosen, target]) == left:
            break  # Rows that repeat their target as well as their time are one observation.
        best = min(keys, key=lambda name: (repeats([*chosen, name]), name not in texts))
        if repeats([*chosen, best]) == left:
            break
        chosen.append(best)
    # What still leaves many repeats was no key.
    return chosen if 2 * repeats(chosen) <= LEAST_SHARED * len(table) else list(filter(SERIES_NAME.fullmatch, chosen))


def find_roles(table: pd.DataFrame, time: str, reading: Reading, reserved: Sequence[str]) -> Roles:
    """`reserved` columns have a use already, so they can be neither a target nor a covariate by default."""
    named_series, target = (name and find_column(table, name) for name in (reading.series_column, reading.target))
    known = [find_column(table, name) for name in reading.covariates]
    free = [name for name in table if name not in (time, named_series, target, *known, *reserved)]
    texts = [name for name in (*known, *free) if not holds_numbers(table[name])]
    numbers = [name for name in free if name not in texts]
    table = table.assign(**{name: text_of(table[name]) for name in texts})
    if not target and len(named := list(filter(TARGET_NAME.fullmatch, numbers))) == 1:
        target = named[0]

    keys = [name for name in (*texts, *reserved) if name not in known]
    series = [named_series] if named_series else find_series(table, time, keys, numbers, target)
    numbers, texts = ([name for name in names if name not in series] for names in (numbers, texts))
    measured = [name for name in numbers if not holds_flags(table[name]) and not counts_rows(table[name])]
    targets = [target] if target else measured or numbers
    if not targets or (len(targets) > 1 and series):
        choices = some_of(numbers or list(table), 12)
        raise InvdiffError(f"which column is to be forecast? Pass --target with one of: {choices}")

    values = table.groupby(series, dropna=False)[texts].nunique().max() if series else table[texts].nunique()
    constant = [name for name in texts if values[name] == 1 and name not in known]
    if not series and constant and len(targets) == 1:
        series = [constant[0]]
    covariates = [name for name in (*known, *numbers) if name not in (*targets, *texts)]
    categories = [name for name in texts if name not in constant]
    return Roles(series, targets, covariates, categories, [name for name in constant if name not in series])
