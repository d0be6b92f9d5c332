"""Series on one regular grid of times."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import timezone
from functools import cached_property

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Panel:
    """Arrays are [series, time]. A missing number is NaN, and a missing label is empty."""

    names: list[str]
    times: pd.DatetimeIndex
    """With a `freq`. They carry a time zone if the data gave one, or gave offsets."""
    values: np.ndarray
    covariates: dict[str, np.ndarray] = field(default_factory=dict)
    labels: dict[str, np.ndarray] = field(default_factory=dict)
    offsets: pd.Series | None = None
    """The UTC offsets that the data gave, by time, if no zone was named."""
    notes: tuple[str, ...] = ()
    """What the user should know about how the data was read."""
    categories: tuple[str, ...] = ()
    """Those of `labels` that are covariates."""
    row_numbers: tuple[str, ...] = ()
    """Covariates that only count the rows."""
    wide: bool = False
    """Whether each series was a column of its own."""
    codes: tuple[float, ...] = ()
    """The numbers that stood for a missing value."""

    @property
    def step(self) -> str:
        return self.times.freqstr

    @cached_property
    def clock(self) -> pd.DatetimeIndex:
        """Local wall-clock times, which is what people's habits follow."""
        if self.offsets is None:
            return self.times.tz_localize(None)
        offsets = self.offsets.reindex(self.times, method="ffill").fillna(self.offsets.iloc[0])
        return self.times.tz_localize(None) + pd.TimedeltaIndex(offsets)

    @property
    def utc_offsets(self) -> list[float]:
        """Those that occur, in hours."""
        if self.times.tz is None:
            return []
        return sorted((self.clock - self.times.tz_convert(None)).unique() / pd.Timedelta(hours=1))

    @property
    def end(self) -> int:
        """The step after the last value. Later rows can only hold covariates."""
        return int(np.flatnonzero(self.observed.any(0))[-1]) + 1

    @cached_property
    def observed(self) -> np.ndarray:
        return ~np.isnan(self.values)

    def fingerprint(self, steps: list[int]) -> str:
        """Of the first series' values at those of `steps` that it has."""
        values = self.values[0, [step for step in steps if step < len(self.times)]]
        return hashlib.sha256(values.astype(np.float32).tobytes()).hexdigest()

    def with_covariates(self, names: Iterable[str]) -> Panel:
        """With only those of `names` that it has. COLUMN=VALUE is a flag for one value of a category."""
        covariates = {}
        for name in names:
            column, _, value = name.partition("=")
            if name in self.covariates:
                covariates[name] = self.covariates[name]
            elif column in self.categories:
                covariates[name] = np.where(self.labels[column] == "", np.nan, self.labels[column] == value)
        return replace(self, covariates=covariates)

    def between(self, start: int, stop: int) -> Panel:
        """The steps from `start` up to `stop`. Any beyond the end are missing."""

        def fit(array: np.ndarray, missing: object = np.nan) -> np.ndarray:
            added = np.full((len(array), max(0, stop - array.shape[1])), missing, array.dtype)
            return np.hstack([array[:, start:stop], added])

        return replace(
            self,
            times=pd.date_range(self.times[start], periods=stop - start, freq=self.times.freq),
            values=fit(self.values),
            covariates={name: fit(array) for name, array in self.covariates.items()},
            labels={name: fit(array, "") for name, array in self.labels.items()},
        )

    def only(self, names: list[str]) -> Panel:
        rows = [self.names.index(name) for name in names]
        covariates, labels = (
            {key: array[rows] for key, array in one.items()} for one in (self.covariates, self.labels)
        )
        return replace(self, names=names, values=self.values[rows], covariates=covariates, labels=labels)

    def stamps(self, steps: np.ndarray | int) -> np.ndarray:
        """Local times as text, with their UTC offsets if those are known."""
        unique, inverse = np.unique(steps, return_inverse=True)
        times = list(self.clock[unique])
        if self.times.tz is not None:
            offsets = self.clock[unique] - self.times[unique].tz_convert(None)
            times = [time.tz_localize(timezone(offset)) for time, offset in zip(times, offsets, strict=True)]
        return np.array([str(time) for time in times], object)[inverse.ravel()].reshape(np.shape(steps))

    def without(self, hidden: np.ndarray) -> Panel:
        """With the values and covariates at `hidden` [series, time] missing."""
        covariates = {name: np.where(hidden, np.nan, array) for name, array in self.covariates.items()}
        return replace(self, values=np.where(hidden, np.nan, self.values), covariates=covariates)
