"""Cutting a panel into a model's windows."""

from collections.abc import Collection
from functools import cached_property

import numpy as np
import pandas as pd
import torch

from invdiff.backbones.forecast.forecaster import Forecaster, Windows
from invdiff.data import Dataset
from invdiff.readers.series.panel import Panel
from invdiff.tasks.timeseries.inputs import Inputs
from invdiff.tasks.timeseries.opening_hours import is_open

ENCODED_AT_ONCE = 1024


def fill_gaps(values: np.ndarray, season: int) -> np.ndarray:
    """Stand-ins for missing context, from earlier values only: the last season, moved to the latest level."""
    frame = pd.DataFrame(values.T)
    earlier = frame.groupby(np.arange(len(frame)) % season).ffill().shift(season)
    drift = (frame - earlier).ffill().fillna(0)
    return frame.fillna(earlier + drift).ffill().to_numpy().T


def count_between(flags: np.ndarray, start: int, stop: int) -> np.ndarray:
    """For each time t, how many of flags[:, t + start : t + stop] are set."""
    totals, times = np.pad(flags.cumsum(1), ((0, 0), (1, 0))), np.arange(flags.shape[1])
    return totals[:, (times + stop).clip(0, len(times))] - totals[:, (times + start).clip(0, len(times))]


class Cutter:
    """A place is a row (unit, origin). A unit is one series, or all of them for a model that takes them jointly."""

    def __init__(self, model: Forecaster, inputs: Inputs, panel: Panel) -> None:
        self.model, self.inputs, self.panel = model, inputs, panel
        self.units = np.arange(len(panel.names)).reshape(-1, model.joint_series)
        self.filled = fill_gaps(panel.values, inputs.season)
        # A month is the same month, whether it is stamped with its first day or its last.
        clock = panel.clock - pd.offsets.MonthBegin(panel.times.freq.n) if panel.step.endswith("ME") else panel.clock
        self.shared = np.hstack([model.calendar(clock), inputs.holiday_flags(panel.clock)], dtype=np.float32)
        self.open = is_open(panel.clock, inputs.closures)
        self.covariates = [
            one.channels(panel.covariates[one.name], model.horizon, inputs.season) for one in inputs.covariates
        ]
        self.peers = inputs.peer_departures(self.filled, panel.names)
        numbers = {name: number for number, name in enumerate(inputs.series, start=1)}
        # The only series of a file is the only series of the run, whatever its column is called.
        only = len(numbers) == len(panel.names) == 1
        self.numbers = np.array([numbers.get(name, int(only)) for name in panel.names])

    @cached_property
    def has_history(self) -> np.ndarray:
        """[series, origin]: whether the series began a whole history earlier, and half of that was observed."""
        history = self.model.history
        begun = count_between(~np.isnan(self.filled), -history, 0) == history
        return begun & self._is_half_of_open(count_between(self.panel.observed, -history, 0), -history, 0)

    def _is_half_of_open(self, counts: np.ndarray, start: int, stop: int) -> np.ndarray:
        return 2 * counts >= count_between(self.open[None], start, stop).clip(min=1)

    def places(self, scored: np.ndarray, origins: np.ndarray | None = None) -> np.ndarray:
        """Every place that has its history, and half of whose horizon is `scored` [series, time] and observed."""
        horizon = self.model.horizon
        targets = count_between(scored & self.panel.observed, 0, horizon)[self.units].mean(1)
        usable = self.has_history[self.units].all(1) & self._is_half_of_open(targets, 0, horizon)
        usable[:, len(self.panel.times) - horizon + 1 :] = False
        if origins is not None:
            usable &= np.isin(np.arange(usable.shape[1]), origins)
        return np.argwhere(usable)

    def channels_of(self, columns: Collection[str]) -> torch.Tensor:
        """[C] of bool: where these covariates are in a window's `known`."""
        chosen = np.array([one.column in columns for one in self.inputs.covariates for _ in range(one.width)], bool)
        return torch.from_numpy(np.pad(chosen, (self.shared.shape[1], 0)))

    def take(self, array: np.ndarray, places: np.ndarray, before: int = 0) -> np.ndarray:
        """From [series, time] to [B, before + horizon, D]."""
        steps = places[:, 1, None] + np.arange(-before, self.model.horizon)
        return array[self.units[places[:, 0]][:, None], steps[:, :, None]]

    def cut(self, places: np.ndarray, scored: np.ndarray | None = None) -> Windows:
        """Without `scored`, the windows are for forecasting and hold nothing from their origin on."""
        model = self.model
        values = self.take(self.filled, places, model.history)
        if scored is None:
            values[:, model.history :] = values[:, model.history - 1, None]
            mask = np.zeros_like(values[:, model.history :], bool)
        else:
            mask = self.take(scored, places) & ~np.isnan(self.take(self.panel.values, places))
        steps = places[:, 1, None] + np.arange(-model.context, model.horizon)
        known = np.concatenate([self.shared[steps], *(one[places[:, :1], steps] for one in self.covariates)], axis=2)
        times, origins = np.unique(places[:, 1], return_inverse=True)
        parts = [values, mask, known, self.numbers[places[:, 0]], self.peers[places[:, 1] - 1], origins]
        if model.company_size and scored is not None:
            parts.append(self.filled[:, times[:, None] + np.arange(-model.history, model.horizon)].swapaxes(0, 1))
        return Windows(*map(torch.from_numpy, parts))

    def dataset(self, places: np.ndarray, scored: np.ndarray, hidden: torch.Tensor | None = None) -> Dataset:
        """Without the channels `hidden` [places, C]. No two conditions are alike, so all count as one prompt."""

        def encode(rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
            windows = self.cut(places[rows], scored)
            return self.model.encode(windows if hidden is None else windows.without(hidden[rows]))

        batches = np.array_split(np.arange(len(places)), -(-len(places) // ENCODED_AT_ONCE))
        samples, conditions = zip(*map(encode, batches), strict=True)
        return Dataset(torch.cat(samples), torch.cat(conditions), torch.zeros(len(places), dtype=torch.long))
