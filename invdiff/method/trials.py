"""Generating at the user's guidance scale, and seeing what came out."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from invdiff.data.shares import bias_scores
from invdiff.method.guidance import GuideConfig
from invdiff.method.sampling import Sampler


@dataclass(frozen=True)
class Seen:
    """Each sample's environments [N, factors], and whether it shows what its prompt asks for [N]."""

    environments: Tensor
    faithful: Tensor
    others: Mapping[str, Tensor] = field(default_factory=dict)
    """Whether it has each value of the attributes that a guide should not move: [N], under the value's name."""


class Observer(ABC):
    @property
    def trust(self) -> float:
        """How much of a prompt's seeming disobedience to take as real.

        A pretrained embedding mostly describes content, so its misreadings follow the prompt just as disobedience does.
        Nothing tells the two apart, and a half halves the worst case of either.
        """
        return 0.5

    @abstractmethod
    def see(self, samples: Tensor, prompts: Tensor) -> Seen: ...

    def least_fidelity(self, before: float) -> float:
        """What it may see of an even mix that is as faithful as the base's, of which it saw `before`."""
        return before


@dataclass(frozen=True)
class Batch:
    """Samples, with the prompt numbers and the seed that give the same noise again."""

    samples: Tensor
    prompts: Tensor
    seed: int


@dataclass(frozen=True)
class Trial:
    """The prompts [N] and environments [N, factors] that were asked for, and what was seen of the samples."""

    prompts: Tensor
    asked: Tensor | None
    seen: Seen
    samples: Tensor
    config: GuideConfig

    @classmethod
    def of(cls, batch: Batch, observer: Observer, config: GuideConfig, asked: Tensor | None = None) -> Trial:
        rows = ~torch.isin(batch.prompts, torch.tensor(config.kept, dtype=torch.long))
        prompts, samples = batch.prompts[rows], batch.samples[rows]
        return cls(prompts, None if asked is None else asked[rows], observer.see(samples, prompts), samples, config)

    @classmethod
    def run(
        cls, sampler: Sampler, observer: Observer, config: GuideConfig, seed: int, prompts: Tensor | None = None
    ) -> Trial:
        if prompts is None:
            prompts = sampler.trial_prompts(sampler.base.budget.trial_samples, config.kept)
        asked = sampler.guidance.draw_environments(prompts, seed) if sampler.guidance else None
        return cls.of(Batch(sampler.sample(prompts, seed), prompts, seed), observer, config, asked)

    @property
    def fidelity(self) -> float:
        return float(self.seen.faithful.float().mean())

    @property
    def obeyed(self) -> Tensor:
        assert self.asked is not None
        return self.asked == self.seen.environments

    @property
    def obedience(self) -> float:
        return float(self.obeyed.float().mean())

    @property
    def least_obedience(self) -> float:
        """That of the worst prompt."""
        return min(float(self.obeyed[self.prompts == one].float().mean()) for one in self.prompts.unique())

    @property
    def imbalance(self) -> float:
        factors = zip(self.seen.environments.T, self.config.environment_counts, strict=True)
        scores = [bias_scores(self.prompts, seen, count, self.config.wanted) for seen, count in factors]
        return float(torch.stack(scores).mean())
