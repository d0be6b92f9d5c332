"""What each column of a table is for, and the panel that they make."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from invdiff.errors import InvdiffError, some_of
from invdiff.readers.numerals import holds_flags, holds_numbers, read_numbers
from invdiff.readers.series.panel import Panel
from invdiff.readers.series.times import LOOKS_LIKE_TIME, place_on_grid, read_times
from invdiff.settings.series import Reading

TIME_NAME = re.compile(r"time|timestamp|date|datetime|ds|year", re.IGNORECASE)
SERIES_NAME = re.compile(r"id|series|series_name|(item|unique|series)_?id", re.IGNORECASE)
HOUR_TEXT = r"\d\d?:\d\d(:\d\d)?( [AP]M)?"
HOUR_NUMBER = rf"\d\d?|{HOUR_TEXT}"
TARGET_NAME = re.compile(r"target|y|value|sales|(total_?)?(demand|load)( ?\(.*\)|_[kmg]wh?)?", re.IGNORECASE)


@dataclass(frozen=True)
class Roles:
    time: str
    series: str | None
    targets: list[str]
    """One column, or in a wide table one for each series."""
    covariates: list[str]
    constant: list[str]


def find_column(table: pd.DataFrame, name: str) -> str:
    matches = [name] if name in table else [column for column in table if column.lower() == name.lower()]
    if not matches:
        raise InvdiffError(f"it has no column '{name}'. It has: {some_of(list(table), 12)}")
    return matches[0]


def text_of(column: pd.Series) -> pd.Series:
    codes, values = pd.factorize(column)
    return pd.Series(np.array([*(" ".join(str(value).split()) for value in values), ""], object)[codes], column.index)


def holds_times(column: pd.Series) -> bool:
    typed = pd.api.types.is_datetime64_any_dtype(column) or isinstance(column.dtype, pd.PeriodDtype)
    return typed or any(LOOKS_LIKE_TIME.match(str(value)) for value in column.iloc[[0, -1]])


def join_date_and_hour(table: pd.DataFrame) -> pd.DataFrame:
    dates = [name for name in table if holds_times(table[name])]
    hours = [
        name
        for name in table
        if re.fullmatch(HOUR_NUMBER if name.lower() == "hour" else HOUR_TEXT, str(table[name].iloc[0]))
    ]
    if len(dates) != 1 or len(hours) != 1 or table[dates[0]].is_unique:
        return table
    days = text_of(table[dates[0]]).str.removesuffix(" 00:00:00")
    joined = days + " " + text_of(table[hours[0]]).str.replace(r"^(\d\d?)$", r"\1:00", regex=True)
    return table.assign(**{dates[0]: joined}).drop(columns=hours)


def find_series(table: pd.DataFrame, time: str, ids: list[str], others: list[str]) -> str | None:
    """An id, or else the column that best tells rows with the same time apart."""
    repeats = {
        name: table.duplicated([name, time]).sum() for name in ids + others if 2 * table[name].nunique() <= len(table)
    }
    best = min(repeats, key=lambda name: (repeats[name], name not in ids, table[name].nunique()), default=None)
    return best if best and (best in ids or 2 * repeats[best] < table.duplicated(time).sum()) else None


def find_roles(table: pd.DataFrame, reading: Reading, reserved: Sequence[str]) -> Roles:
    """`reserved` columns have a use already, so they can be neither a target nor a covariate by default."""
    time, series, target = (
        name and find_column(table, name) for name in (reading.time_column, reading.series_column, reading.target)
    )
    known = [find_column(table, name) for name in reading.covariates]
    free = [name for name in table if name not in (time, series, target, *known, *reserved)]
    if not time:
        timed = [name for name in free if holds_times(table[name])] or list(filter(TIME_NAME.fullmatch, free))
        if not timed:
            raise InvdiffError(f"none of its columns holds times ({some_of(list(table), 12)}). Pass --time-column NAME")
        time = max(timed, key=lambda name: table[name].nunique())
    free = [name for name in free if name != time]
    texts = [name for name in free if not holds_numbers(table[name])]
    series = series or find_series(table, time, list(filter(SERIES_NAME.fullmatch, free)), [*texts, *reserved])
    constant = [name for name in texts if name != series and table[name].nunique() == 1]
    unusable = [name for name in texts if name != series and name not in constant]
    if unusable:
        raise InvdiffError(
            f"the column '{unusable[0]}' holds text. Pass --ignore '{unusable[0]}', or name it in --series-column"
        )
    numeric = [name for name in free if name not in texts and name != series]
    named = list(filter(TARGET_NAME.fullmatch, numeric))
    if target:
        targets = [target]
    elif len(named) == 1:
        targets = named
    else:
        targets = [name for name in numeric if not holds_flags(table[name])] or numeric
    if not targets or (len(targets) > 1 and series):
        raise InvdiffError(
            f"which column is to be forecast? Pass --target with one of: {some_of(numeric or list(table), 12)}"
        )
    if not series and constant and len(targets) == 1:
        series = constant.pop(0)
    return Roles(time, series or None, targets, [*known, *(name for name in numeric if name not in targets)], constant)


def to_panel(table: pd.DataFrame, reading: Reading, labels: Sequence[str] = ()) -> Panel:
    """Covariates and `labels` are keyed as the user spelt them."""
    table = table.rename(columns=lambda name: " ".join(str(name).split()))
    if table.columns.has_duplicates:
        raise InvdiffError(f"it has two columns named '{table.columns[table.columns.duplicated()][0]}'")
    if table.empty:
        raise InvdiffError("it holds no rows")
    table = join_date_and_hour(table.drop(columns=[find_column(table, name) for name in reading.ignore]))
    table = table.rename(columns={find_column(table, name): name for name in (*labels, *reading.covariates)})
    roles = find_roles(table, reading, labels)
    numbers = read_numbers(table[roles.targets + roles.covariates], reading.decimal)
    series = text_of(table[roles.series]) if roles.series else pd.Series("", table.index)
    if roles.series and (series == "").any():
        raise InvdiffError(f"'{roles.series}' is empty in row {some_of(list(table.index[series == '']))}")
    times, offsets = read_times(table[roles.time], series, reading)
    grid, steps = place_on_grid(times, series, table[roles.time])
    # Numbered series go in the order of their numbers.
    names = sorted(series.unique(), key=lambda name: (len(name) * name.isdecimal(), name))
    rows = pd.Index(names).get_indexer(series)

    def spread(column: pd.Series, missing: object = np.nan, repeats: int = len(roles.targets)) -> np.ndarray:
        array = np.full((len(names), len(grid)), missing, column.dtype)
        array[rows, steps] = column
        return array.repeat(repeats, axis=0)

    values = np.vstack([spread(numbers[name], repeats=1) for name in roles.targets])
    panel_names = names if roles.series else roles.targets
    empty = [name for name, row in zip(panel_names, values, strict=True) if np.isnan(row).all()]
    if empty:
        raise InvdiffError(f"these series have no values: {some_of(empty)}")
    notes = [f"The target is '{roles.targets[0]}'."] if roles.covariates and len(roles.targets) == 1 else []
    notes += [f"The column '{name}' never changes, so it is not used." for name in roles.constant]
    return Panel(
        panel_names,
        grid,
        values,
        {name: spread(numbers[name]) for name in roles.covariates},
        {name: spread(text_of(table[name]), "") for name in labels},
        offsets,
        tuple(notes),
    )
