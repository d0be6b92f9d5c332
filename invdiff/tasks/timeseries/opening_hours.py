"""The times of the week at which the data never has a value, as outside a shop's or a market's hours."""

import numpy as np
import pandas as pd

from invdiff.readers.series.panel import Panel

WEEK = 7 * 86_400
# The chance of taking ordinary gaps for a closure.
FALSE_CLOSURE_RATE = 0.001


def second_of_week(clock: pd.DatetimeIndex) -> np.ndarray:
    return np.asarray(86_400 * clock.dayofweek + 3600 * clock.hour + 60 * clock.minute + clock.second)


def closures(panel: Panel) -> list[tuple[int, int]]:
    """The first and last second of the week of each closure. Data of a few weeks can show only daily ones."""
    seconds, present = second_of_week(panel.clock), pd.Series(panel.observed.any(0))
    slots, closed = np.unique(seconds), np.zeros(len(seconds), bool)
    for period in (86_400, WEEK):
        by_slot = present.groupby(seconds % period)
        empty = ~by_slot.transform("any").to_numpy()
        gaps = (1 + (~present[~empty]).sum()) / (2 + (~empty).sum())
        # Gaps come in runs, so a slot needs a few showings however rare they are.
        showings = by_slot.transform("size").to_numpy()
        closed |= empty & (showings >= 3) & (gaps**showings * by_slot.ngroups < FALSE_CLOSURE_RATE)
    edges = np.flatnonzero(np.diff(np.isin(slots, seconds[closed]), prepend=False, append=False))
    return list(zip(slots[edges[::2]].tolist(), slots[edges[1::2] - 1].tolist(), strict=True))


def is_open(clock: pd.DatetimeIndex, closed: list[tuple[int, int]]) -> np.ndarray:
    edges = (np.array(closed, int).reshape(-1, 2) + np.array([0, 1])).ravel()
    return np.searchsorted(edges, second_of_week(clock), "right") % 2 == 0
