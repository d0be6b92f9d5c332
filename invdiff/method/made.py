"""Exceptions that the base drew when it was asked for them in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from invdiff.data import Dataset, combine
from invdiff.data.shares import even_weights
from invdiff.method.rebalancing import Draws
from invdiff.method.sampling import Sampler
from invdiff.method.trials import Trial

MOST_REWEIGHTING = 3.0


@dataclass(frozen=True)
class Made:
    """Samples that show both their prompt [N] and the environments [N, factors] that were asked for."""

    samples: Tensor
    prompts: Tensor
    labels: Tensor
    others: Mapping[str, Tensor] = field(default_factory=dict)
    """As in `Seen`."""

    @classmethod
    def of(cls, trials: Sequence[Trial]) -> Made:
        good = torch.cat([one.obeyed.all(1) & one.seen.faithful for one in trials])
        parts = zip(*((one.samples, one.prompts, one.seen.environments) for one in trials), strict=True)
        samples, prompts, labels = (torch.cat(part)[good] for part in parts)
        others = {name: torch.cat([one.seen.others[name] for one in trials])[good] for name in trials[0].seen.others}
        return cls(samples, prompts, labels, others)

    def beside(self, sampler: Sampler, data: Dataset, labels: Tensor) -> Draws:
        """Even draws from `data` and then these, which go under the plain prompt."""
        if not len(self.prompts):
            return Draws(data, labels, even_weights(data.prompts, labels))
        own = (self.samples, sampler.conditions_of(self.prompts), self.prompts)
        joined = Dataset(*map(torch.cat, zip((data.samples, data.conditions, data.prompts), own, strict=True)))
        if data.percepts is not None:
            joined = replace(joined, percepts=torch.cat([data.percepts, sampler.base.perceive(self.samples)]))
        labels = torch.cat([labels, self.labels])
        return Draws(joined, labels, even_weights(joined.prompts, labels))

    def weights_against_drag(self, before: Trial) -> Tensor:
        """Factors [N], 1 on average in each cell, that bring the other attributes back to their shares `before`."""
        weights = torch.ones(len(self.prompts))
        if not len(weights):
            return weights
        for name, has in self.others.items():
            wanted, share = before.seen.others[name].float().mean(), weights @ has.float() / weights.sum()
            if 0 < share < 1:
                weights *= torch.where(has, wanted / share, (1 - wanted) / (1 - share))
                weights.clamp_(1 / MOST_REWEIGHTING, MOST_REWEIGHTING)
        cells = combine(torch.column_stack([self.prompts, self.labels]))
        return weights * (cells.bincount() / cells.bincount(weights))[cells]
