"""The noise that paths start from. Series that go wrong together share part of it, which leaves each one's own
forecast as it is and gives their sums the right spread: a Gaussian copula with a few factors."""

import numpy as np
import pandas as pd
import torch
from scipy.special import ndtri
from torch import Tensor

from invdiff.engine.hardware import seed_for
from invdiff.tasks.timeseries.paths import central_errors
from invdiff.tasks.timeseries.windows import Cutter

MOST_FACTORS = 8
# Errors are taken from about this many windows, within these limits on origins.
WINDOWS, ORIGINS = 2000, (16, 400)


def mirrored(rows: int, paths: int, shape: tuple[int, int], generator: torch.Generator | None = None) -> Tensor:
    """[blocks, rows, paths, size]. Paths come in mirrored pairs, which steadies the quantiles."""
    blocks, size = shape
    half = torch.stack([torch.randn(rows, -(-paths // 2), size, generator=generator) for _ in range(blocks)])
    return torch.cat([half, -half], dim=2)[:, :, :paths]


def starting_noise(cutter: Cutter, places: np.ndarray, paths: int, loadings: np.ndarray | None, seed: int) -> Tensor:
    """[blocks, places, paths, size]. What is shared depends only on the seed and the origin, and not on the batch."""
    shape = cutter.model.sample_shape
    noise = mirrored(len(places), paths, shape)
    if loadings is None:
        return noise
    weights = torch.from_numpy(np.pad(loadings, ((1, 0), (0, 0)))[cutter.numbers[places[:, 0]]]).float()
    noise *= (1 - weights.square().sum(1)).clamp(min=0).sqrt()[:, None, None]
    for origin in np.unique(places[:, 1]):
        generator = torch.Generator().manual_seed(seed_for(seed, cutter.panel.times[origin].value))
        rows = torch.from_numpy(places[:, 1] == origin)
        noise[:, rows] += torch.einsum(
            "sf,bfpv->bspv", weights[rows], mirrored(weights.shape[1], paths, shape, generator)
        )
    return noise


def loadings_of(errors: np.ndarray) -> np.ndarray:
    """L [series, factors], with L·Lᵀ near the correlation of the normal scores of `errors` [cases, series]."""
    # Signs are kept, so that a bias which the series share counts as well.
    sizes = pd.DataFrame(np.abs(errors))
    scores = np.nan_to_num(np.sign(errors) * ndtri(0.5 + 0.5 * (sizes.rank() / (sizes.count() + 1)).to_numpy()))
    _, strengths, directions = np.linalg.svd(
        scores / np.linalg.norm(scores, axis=0).clip(min=1e-9), full_matrices=False
    )
    return (directions.T * strengths)[:, :MOST_FACTORS].round(3)


def fit_loadings(cutter: Cutter, origins: np.ndarray) -> np.ndarray | None:
    """From the model's errors at some of `origins`, or None for a single series."""
    count = len(cutter.units)
    if count == 1:
        return None
    places = cutter.places(cutter.panel.observed, origins)
    usable = np.unique(places[:, 1])
    places = places[np.isin(places[:, 1], usable[::-1][:: -(-len(usable) // np.clip(WINDOWS // count, *ORIGINS))])]
    times, columns = np.unique(places[:, 1], return_inverse=True)
    errors = np.full((len(times), cutter.model.horizon, count), np.nan)
    errors[columns, :, places[:, 0]] = central_errors(cutter, places)
    return loadings_of(errors.reshape(-1, count))
