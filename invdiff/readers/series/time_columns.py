"""Which column of a table holds its times, once those that hold parts of them are joined."""

import re
from itertools import takewhile
from unicodedata import normalize

import numpy as np
import pandas as pd

from invdiff.errors import InvdiffError, some_of
from invdiff.readers.series.times import LOOKS_LIKE_TIME

TIME_NAME = re.compile(r"time|timestamp|date|datetime|ds|year", re.IGNORECASE)


CLOCK = r"\d\d?:\d\d(:\d\d)?( [AP]M)?|\d\d?\.\d\d\.00"
HOUR_NAME = re.compile(r"hour|hr|he|hour.?ending", re.IGNORECASE)
PARTS = ("year", "month", "day", "hour", "minute")


def find_column(table: pd.DataFrame, name: str) -> str:
    matches = [name] if name in table else [column for column in table if column.lower() == name.lower()]
    if not matches:
        raise InvdiffError(f"it has no column '{name}'. It has: {some_of(list(table), 12)}")
    return matches[0]


def text_of(column: pd.Series) -> pd.Series:
    codes, values = pd.factorize(column)
    texts = [normalize("NFC", " ".join(str(value).split())) for value in values]
    return pd.Series(np.array([*texts, ""], object)[codes], column.index)


def middle_of(column: pd.Series) -> str:
    """A typical cell. The first and the last may be units or totals."""
    return str(column.iloc[len(column) // 2]).strip()


def holds_times(column: pd.Series) -> bool:
    typed = pd.api.types.is_datetime64_any_dtype(column) or isinstance(column.dtype, pd.PeriodDtype)
    return typed or any(LOOKS_LIKE_TIME.match(str(value)) for value in column.iloc[[0, len(column) // 2, -1]])


def holds_hours(column: pd.Series) -> bool:
    pattern = rf"\d\d?|{CLOCK}" if HOUR_NAME.fullmatch(str(column.name)) else CLOCK
    return bool(re.fullmatch(pattern, middle_of(column)))


def with_one_time(table: pd.DataFrame) -> pd.DataFrame:
    """A date and an hour, or a year, a month and so on, as one column under the first one's name."""
    hours = [name for name in table if holds_hours(table[name])]
    dates = [name for name in table if name not in hours and holds_times(table[name])]
    if len(dates) == len(hours) == 1 and not table[dates[0]].is_unique:
        days = text_of(table[dates[0]]).str.removesuffix(" 00:00:00")
        joined = days + " " + text_of(table[hours[0]]).str.replace(r"^(\d\d?)$", r"\1:00", regex=True)
        return table.assign(**{dates[0]: joined}).drop(columns=hours)
    spelt = {name.lower(): name for name in table}
    parts = [spelt[part] for part in takewhile(spelt.__contains__, PARTS)]
    if len(parts) < 2 or any(name not in parts for name in dates):
        return table
    texts = [text_of(table[name]).str.zfill(2) for name in parts]
    year, month, day, hour, minute = texts + ["01", "00", "00"][len(texts) - 2 :]
    return table.assign(**{parts[0]: year + "-" + month + "-" + day + " " + hour + ":" + minute}).drop(
        columns=parts[1:]
    )


def find_time(table: pd.DataFrame, free: list[str]) -> str:
    timed = [name for name in free if holds_times(table[name])] or list(filter(TIME_NAME.fullmatch, free))
    if not timed:
        raise InvdiffError(f"none of its columns holds times ({some_of(list(table), 12)}). Pass --time-column NAME")
    return max(timed, key=lambda name: table[name].nunique())
