"""The goal for forecasters: to serve a rare environment as well as a common one."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from invdiff.data import Dataset
from invdiff.data.environments import Factor
from invdiff.engine.journal import NO_JOURNAL, Journal
from invdiff.method.goal import Goal
from invdiff.method.guidance import Guidance
from invdiff.method.rebalancing import Draws
from invdiff.method.robustness import Weigher, even_weigher, weighted_draws
from invdiff.tasks.timeseries.model import Model
from invdiff.tasks.timeseries.split import Split
from invdiff.tasks.timeseries.tuning import DELTAS


@dataclass(frozen=True)
class Tuned:
    model: Model
    weights: np.ndarray
    """Each training window's share of the draws."""
    verdict: str | None = None
    """Why the guide was kept or discarded, if one was trained."""


def unweighted(conditions: Tensor) -> Tensor:
    return torch.ones(len(conditions))


class Robustness(Goal[Tuned]):
    def __init__(
        self, split: Split, model: Model, data: Dataset, factors: Sequence[Factor], journal: Journal = NO_JOURNAL
    ) -> None:
        settings = split.settings
        super().__init__(model.base, settings, journal)
        self.split, self.model, self.data, self.factors = split, model, data, factors
        self.weigh: Weigher = unweighted
        if settings.rules.balances:
            self.weigh = even_weigher(model.base, data, factors, settings.seed, journal)
        self.weights = self.weigh(data.conditions)

    def variant(self, steps: int | None = None, control: bool = False) -> Robustness:
        """The goal at another length of training. A `control` has no environments."""
        other = copy.copy(self)
        changes = {"steps": steps or self.settings.steps} | ({"penalty": 0} if control else {})
        other.settings = self.settings.model_copy(update=changes)
        if control:
            other.weigh, other.weights = unweighted, unweighted(self.data.conditions)
        return other

    def without_guide(self) -> Tuned:
        return Tuned(self.model, self.weights.numpy())

    def make_exceptions(self) -> Draws:
        draws = self.base.schedule(self.settings.steps, self.config.network).draws
        return weighted_draws(self.data, self.factors, self.weights, draws)

    def candidates(self, guidance: Guidance) -> list[tuple[Model, np.ndarray]]:
        """The guide at each strength worth trying, with its validation scores."""
        deltas = DELTAS if self.settings.tunes_delta else (guidance.config.delta,)
        return self.split.validation.guided(self.model, guidance, deltas, calibrate=self.split.settings.weights is None)

    def calibrate_and_check(self, guidance: Guidance, draws: Draws) -> Tuned:
        candidates, validation = self.candidates(guidance), self.split.validation
        model, verdict = candidates[0][0], f"A guide was trained by the {self.settings.recipe} recipe."
        if self.settings.rules.balances:
            conditions = self.model.base.encode(self.split.cutter.cut(validation.places))[1]
            model, verdict = validation.choose(self.model, candidates, self.weigh(conditions).double().numpy())
        return Tuned(model, self.weights.numpy(), verdict)
