"""The ways in which an input fails, made on real data to see what they cost."""

import copy
from collections.abc import Callable

import numpy as np
import pandas as pd

from invdiff.tasks.timeseries.inputs import HOLIDAY_DAYS
from invdiff.tasks.timeseries.windows import Cutter

CALENDAR, HOLIDAYS, PEERS = "(the calendar)", "(holidays)", "(the other series)"
STALE_FOR = pd.Timedelta(days=30)
RESCALING = 1.5
# Each maps an input's values [series, time], and how many steps old they may be, to what arrives in their place.
FAILURES: dict[str, Callable[[np.ndarray, int], np.ndarray]] = {
    "stale": lambda values, age: np.roll(values, age, axis=1),
    "frozen": lambda values, age: values[:, np.arange(values.shape[1]) // age * age],
    "rescaled": lambda values, age: RESCALING * values,
}


def stale_age(cutter: Cutter) -> int:
    """Thirty days, or over two horizons if that is longer, within a third of the data."""
    times = cutter.panel.times
    return max(1, min(max(STALE_FOR // (times[1] - times[0]), 2 * cutter.model.horizon + 1), len(times) // 3))


def possible_failures(cutter: Cutter) -> list[tuple[str, str]]:
    """Each input of the model with each way in which it can fail. Only numbers in a column can be rescaled."""
    inputs = cutter.inputs
    present = {CALENDAR: cutter.shared.shape[1] > len(HOLIDAY_DAYS) * bool(inputs.holidays)}
    present |= {HOLIDAYS: bool(inputs.holidays), PEERS: bool(cutter.peers.shape[1])}
    columns = [
        (column, failure)
        for column in inputs.columns
        for failure in FAILURES
        if failure != "rescaled" or column not in cutter.panel.categories
    ]
    return columns + [(name, "stale") for name in present if present[name]]


def failing(cutter: Cutter, name: str, failure: Callable[[np.ndarray, int], np.ndarray]) -> Cutter:
    """The same data, but with one input failing throughout."""
    other, age, inputs = copy.copy(cutter), stale_age(cutter), cutter.inputs
    if name == PEERS:
        other.peers = failure(cutter.peers.T, age).T
    elif name in (CALENDAR, HOLIDAYS):
        width = cutter.shared.shape[1]
        flags = np.arange(width) >= width - len(HOLIDAY_DAYS) * bool(inputs.holidays)
        other.shared = np.where(flags == (name == HOLIDAYS), failure(cutter.shared.T, age).T, cutter.shared)
    other.covariates = [
        one.channels(failure(cutter.panel.covariates[one.name], age), cutter.model.horizon, inputs.season)
        if one.column == name
        else channels
        for one, channels in zip(inputs.covariates, cutter.covariates, strict=True)
    ]
    return other
