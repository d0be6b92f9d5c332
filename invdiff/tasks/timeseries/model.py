"""A forecaster with its guide and its calibration."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from invdiff.backbones.forecast.forecaster import Forecaster
from invdiff.engine.hardware import seeded
from invdiff.engine.progress import track
from invdiff.errors import InvdiffError
from invdiff.method.guidance import Guidance
from invdiff.tasks.timeseries.windows import Cutter


def mirrored_noise(blocks: int, rows: int, paths: int, size: int) -> torch.Tensor:
    """[blocks, rows, paths, size]. Paths come in mirrored pairs, which steadies the quantiles."""
    half = torch.stack([torch.randn(rows, -(-paths // 2), size) for _ in range(blocks)])
    return torch.cat([half, -half], dim=2)[:, :, :paths]


@dataclass(frozen=True)
class Model:
    base: Forecaster
    spread: float = 1.0
    guidance: Guidance | None = None
    guided_spread: float = 1.0

    def at_strength(self, delta: float | None) -> "Model":
        if delta is None or self.guidance is None:
            return self
        return replace(self, guidance=self.guidance.adjusted(delta=delta) if delta else None)

    def sample(self, cutter: Cutter, places: np.ndarray, paths: int, seed: int) -> np.ndarray:
        """Sample paths [places, horizon, D, paths]. A seed gives the same noise with and without the guide."""
        batches = np.array_split(places, min(len(places), -(-len(places) * paths // self.base.paths_at_once)))
        spread = self.guided_spread if self.guidance else self.spread
        blocks, size = self.base.sample_shape
        with seeded(seed):
            drawn = [
                self.base.forecast(
                    cutter.cut(batch), spread * mirrored_noise(blocks, len(batch), paths, size), self.guidance
                )
                for batch in track(batches, "Forecasting")
            ]
        samples = torch.cat(drawn).permute(0, 2, 3, 1).numpy()
        if not np.isfinite(samples).all():
            raise InvdiffError("The model's forecasts are not finite.")
        floor, history = cutter.inputs.floor, self.base.history
        if floor is None:
            return samples
        passed = (cutter.take(cutter.panel.values, places, history)[:, :history] < floor).any(1)
        return samples.clip(min=np.where(passed, -np.inf, floor)[:, None, :, None])

    def forecast(self, cutter: Cutter, origins: np.ndarray, paths: int, seed: int) -> np.ndarray:
        """[series, origins, horizon, paths], with NaN for a series that lacks the history."""
        units, columns = np.nonzero(cutter.has_history[:, origins][cutter.units].all(1))
        samples = np.full((len(cutter.panel.names), len(origins), self.base.horizon, paths), np.nan)
        drawn = self.sample(cutter, np.column_stack([units, origins[columns]]), paths, seed)
        samples[cutter.units[units], columns[:, None]] = drawn.swapaxes(1, 2)
        return samples.round() if cutter.inputs.whole else samples
