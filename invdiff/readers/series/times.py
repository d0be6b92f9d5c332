"""Times as people write them, and the regular grid that they lie on."""

import calendar
import re
from contextlib import suppress
from datetime import tzinfo

import numpy as np
import pandas as pd

from invdiff.errors import InvdiffError
from invdiff.readers.text import rows_of
from invdiff.settings.series import Reading

MONTHS = "|".join([*calendar.month_abbr[1:], *calendar.month_name[1:]])
LOOKS_LIKE_TIME = re.compile(
    rf"\s*(\d{{4}}([-/]\d\d?|[- ]?Q[1-4])\s*$|\d{{1,4}}([-/.])\d\d?\3\d|(\w+,? )?(\d\d?[- ])?({MONTHS})[- ]\d\d?)",
    re.IGNORECASE,
)
YEAR_LAST = r"^(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)\b,?(.*)"
OFFSET = r"^(.*\d:\d\d(?:\.\d+)?)\s*(Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)$"
MIDNIGHT = r"(?<=[ T])24(?=:00(?::00)?$)"
QUARTER = r"^(\d{4})[- ]?[Qq]([1-4])$"
DOTTED_CLOCK = r" (\d\d?)\.(\d\d)\.(\d\d)$"
# A spreadsheet's count of days, from 1954 to 2064.
SERIAL_DAY = r"[2-5]\d{4}(\.\d+)?"
MOST_OFFSETS = 4
DAY = pd.Timedelta(days=1)
MOST_STEPS = 2_000_000
MOST_VALUES = 30_000_000
# Series are held on one grid, so the steps before each one starts and after it ends take memory too.
MOST_CELLS = 150_000_000


class UnreadableTimes(InvdiffError):
    def __init__(self, cells: pd.Series) -> None:
        super().__init__(f"'{cells.name}' holds no readable time in {rows_of(cells)}")
        self.cells = cells


def year_first(texts: pd.Series, order: str | None) -> pd.Series:
    parts = texts.str.extract(YEAR_LAST).dropna()
    if parts.empty:
        return texts
    first, second = parts[0].astype(int), parts[1].astype(int)
    if order is None and max(first.max(), second.max()) <= 12 and (first != second).any():
        example = texts[(first != second).idxmax()]
        raise InvdiffError(f"the date {example} could have its day or its month first. Pass --date-order dmy or mdy")
    day, month = (1, 0) if order == "mdy" or (order is None and second.max() > 12) else (0, 1)
    written = parts[2].astype(int)
    # Of two ways to supply a missing century, take the one that keeps the dates closest together.
    centuries = (written.where(written > 99, written + np.where(written < pivot, 2000, 1900)) for pivot in (69, 40))
    year = min(centuries, key=lambda years: years.max() - years.min()).astype(str)
    return (year + "-" + parts[month].str.zfill(2) + "-" + parts[day].str.zfill(2) + parts[3]).combine_first(texts)


def parse_texts(texts: pd.Series, order: str | None) -> tuple[pd.Series, pd.Series]:
    if texts.str.fullmatch(r"\d{9,10}|\d{12,13}").all() and not texts.str.fullmatch(r"(19|20)\d\d[01]\d+").all():
        epochs = pd.to_datetime(texts.astype("int64"), unit="s" if texts.str.len().max() <= 10 else "ms")
        return epochs, pd.Series(pd.Timedelta(0), texts.index)
    if texts.str.fullmatch(SERIAL_DAY).all():
        days = pd.to_datetime(texts.astype(float), unit="D", origin="1899-12-30").dt.round("s")
        return days, pd.to_timedelta(pd.Series(pd.NaT, texts.index, object))
    texts = texts.str.replace(QUARTER, lambda match: f"{match[1]}-{3 * int(match[2]) - 2:02d}", regex=True)
    texts = texts.str.replace(DOTTED_CLOCK, r" \1:\2:\3", regex=True)
    split = texts.str.extract(OFFSET)
    if split[1].nunique() > MOST_OFFSETS:
        raise InvdiffError(
            f"times such as '{texts[0]}' end in too many UTC offsets. If they are intervals, keep only their start"
        )
    zones = {text: pd.Timestamp(f"2000-01-01 00:00 {text}").utcoffset() for text in split[1].dropna().unique()}
    texts = year_first(split[0].where(split[0].notna(), texts), order)
    clock = pd.to_datetime(texts.str.replace(MIDNIGHT, "00", regex=True), format="ISO8601", errors="coerce")
    clock += DAY * texts.str.contains(MIDNIGHT).astype(int)
    # The lenient parser would put a bare hour on today's date, and read 2024-13-01 as the 13th of January.
    wordy = clock.isna() & texts.str.contains(r"[A-Za-z]{3}.*\d\d|^\d{4}-(?:0\d|1[0-2])-\d\d .*[AaPp][Mm]$")
    wordy &= ~texts.str.contains(r":\d\d\s*(?![AaPp][Mm]$)[A-Za-z+-]")
    if wordy.any():
        clock[wordy] = pd.to_datetime(texts[wordy], format="mixed", errors="coerce")
    return clock, pd.to_timedelta(split[1].map(zones).astype(object))


def parse_times(column: pd.Series, order: str | None) -> tuple[pd.Series, pd.Series | None]:
    """Wall-clock times, and their UTC offsets if the column gives them."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if pd.api.types.is_datetime64_any_dtype(column):
        clock = column.dt.tz_localize(None).dt.as_unit("ns")
        offsets = clock - column.dt.tz_convert(None) if column.dt.tz else clock - pd.NaT
    else:
        codes, texts = pd.factorize(column, use_na_sentinel=False)
        parsed = parse_texts(pd.Series(texts).astype(str).str.split().str.join(" "), order)
        clock, offsets = (pd.Series(one.to_numpy()[codes], column.index) for one in parsed)
    if clock.isna().any():
        raise UnreadableTimes(column[clock.isna()])
    if offsets.isna().all():
        return clock, None
    if offsets.isna().any():
        raise InvdiffError(f"some times have a UTC offset and some do not: {rows_of(column[offsets.isna()])}")
    return clock, offsets


def localise(clock: pd.Series, series: pd.Series, zone: str) -> pd.Series:
    """Where the clocks went back, the order of the rows tells the first pass of the hour from the second."""
    rows = pd.DataFrame({"series": series, "clock": clock})
    for keep in ("first", "last"):
        times = clock.dt.tz_localize(zone, ambiguous=~rows.duplicated(keep=keep).to_numpy(), nonexistent="NaT")
        if times.isna().any():
            raise InvdiffError(f"these times do not exist in {zone}: {rows_of(clock[times.isna()])}")
        twice = rows.duplicated(keep=False) & ~rows.assign(clock=times).duplicated(keep=False)
        by_series = times.groupby(series)
        ordered = by_series.is_monotonic_increasing if keep == "first" else by_series.is_monotonic_decreasing
        if not twice.any() or ordered.all():
            return times
    raise InvdiffError(f"an hour occurs twice, so the rows must be in order of time: {rows_of(clock[twice])}")


def on_zone(clock: pd.Series, series: pd.Series, zone: str) -> pd.Series:
    """Periods that are stamped at their end change clocks one step later than those stamped at their start."""

    def is_sound(times: pd.Series) -> bool:
        return not pd.DataFrame({"series": series, "time": times}).duplicated().any()

    gaps = clock.drop_duplicates().sort_values().diff().dropna().mode()
    for shift in (pd.Timedelta(0), *gaps[:1]):
        with suppress(InvdiffError):
            if is_sound(times := localise(clock - shift, series, zone) + shift):
                return times
    return localise(clock, series, zone)


def read_times(column: pd.Series, series: pd.Series, reading: Reading) -> tuple[pd.Series, pd.Series | None]:
    """Each row's time, and the offsets by time if the column has some and no zone is named."""
    clock, offsets = parse_times(column, reading.date_order)
    zone = reading.timezone or zone_of(getattr(column.dtype, "tz", None))
    times = None if offsets is None else (clock - offsets).dt.tz_localize("UTC").dt.tz_convert(zone or "UTC")
    for local in (times.dt.tz_localize(None), clock) if times is not None and zone else (clock,):
        if (local - local.dt.normalize()).nunique() == 1:
            return local, None  # Days and longer steps follow the calendar, however long a day is.
    if times is None or offsets is None:
        return (on_zone(clock, series, zone) if zone else clock), None
    return times, None if zone else offsets.groupby(times).first()


def zone_of(zone: tzinfo | None) -> str | None:
    """The name of a place's zone. UTC and fixed offsets say nothing about the local clock."""
    return str(zone) if re.fullmatch(r"[A-Za-z_]+/[\w/+-]+", str(zone)) else None


def usual_step(times: pd.DatetimeIndex) -> str:
    """The pandas frequency of distinct, sorted times."""
    gap = pd.Series(times[1:] - times[:-1]).mode()[0]
    months = round(gap.days / 30.4)
    if gap.days >= 28 and (times.is_month_start.all() or times.is_month_end.all()):
        return f"{months}{'MS' if times.is_month_start.all() else 'ME'}"
    if gap == 7 * DAY:
        return f"W-{times[0].day_name()[:3].upper()}"
    if gap == DAY and len(times) > 15 and times.dayofweek.max() < 5:
        return "B"
    if gap % pd.Timedelta(seconds=1):
        raise InvdiffError(f"the step between rows, {gap}, is not a whole number of seconds")
    return pd.tseries.frequencies.to_offset(gap).freqstr


def place_on_grid(times: pd.Series, series: pd.Series, shown: pd.Series) -> tuple[pd.DatetimeIndex, np.ndarray]:
    """The grid, and each row's step on it. `shown` is how the user wrote each time."""
    repeated = pd.DataFrame({"series": series, "time": times}).duplicated(keep=False)
    if repeated.any():
        twice = times[repeated]
        # Clocks go back in the small hours, once a year.
        at_night = times.dt.tz is None and times.dt.hour.nunique() > 1 and twice.dt.hour.isin([23, 0, 1, 2, 3]).all()
        advice = (
            "If the clocks went back, pass --timezone ZONE"
            if at_night and twice.dt.date.nunique() <= twice.dt.year.nunique()
            else "If the rows belong to different series, pass --series-column NAME; if not, keep one of each"
        )
        raise InvdiffError(f"a series has the same time twice: {rows_of(shown[repeated])}. {advice}")
    distinct = pd.DatetimeIndex(times.unique()).sort_values()
    if len(distinct) < 2:
        raise InvdiffError("a series needs more than one time")
    step = usual_step(distinct)
    count = (distinct[-1] - distinct[0]) / (pd.date_range(distinct[0], periods=3, freq=step).diff()[1:].min())
    if count > MOST_STEPS or len(times) > MOST_VALUES or count * series.nunique() > MOST_CELLS:
        raise InvdiffError(
            f"{distinct[0]} to {distinct[-1]} is {count:,.0f} steps of {step}, with {len(times):,} rows in "
            f"{series.nunique():,} series. The limits are {MOST_STEPS:,} steps, {MOST_VALUES:,} rows, and "
            f"{MOST_CELLS:,} for the steps times the series"
        )
    grid = pd.date_range(distinct[0], distinct[-1], freq=step)
    steps = grid.get_indexer(times)
    if (steps < 0).any():
        raise InvdiffError(f"most rows are {step} apart, and these fall between steps: {rows_of(shown[steps < 0])}")
    return grid, steps


def step_of(
    when: object, grid: pd.DatetimeIndex, clock: pd.DatetimeIndex, order: str | None, exact: bool = False
) -> int:
    """The step at a user's time, or unless `exact` the next one. Without an offset, it is on the data's clock."""
    try:
        wall, offsets = parse_times(pd.Series([str(when)], name="time"), order)
    except InvdiffError:
        raise InvdiffError(f"'{when}' is not a time such as 2014-03-01 or '2014-03-01 18:30'.") from None
    if offsets is not None and grid.tz is None:
        raise InvdiffError(f"{when} has a UTC offset, and the data's times have none.")
    matches = np.flatnonzero(clock == wall[0] if offsets is None else grid.tz_convert(None) == wall[0] - offsets[0])
    if len(matches) > 1:
        raise InvdiffError(f"{when} occurs twice, as the clocks went back. Add its UTC offset.")
    if not len(matches) and not exact and offsets is None and clock[0] < wall[0] < clock[-1]:
        return int((clock > wall[0]).argmax())
    if not len(matches):
        raise InvdiffError(f"{when} is not one of the steps of {grid.freqstr} from {clock[0]} to {clock[-1]}.")
    return int(matches[0])
