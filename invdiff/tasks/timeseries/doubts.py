"""Inferring a forecast's environment: whether an input has failed, going by the forecasts just before it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from invdiff.method.guidance import Guidance
from invdiff.tasks.timeseries.paths import central_errors
from invdiff.tasks.timeseries.windows import Cutter

RECALLED = 12
# Each horizon further back counts this much less, so that a new failure shows soon.
FADING = 0.85
# A chance this near to 0 or 1 is taken as certain, which spares running one of the networks.
NEGLIGIBLE = 0.02


def failure_chance(trusting: np.ndarray, doubting: np.ndarray, horizons: np.ndarray) -> np.ndarray:
    """P(failed), from the absolute errors made with the input and without it, over so many independent `horizons`.

    Under Laplace errors of unknown scale, the likelihood ratio is the errors' ratio to the power of their count. The
    prior odds are even: failures are rare, but an input that has stopped helping is not worth the risk.
    """
    log_odds = horizons * np.log((trusting + 1e-30) / (doubting + 1e-30))
    chance = (1 + np.tanh(log_odds / 2)) / 2 * (horizons > 0)
    return np.where(np.abs(chance - chance.round()) < NEGLIGIBLE, chance.round(), chance)


def infer_failures(
    cutter: Cutter, places: np.ndarray, guidance: Guidance, failures: Sequence[Sequence[str]]
) -> tuple[Tensor, Tensor]:
    """The chance [places] of the likeliest of `failures`, each a set of inputs, and its channels [places, C]."""
    hidden = torch.stack([cutter.channels_of(names) for names in failures])
    origins = places[:, 1, None] - cutter.model.horizon * np.arange(1, RECALLED + 1)
    units = np.broadcast_to(places[:, :1], origins.shape)
    usable = cutter.has_history[units, origins.clip(min=0)]
    errors = np.zeros((1 + len(failures), *origins.shape))
    if usable.any():
        earlier, rows = np.unique(np.column_stack([units[usable], origins[usable]]), axis=0, return_inverse=True)
        trials = [central_errors(cutter, earlier), *(central_errors(cutter, earlier, guidance, one) for one in hidden)]
        errors[:, usable] = np.nansum(np.abs(trials), axis=2)[:, rows]
    weights = FADING ** np.arange(RECALLED) * errors.any(0)
    totals, horizons = (errors * weights).sum(2), weights.sum(1) ** 2 / np.square(weights).sum(1).clip(min=1e-30)
    return torch.from_numpy(failure_chance(totals[0], totals[1:].min(0), horizons)), hidden[totals[1:].argmin(0)]
