"""Choices made on validation windows: the length of training, the spread, and whether to keep a guide."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import stats
from torch import nn

from invdiff.evaluation.forecasts import crps, widening
from invdiff.method.guidance import Guidance
from invdiff.tasks.timeseries.model import Model
from invdiff.tasks.timeseries.windows import Cutter

PATHS = 50
DELTAS = (0.5, 1.0)
# Validation windows lie among the training ones, so they are easier than the future, and never narrow a forecast.
SPREADS = (1.0, 3.0)
# The model's own spread counts as much as this many validation forecasts, of which one or two can be wild.
PRIOR_ORIGINS = 3
FEWEST_ORIGINS = 8
SHORTENING, FEWEST_STEPS = 2.5, 15
TOLERATED_HARM = 0.01
# The chance of keeping a guide that does not help.
FALSE_KEEP_RATE = 0.05


def thinned(places: np.ndarray, most: int) -> np.ndarray:
    """At most `most` places. Series at one origin are cheaper together, so origins go first, while enough are left."""
    origins = np.unique(places[:, 1])
    count = min(len(origins), max(3 * FEWEST_ORIGINS, len(origins) * most // len(places)))
    places = places[np.isin(places[:, 1], origins[np.linspace(0, len(origins) - 1, count).astype(int)])]
    return places[np.sort(np.random.default_rng(0).permutation(len(places))[:most])]


@dataclass(frozen=True)
class Validation:
    cutter: Cutter
    places: np.ndarray
    seed: int
    paths: int = PATHS

    @property
    def origin_count(self) -> int:
        return len(np.unique(self.places[:, 1]))

    def by_origin(self, scores: np.ndarray) -> np.ndarray:
        """Series go wrong together, so a test counts each origin once."""
        return np.bincount(np.unique(self.places[:, 1], return_inverse=True)[1], scores)

    def is_beyond_chance(self, gains: np.ndarray, trials: int = 1) -> bool:
        """A paired test that `gains` [windows] are above 0. The best of several `trials` has had several chances."""
        gains = self.by_origin(gains)
        return bool(gains.mean() > stats.t.isf(FALSE_KEEP_RATE / trials, len(gains) - 1) * stats.sem(gains))

    def spread_for(self, samples: np.ndarray, truth: np.ndarray) -> float:
        evidence = self.origin_count / (self.origin_count + PRIOR_ORIGINS)
        return float(np.clip(widening(samples, truth), *SPREADS) ** evidence)

    def _draw(self, model: Model) -> tuple[np.ndarray, np.ndarray]:
        samples = model.sample(self.cutter, self.places, self.paths, self.seed)
        return samples, self.cutter.take(self.cutter.panel.values, self.places)

    def trial(self, model: Model, calibrate: bool) -> tuple[float, np.ndarray]:
        """The factor to widen the model's forecasts by, and each window's CRPS once that is done."""
        samples, truth = self._draw(model)
        factor = self.spread_for(samples, truth) if calibrate else 1.0
        median = np.median(samples, axis=-1, keepdims=True)
        return factor, np.nansum(crps(median + factor * (samples - median), truth), axis=(1, 2))

    def scores(self, model: Model) -> np.ndarray:
        return self.trial(model, calibrate=False)[1]

    def trial_of_base(self, model: Model) -> tuple[float, np.ndarray]:
        """That factor, and each origin's CRPS without it, which shows how overconfident the model is."""
        samples, truth = self._draw(model)
        return self.spread_for(samples, truth), self.by_origin(np.nansum(crps(samples, truth), axis=(1, 2)))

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
        before = self.scores(model) + 1e-30

        def changes(scores: np.ndarray) -> tuple[float, float]:
            return float(weights @ scores / (weights @ before) - 1), float(scores.sum() / before.sum() - 1)

        best, scores = min(trials, key=lambda trial: (changes(trial[1])[1] > TOLERATED_HARM, changes(trial[1])[0]))
        evenly, overall = changes(scores)
        figures = f"it changed CRPS by {evenly:+.1%} with environments weighted evenly, and by {overall:+.1%} overall"
        if evenly < 0 and overall <= TOLERATED_HARM:
            if self.is_beyond_chance(weights * (before - scores), len(trials)):
                return best, f"A guide was trained. On validation data {figures}."
            figures += ", which chance could explain"
        return model, f"The guide was discarded: on validation data {figures}."


def best_length(base: nn.Module, train_for: Callable[[int], tuple[float, np.ndarray]], steps: int) -> tuple[int, float]:
    """Leave `base` trained for the fewest steps that score within a standard error of the best, and give its spread.

    `train_for` gives a trial of the base. Untrained, a base repeats the season, and trained too long it recites its
    history. The best of a few validation forecasts is often only the luckiest.
    """
    best = chosen = None
    while True:
        spread, scores = train_for(steps)
        if best is None or scores.sum() < best.sum():
            best = scores
        excess = scores - best
        within = len(excess) < 2 or excess.mean() <= excess.std(ddof=1) / len(excess) ** 0.5
        if within or chosen is None:
            chosen = steps, spread, copy.deepcopy(base.state_dict())
        if not within or steps < SHORTENING * FEWEST_STEPS:
            base.load_state_dict(chosen[2])
            return chosen[:2]
        steps = round(steps / SHORTENING)
