"""From a table, whatever its layout, to a panel."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd

from invdiff.errors import InvdiffError, some_of
from invdiff.readers.numerals import read_numbers
from invdiff.readers.series.oddities import check_spellings, without_margins
from invdiff.readers.series.panel import Panel
from invdiff.readers.series.roles import counts_rows, find_roles
from invdiff.readers.series.time_columns import find_column, find_time, text_of, with_one_time
from invdiff.readers.series.times import UnreadableTimes, place_on_grid, read_times
from invdiff.settings.series import Reading

BLANK = "(blank)"
# More unreadable times than this share are a format that was not understood, and no damage.
MOST_DAMAGED = 0.001


def series_names(table: pd.DataFrame, columns: list[str]) -> pd.Series:
    parts = [text_of(table[name]) for name in columns]
    for name, part in zip(columns, parts, strict=True):
        if (part == "").any():
            raise InvdiffError(f"'{name}' is empty in row {some_of(list(table.index[part == '']))}")
    return reduce(lambda first, second: first + " / " + second, parts) if parts else pd.Series("", table.index)


def named_as_asked(table: pd.DataFrame, reading: Reading, labels: Sequence[str]) -> pd.DataFrame:
    """Covariates and `labels` take the user's spelling."""
    table = table.rename(columns=lambda name: " ".join(str(name).split()))
    if table.columns.has_duplicates:
        raise InvdiffError(f"it has two columns named '{table.columns[table.columns.duplicated()][0]}'")
    if table.empty:
        raise InvdiffError("it holds no rows")
    table = with_one_time(table.drop(columns=[find_column(table, name) for name in reading.ignore]))
    return table.rename(columns={find_column(table, name): name for name in (*labels, *reading.covariates)})


def to_panel(table: pd.DataFrame, reading: Reading, labels: Sequence[str] = ()) -> Panel:
    table = named_as_asked(table, reading, labels)
    try:
        return arranged(table, reading, labels)
    except UnreadableTimes as fault:
        if len(fault.cells) > MOST_DAMAGED * len(table):
            raise
        panel = arranged(table.drop(index=fault.cells.index), reading, labels)
        return replace(panel, notes=(*panel.notes, f"{fault}. That is left out."))


def arranged(table: pd.DataFrame, reading: Reading, labels: Sequence[str]) -> Panel:
    named = [name.lower() for name in (reading.series_column, reading.target, *reading.covariates, *labels) if name]
    free = [name for name in table if name.lower() not in named]
    time = find_column(table, reading.time_column) if reading.time_column else find_time(table, free)
    table, notes = without_margins(table, time)
    roles = find_roles(table, time, reading, labels)
    if len(roles.targets) == 1 and (roles.covariates or roles.categories):
        notes.append(f"The target is '{roles.targets[0]}'.")
    within = " within a series" * (len(roles.series) > 1)
    notes += [f"The column '{name}' never changes{within}, so it is not used." for name in roles.constant]

    numbers = read_numbers(table[roles.targets + roles.covariates], reading.decimal)
    series = series_names(table, roles.series)
    times, offsets = read_times(table[time], series, reading)
    check_spellings(series, times)
    again = pd.concat([series, times, numbers[roles.targets]], axis=1, ignore_index=True).duplicated()
    if again.any():
        notes.append(f"{again.sum():,} row(s) repeat the time and the value of an earlier one, and are left out.")
        table, numbers, series, times = (part[~again] for part in (table, numbers, series, times))
    grid, steps = place_on_grid(times, series, table[time])

    # Numbered series go in the order of their numbers.
    names = sorted(series.unique(), key=lambda name: (len(name) * name.isdecimal(), name))
    rows = pd.Index(names).get_indexer(series)

    def spread(column: pd.Series, missing: object = np.nan, repeats: int = len(roles.targets)) -> np.ndarray:
        array = np.full((len(names), len(grid)), missing, column.dtype)
        array[rows, steps] = column
        return array.repeat(repeats, axis=0)

    values = np.vstack([spread(numbers[name], repeats=1) for name in roles.targets])
    texts = {name: text_of(table[name]) for name in labels}
    texts |= {name: text_of(table[name]).mask(lambda cells: cells == "", BLANK) for name in roles.categories}
    return Panel(
        names if roles.series else roles.targets,
        grid,
        values,
        covariates={name: spread(numbers[name]) for name in roles.covariates},
        labels={name: spread(column, "") for name, column in texts.items()},
        offsets=offsets,
        notes=tuple(notes),
        categories=tuple(roles.categories),
        row_numbers=tuple(name for name in roles.covariates if counts_rows(numbers[name])),
        wide=len(roles.targets) > 1,
    )
