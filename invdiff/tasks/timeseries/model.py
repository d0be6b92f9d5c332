"""A forecaster with its guide and its calibration."""

from dataclasses import dataclass, field, replace

import numpy as np
from torch import Tensor

from invdiff.backbones.forecast.forecaster import Forecaster, Windows
from invdiff.engine.hardware import seeded
from invdiff.method.guidance import Guidance
from invdiff.tasks.timeseries.doubts import infer_failures
from invdiff.tasks.timeseries.noise import starting_noise
from invdiff.tasks.timeseries.paths import in_batches
from invdiff.tasks.timeseries.windows import Cutter


@dataclass(frozen=True)
class Model:
    base: Forecaster
    spread: float = 1.0
    """It scales the starting noise, and with it the paths' spread."""
    guidance: Guidance | None = None
    guided_spread: float = 1.0
    loadings: np.ndarray | None = None
    """[series, factors]: how the series' noise is shared."""
    failures: list[list[str]] = field(default_factory=list)
    """The sets of inputs that the guide can do without. With any, it acts only where one seems to have failed."""

    def at_strength(self, delta: float | None) -> Model:
        if delta is None or self.guidance is None:
            return self
        return replace(self, guidance=self.guidance.adjusted(delta=delta) if delta else None)

    def sample(self, cutter: Cutter, places: np.ndarray, paths: int, seed: int) -> np.ndarray:
        """Sample paths [places, horizon, D, paths]. A seed gives the same noise with and without the guide."""

        def forecast(batch: np.ndarray, windows: Windows) -> Tensor:
            noise, doubts = starting_noise(cutter, batch, paths, self.loadings, seed), None
            spread: Tensor | float = self.guided_spread if self.guidance else self.spread
            if self.guidance and self.failures:
                doubts = infer_failures(cutter, batch, self.guidance, self.failures)
                spread = (self.spread + doubts[0] * (spread - self.spread)).float()[:, None, None]
            return self.base.forecast(windows, spread * noise, self.guidance, doubts)

        with seeded(seed):
            samples = in_batches(cutter, places, paths, forecast)
        floor, history = cutter.inputs.floor, self.base.history
        if floor is None:
            return samples
        passed = (cutter.take(cutter.panel.values, places, history)[:, :history] < floor).any(1)
        return samples.clip(min=np.where(passed, -np.inf, floor)[:, None, :, None])

    def forecast(self, cutter: Cutter, origins: np.ndarray, paths: int, seed: int) -> np.ndarray:
        """[series, origins, horizon, paths], with NaN where a series lacks the history or is closed."""
        units, columns = np.nonzero(cutter.has_history[:, origins][cutter.units].all(1))
        samples = np.full((len(cutter.panel.names), len(origins), self.base.horizon, paths), np.nan)
        drawn = self.sample(cutter, np.column_stack([units, origins[columns]]), paths, seed)
        samples[cutter.units[units], columns[:, None]] = drawn.swapaxes(1, 2)
        samples[:, ~cutter.open[origins[:, None] + np.arange(self.base.horizon)]] = np.nan
        return samples.round() if cutter.inputs.whole else samples
