"""A guide over a frozen base: ε_θ − Δ·G(x_t, Φ(y, e), t)."""

import copy
from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from invdiff.denoiser import Denoiser
from invdiff.settings import Validated


class GuideConfig(Validated):
    size: float | None = Field(gt=0, le=4)
    """G's width against the base's. With None, G is the base minus a trained copy of it."""
    delta: float
    lowest_level: float = 0.0
    """G acts above this noise level."""
    shares: list[list[list[float]]] = Field(default_factory=list)
    """[factor][prompt][environment]: how often sampling asks G for each environment."""

    @property
    def environment_counts(self) -> list[int]:
        return [len(factor[0]) for factor in self.shares]


def even_shares(prompt_count: int, environment_counts: list[int]) -> list[list[list[float]]]:
    return [[[1 / count] * count for _ in range(prompt_count)] for count in environment_counts]


class Guidance:
    def __init__(self, base: Denoiser, config: GuideConfig) -> None:
        self.base = base
        self.config = config
        code_size = sum(config.environment_counts)
        guide = base.build_copy(code_size) if config.size is None else base.build_guide(config.size, code_size)
        self.guide = guide.to(base.device).eval()

    def at_strength(self, delta: float) -> "Guidance":
        """The same guide under another Δ."""
        other = copy.copy(self)
        other.config = self.config.model_copy(update={"delta": delta})
        return other

    def predict(self, noisy: Tensor, level: Tensor, conditions: Tensor, environments: Tensor) -> Tensor:
        """The guided prediction, for environments [B, factors]."""
        parts = [F.one_hot(environments[:, index], count) for index, count in enumerate(self.config.environment_counts)]
        codes = torch.cat([noisy.new_zeros(len(noisy), 0), *parts], dim=1)
        return self.combine(
            level.view(-1, *[1] * (noisy.ndim - 1)),
            lambda: self.base.predict(noisy, level, conditions),
            lambda: self.guide(noisy, level, conditions, codes),
        )

    def combine(self, level: Tensor, from_base: Callable[[], Tensor], from_guide: Callable[[], Tensor]) -> Tensor:
        """ε_θ − Δ·G. It asks only for the outputs that it needs. `level` must broadcast against them."""
        strength = self.config.delta * (level > self.config.lowest_level)
        if not strength.any():
            return from_base()
        output = from_guide()
        if self.config.size is None and (strength == 1).all():
            return output  # The base cancels out, which halves the cost.
        with torch.no_grad():
            prediction = from_base()
        return prediction - strength * (prediction - output if self.config.size is None else output)

    def draw_environments(self, prompts: Tensor, seed: int) -> Tensor:
        """Environments [N, factors], in random order, whose counts for each prompt match its shares."""
        # A generator of its own leaves the sampler's noise the same with and without a guide.
        generator = torch.Generator().manual_seed(seed)
        drawn = torch.zeros(len(prompts), len(self.config.shares), dtype=torch.long)
        for index, factor in enumerate(self.config.shares):
            for prompt in prompts.unique():
                count = int((prompts == prompt).sum())
                places = (torch.randperm(count, generator=generator) + torch.rand(1, generator=generator)) / count
                bounds = torch.tensor(factor[prompt]).cumsum(0)[:-1]
                drawn[prompts == prompt, index] = torch.bucketize(places, bounds)
        return drawn
