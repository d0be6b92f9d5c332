"""Running a forecaster over many places, in batches."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from invdiff.backbones.forecast.forecaster import Windows
from invdiff.engine.progress import track
from invdiff.errors import InvdiffError
from invdiff.method.guidance import Guidance
from invdiff.tasks.timeseries.windows import Cutter

# Cutting and encoding a window takes about as much memory as this many paths.
WINDOW_COST = 6


def in_batches(
    cutter: Cutter, places: np.ndarray, paths: int, forecast: Callable[[np.ndarray, Windows], Tensor]
) -> np.ndarray:
    """`forecast(places, windows)` as [places, horizon, D, paths]. Series that read each other are drawn together."""
    model, drawn, rows = cutter.model, places, slice(None)
    if model.company_size:
        origins, columns = np.unique(places[:, 1], return_inverse=True)
        able = cutter.has_history[:, origins].T
        groups, units = np.nonzero(able)
        drawn, rows = (
            np.column_stack([units, origins[groups]]),
            able.cumsum().reshape(able.shape)[columns, places[:, 0]] - 1,
        )
    count = min(len(drawn), -(-len(drawn) * max(paths, WINDOW_COST) // model.paths_at_once))
    batches = np.array_split(drawn, count)
    if model.company_size:
        batches = [drawn[np.isin(drawn[:, 1], some)] for some in np.array_split(origins, min(count, len(origins)))]
    parts = [forecast(batch, cutter.cut(batch)) for batch in (track(batches, "Forecasting") if paths > 1 else batches)]
    samples = torch.cat(parts).permute(0, 2, 3, 1).numpy()[rows]
    if not np.isfinite(samples).all():
        raise InvdiffError("The model's forecasts are not finite.")
    return samples


def central_errors(
    cutter: Cutter, places: np.ndarray, guidance: Guidance | None = None, hidden: Tensor | None = None
) -> np.ndarray:
    """The errors [places, horizon] of the path that no noise gives, which is near the median and far cheaper.

    With `hidden` channels [C], the guide forecasts without them. It is for models of one series a window.
    """
    blocks, size = cutter.model.sample_shape

    def forecast(batch: np.ndarray, windows: Windows) -> Tensor:
        doubts = None if hidden is None else (torch.ones(len(batch)), hidden[None])
        return cutter.model.forecast(windows, torch.zeros(blocks, len(batch), 1, size), guidance, doubts)

    return (cutter.take(cutter.panel.values, places) - in_batches(cutter, places, 1, forecast)[..., 0])[:, :, 0]
