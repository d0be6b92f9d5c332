"""A guide over a frozen base: ε_θ − Δ·G(x_t, Φ(y, e), t)."""

import copy
from collections.abc import Callable, Sequence
from functools import cache

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from invdiff.denoiser import Denoiser, Guide, Network
from invdiff.settings.options import Validated


class GuideConfig(Validated):
    size: float | None = Field(gt=0, le=4)
    """G's width against the base's. With None, G is the base minus a trained copy of it."""
    rank: int | None = Field(default=None, ge=1)
    """With a rank, that copy is a LoRA."""
    delta: float
    lowest_level: float = 0.0
    """G acts above this noise level."""
    emphasis: float = 1.0
    """Above 1, an environment's code is moved that many times as far from the average one as it was in training."""
    shares: list[list[list[float]]] = Field(default_factory=list)
    """[factor][prompt][environment]: how often sampling asks G for each environment."""
    wanted: list[float] | None = None
    """The mix that should come out, if there is one factor and it is not to be even."""
    kept: list[int] = Field(default_factory=list)
    """Prompts that keep the mix they have in the data."""

    @property
    def network(self) -> Network:
        return "lora" if self.rank else "copy" if self.size is None else "guide"

    @property
    def environment_counts(self) -> list[int]:
        return [len(factor[0]) for factor in self.shares]

    def target(self, count: int) -> list[float]:
        return self.wanted or [1 / count] * count

    def shares_of(self, prompts: Sequence[int | None]) -> list[list[list[float]]]:
        """`shares` for other prompts, where None is one that the guide was not calibrated on."""
        return [
            [self.target(len(factor[0])) if prompt is None else factor[prompt] for prompt in prompts]
            for factor in self.shares
        ]

    def codes(self, environments: Tensor) -> Tensor:
        """One-hot codes [B, code_size] under `emphasis`, from environments [B, factors]."""
        parts = [
            self.emphasis * F.one_hot(environments[:, index], count) - (self.emphasis - 1) / count
            for index, count in enumerate(self.environment_counts)
        ]
        return torch.cat([environments[:, :0], *parts], dim=1).float()

    def combine(self, level: Tensor, from_base: Callable[[], Tensor], from_guide: Callable[[], Tensor]) -> Tensor:
        """ε_θ − Δ·G. It asks only for the outputs that it needs. `level` must broadcast against them."""
        strength = self.delta * (level > self.lowest_level)
        if not strength.any():
            return from_base()
        output = from_guide()
        if self.size is None and (strength == 1).all():
            return output  # The base cancels out, which halves the cost.
        with torch.no_grad():
            prediction = from_base()
        return prediction - strength * (prediction - output if self.size is None else output)

    def build(self, base: Denoiser) -> Guide:
        code_size = sum(self.environment_counts)
        if self.rank:
            return base.build_lora(self.rank, code_size)
        return base.build_copy(code_size) if self.size is None else base.build_guide(self.size, code_size)


class Guidance:
    def __init__(self, base: Denoiser, config: GuideConfig) -> None:
        self.base = base
        self.config = config
        self.guide = config.build(base).to(base.device).eval()

    def adjusted(self, **changes: object) -> "Guidance":
        """The same guide under other settings."""
        other = copy.copy(self)
        other.config = self.config.model_copy(update=changes)
        return other

    def predict(self, noisy: Tensor, level: Tensor, conditions: Tensor, environments: Tensor) -> Tensor:
        """The guided prediction, for environments [B, factors]."""

        @cache
        @torch.no_grad()
        def from_base() -> Tensor:
            return self.base.predict(noisy, level, conditions)

        def from_guide() -> Tensor:
            seen = torch.cat([noisy, from_base()], dim=1) if self.guide.reads_base else noisy
            return self.guide(seen, level, conditions, self.config.codes(environments))

        return self.config.combine(level.view(-1, *[1] * (noisy.ndim - 1)), from_base, from_guide)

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
