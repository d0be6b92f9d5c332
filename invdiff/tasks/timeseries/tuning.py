"""Choices made on validation windows: the spread of forecasts, the guide's strength, and whether to keep it."""

from dataclasses import dataclass, replace

import numpy as np

from invdiff.evaluation.forecasts import crps, widening
from invdiff.method.guidance import Guidance
from invdiff.tasks.timeseries.model import Model
from invdiff.tasks.timeseries.windows import Cutter

PATHS = 50
DELTAS = (0.5, 1.0)
SPREADS = (0.5, 3.0)
# With this many origins, a measured spread is half believed.
DOUBT = 2
FEWEST_ORIGINS = 8
TOLERATED_HARM = 0.01


@dataclass(frozen=True)
class Validation:
    cutter: Cutter
    places: np.ndarray
    seed: int

    @property
    def origin_count(self) -> int:
        return len(np.unique(self.places[:, 1]))

    def trial(self, model: Model, calibrate: bool) -> tuple[float, np.ndarray]:
        """The factor to widen the model's forecasts by, and each window's CRPS once that is done."""
        samples = model.sample(self.cutter, self.places, PATHS, self.seed)
        truth = self.cutter.take(self.cutter.panel.values, self.places)
        trust = calibrate * self.origin_count / (self.origin_count + DOUBT)
        factor = float(np.clip(widening(samples, truth), *SPREADS) ** trust)
        median = np.median(samples, axis=-1, keepdims=True)
        return factor, np.nansum(crps(median + factor * (samples - median), truth), axis=(1, 2))

    def calibrated(self, model: Model) -> Model:
        return replace(model, spread=model.spread * self.trial(model, calibrate=True)[0])

    def guided(
        self, model: Model, guidance: Guidance, deltas: tuple[float, ...], calibrate: bool
    ) -> list[tuple[Model, np.ndarray]]:
        """The model under each Δ, with its windows' CRPS."""
        trials = []
        for delta in deltas:
            candidate = replace(model, guidance=guidance.adjusted(delta=delta), guided_spread=model.spread)
            factor, scores = self.trial(candidate, calibrate)
            trials.append((replace(candidate, guided_spread=model.spread * factor), scores))
        return trials

    def choose(self, model: Model, trials: list[tuple[Model, np.ndarray]], weights: np.ndarray) -> tuple[Model, str]:
        """The best of `trials` under even `weights` [windows], or `model` if none is better and harmless; and why."""
        if self.origin_count < FEWEST_ORIGINS:
            return model, f"The guide was discarded: {self.origin_count} validation forecasts are too few to check it."
        before = self.trial(model, calibrate=False)[1] + 1e-30

        def changes(scores: np.ndarray) -> tuple[float, float]:
            return float(weights @ scores / (weights @ before) - 1), float(scores.sum() / before.sum() - 1)

        best, scores = min(trials, key=lambda trial: (changes(trial[1])[1] > TOLERATED_HARM, changes(trial[1])[0]))
        evenly, overall = changes(scores)
        figures = f"it changed CRPS by {evenly:+.1%} with environments weighted evenly, and by {overall:+.1%} overall"
        if evenly < 0 and overall <= TOLERATED_HARM:
            return best, f"A guide was trained. On validation data {figures}."
        return model, f"The guide was discarded: on validation data {figures}."
