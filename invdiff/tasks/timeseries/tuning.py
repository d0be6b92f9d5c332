"""Choices made on validation windows: the length of training, the spread, and whether to keep a guide."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.stats import ttest_1samp
from torch import nn

from invdiff.evaluation.forecasts import crps, widening
from invdiff.method.guidance import Guidance
from invdiff.tasks.timeseries.model import Model
from invdiff.tasks.timeseries.windows import Cutter

PATHS = 50
DELTAS = (0.5, 1.0)
# Validation windows lie among the training ones, so they are easier than the future, and never narrow a forecast.
SPREADS = (1.0, 3.0)
FEWEST_ORIGINS = 8
# A base whose forecasts need widening by more than this is tried with less training.
OVERCONFIDENT = 1.2
SHORTENING, FEWEST_STEPS = 2.5, 15
TOLERATED_HARM = 0.01
# The chance of keeping a guide that does not help.
FALSE_KEEP_RATE = 0.05


def spread_for(samples: np.ndarray, truth: np.ndarray) -> float:
    return float(np.clip(widening(samples, truth), *SPREADS))


@dataclass(frozen=True)
class Validation:
    cutter: Cutter
    places: np.ndarray
    seed: int

    @property
    def origin_count(self) -> int:
        return len(np.unique(self.places[:, 1]))

    def _draw(self, model: Model) -> tuple[np.ndarray, np.ndarray]:
        samples = model.sample(self.cutter, self.places, PATHS, self.seed)
        return samples, self.cutter.take(self.cutter.panel.values, self.places)

    def trial(self, model: Model, calibrate: bool) -> tuple[float, np.ndarray]:
        """The factor to widen the model's forecasts by, and each window's CRPS once that is done."""
        samples, truth = self._draw(model)
        factor = spread_for(samples, truth) if calibrate else 1.0
        median = np.median(samples, axis=-1, keepdims=True)
        return factor, np.nansum(crps(median + factor * (samples - median), truth), axis=(1, 2))

    def trial_of_base(self, model: Model) -> tuple[float, float]:
        """That factor, and the CRPS without it, which shows how overconfident the model is."""
        samples, truth = self._draw(model)
        return spread_for(samples, truth), float(np.nansum(crps(samples, truth)))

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
        # Series go wrong together, so each origin counts once. The best of several trials has had several chances.
        gains = np.bincount(np.unique(self.places[:, 1], return_inverse=True)[1], weights * (before - scores))
        if evenly < 0 and overall <= TOLERATED_HARM:
            if ttest_1samp(gains, 0, alternative="greater").pvalue < FALSE_KEEP_RATE / len(trials):
                return best, f"A guide was trained. On validation data {figures}."
            figures += ", which chance could explain"
        return model, f"The guide was discarded: on validation data {figures}."


def best_length(
    base: nn.Module, train_for: Callable[[int], tuple[float, float]], steps: int, origins: int
) -> tuple[int, float]:
    """Leave `base` trained for the number of steps, up to `steps`, that forecasts best. It gives that and its spread.

    `train_for` gives a trial of the base. Untrained, a base repeats the season, and trained too long it recites its
    history, so on short data a few dozen steps are best.
    """
    best = None
    while True:
        spread, score = train_for(steps)
        if best is None or score < best[0]:
            best = score, steps, spread, copy.deepcopy(base.state_dict())
        # A few origins can show neither sign, and then every length is cheap to try.
        settled = origins >= FEWEST_ORIGINS and (spread <= OVERCONFIDENT or score > best[0])
        if settled or steps < SHORTENING * FEWEST_STEPS:
            base.load_state_dict(best[3])
            return best[1], best[2]
        steps = round(steps / SHORTENING)
