"""What a model knows in advance about each step, beside the calendar: holidays, covariates and other series."""

from collections.abc import Collection
from functools import cache

import holidays
import numpy as np
import pandas as pd
from pydantic import Field

from invdiff.errors import InvdiffError
from invdiff.readers.series.panel import Panel
from invdiff.settings.options import Validated
from invdiff.tasks.timeseries.opening_hours import closures

# Days after a step: tomorrow, today, yesterday and a week ago. A holiday in the lags misleads as much as one ahead.
HOLIDAY_DAYS = (1, 0, -1, -7)
MOST_PEERS = 16
USUAL_SEASONS = 7
# In standard deviations. A flag that is set for 1% of the time stands at 10.
LARGEST_COVARIATE = 10


@cache
def holiday_dates(country: str, years: range) -> pd.DatetimeIndex:
    nation, _, region = country.upper().partition("-")
    try:
        return pd.to_datetime(list(holidays.country_holidays(nation, region or None, years=years)))
    except NotImplementedError:
        raise InvdiffError(f"No holidays are known for '{country}'. Give a code such as US or AU-VIC.") from None


def is_holiday(clock: pd.DatetimeIndex, country: str, days_later: int = 0) -> np.ndarray:
    dates = holiday_dates(country, range(clock[0].year - 1, clock[-1].year + 2))
    return clock.normalize().isin(dates - pd.Timedelta(days=days_later))


def is_known(covariate: str, known: Collection[str]) -> bool:
    """The flags of a category, COLUMN=VALUE, are known if their column is."""
    return covariate in known or covariate.partition("=")[0] in known


def departures(frame: pd.DataFrame, season: int, seasons: int) -> pd.DataFrame:
    """Each value less the mean at its phase over the `seasons` before."""
    return frame - sum(frame.shift(season * back) for back in range(1, seasons + 1)) / seasons


class Covariate(Validated):
    name: str
    mean: float
    deviation: float
    known: bool
    """Whether its future is known. If not, the model sees it one horizon late."""

    usual_seasons: int = 0
    """Its usual value is the mean over so many seasons. Models before format 5 do not read its departure from that."""

    @property
    def width(self) -> int:
        return 5 if self.usual_seasons else 3

    @property
    def column(self) -> str:
        return self.name.partition("=")[0]

    def channels(self, values: np.ndarray, horizon: int, season: int) -> np.ndarray:
        """[series, time, width]: the value, its recent mean, and the value a season earlier; and the first and the
        last as departures from the usual, which mean the same in a large series as in a small one."""
        scaled = ((pd.DataFrame(values.T).ffill() - self.mean) / self.deviation).shift(0 if self.known else horizon)
        parts = [scaled, scaled.rolling(max(2, season // 6), min_periods=1).mean(), scaled.shift(season)]
        if self.usual_seasons:
            departure = departures(scaled, season, self.usual_seasons)
            departure /= departure.abs().rolling(self.usual_seasons * season, min_periods=1).mean() + 1e-3
            parts += [departure / 2, departure.shift(season) / 2]
        stacked = np.stack([one.T for one in parts], axis=2, dtype=np.float32)
        return np.nan_to_num(stacked).clip(-LARGEST_COVARIATE, LARGEST_COVARIATE)


class Inputs(Validated):
    series: list[str]
    holidays: str | None
    covariates: list[Covariate]
    season: int
    floor: float | None
    """0 if the training values reach it and never pass it. Forecasts then do not either, unless their history does."""
    whole: bool = False
    """Whether the values are whole numbers, which forecasts then are too."""
    closures: list[tuple[int, int]] = Field(default_factory=list)
    common_seasons: int = 0
    """With too many series to read each one, the model reads their mean departure from so many seasons."""

    @classmethod
    def of(
        cls, training: Panel, season: int, country: str | None, known: list[str], seasons: int = USUAL_SEASONS
    ) -> Inputs:
        covariates = []
        for name, values in training.covariates.items():
            present = values[~np.isnan(values)]
            mean, deviation = (present.mean(), present.std() or 1) if len(present) else (0, 1)
            covariates.append(
                Covariate(name=name, mean=mean, deviation=deviation, known=is_known(name, known), usual_seasons=seasons)
            )
        values = training.values[training.observed]
        whole = bool((values == values.round()).all())
        floor = 0 if values.min() == 0 or (whole and values.min() > 0) else None
        return cls(
            series=training.names,
            holidays=country,
            covariates=covariates,
            season=season,
            floor=floor,
            whole=whole,
            closures=closures(training),
            common_seasons=seasons if len(training.names) > MOST_PEERS else 0,
        )

    @property
    def columns(self) -> list[str]:
        """Those that the covariates come from. A category's flags share one."""
        return list(dict.fromkeys(one.column for one in self.covariates))

    @property
    def size(self) -> int:
        return len(HOLIDAY_DAYS) * bool(self.holidays) + sum(one.width for one in self.covariates)

    @property
    def peer_size(self) -> int:
        return 2 * len(self.series) if 2 <= len(self.series) <= MOST_PEERS else 0

    @property
    def common_size(self) -> int:
        return 2 * bool(self.common_seasons)

    def peer_departures(self, values: np.ndarray, names: list[str]) -> np.ndarray:
        """How far each trained series is from its usual value, now and lately: [time, peer_size], 0 if unknown.

        One series often leads another, as when weather moves from one region to the next. Of many series it is the
        mean, [time, common_size], which shows a shared rise that each one's own noise hides.
        """
        if not self.peer_size + self.common_size:
            return np.zeros((values.shape[1], 0), np.float32)
        frame = pd.DataFrame(values.T, columns=names).reindex(columns=self.series)
        unusual = departures(frame, self.season, self.common_seasons or USUAL_SEASONS)
        scale = (frame - frame.shift(self.season)).abs().rolling(USUAL_SEASONS * self.season, min_periods=1).mean()
        both = [unusual, unusual.rolling(max(2, self.season // 2)).mean()]
        each = [(one / scale).clip(-4, 4).fillna(0) for one in both]
        return np.column_stack([one.mean(axis=1) for one in each] if self.common_size else each).astype(np.float32)

    def holiday_flags(self, clock: pd.DatetimeIndex) -> np.ndarray:
        """[time, 4], or [time, 0] without a country."""
        if self.holidays is None:
            return np.zeros((len(clock), 0))
        return 3.0 * np.column_stack([is_holiday(clock, self.holidays, days) for days in HOLIDAY_DAYS])
