"""A guide over a frozen base: ε_θ − Δ·G(x_t, Φ(y, e), t)."""

import copy
from collections.abc import Callable, Sequence
from functools import cache

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from invdiff.denoiser import Denoiser, Guide, Network
from invdiff.method.wordings import reworded
from invdiff.settings.method import Settings
from invdiff.settings.options import Validated

CONDITION_RANK = 4
LEFT_ALONE = -1
"""In the place of an environment: the prompt is outside the guide's scope for that factor."""
# For one prompt: each factor's shares, or None where it is left alone.
Shares = Sequence[Sequence[float] | None]


class GuideConfig(Validated):
    size: float | None = Field(gt=0, le=4)
    """G's width against the base's. With None, G is the base minus a trained copy of it."""
    rank: int | None = Field(default=None, ge=1)
    """With a rank, that copy is a LoRA."""
    learns_condition: bool = False
    """With a rank too: each environment has a LoRA of its own, on the layers that read the condition."""
    wordings: list[list[str]] = Field(default_factory=list)
    """[factor][environment]. With them nothing is trained: that copy is the base, given a longer prompt."""
    unasked: dict[str, list[int]] = Field(default_factory=dict)
    """For a prompt's text, each factor's environment that it draws with no words, or else `LEFT_ALONE`."""
    delta: float
    lowest_level: float = 0.0
    """G acts above this noise level."""
    emphasis: float = 1.0
    """Above 1, an environment's code is moved that many times as far from the average one as it was in training."""
    shares: list[list[list[float]]] = Field(default_factory=list)
    """[factor][prompt][environment]: how often sampling asks G for each environment. All 0 leaves it alone."""
    wanted: list[float] | None = None
    """The mix that should come out, if there is one factor and it is not to be even."""
    kept: list[int] = Field(default_factory=list)
    """Prompts that keep the mix they have in the data."""

    @classmethod
    def to_train(cls, settings: Settings) -> GuideConfig:
        if settings.learns_condition:
            return cls(size=None, rank=CONDITION_RANK, learns_condition=True, delta=settings.training_delta)
        return cls(size=settings.training_guide_size, rank=settings.lora_rank, delta=settings.training_delta)

    @property
    def network(self) -> Network:
        if self.wordings or self.learns_condition:
            return "words" if self.wordings else "condition"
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

    def reworded(self, prompt: str, environments: Sequence[int], subject: Sequence[str] = ()) -> str:
        # Words for one factor may move another, so either all are left out or none.
        if self.unasked.get(prompt) == list(environments):
            return prompt
        asked = zip(self.wordings, environments, strict=True)
        return reworded(prompt, [wordings[one] for wordings, one in asked if one != LEFT_ALONE], subject)

    def acts_on(self, environments: Tensor) -> Tensor:
        """[B]. Words can leave one factor alone, but a trained guide has only ever set them all."""
        asked = environments != LEFT_ALONE
        return asked.any(1) if self.wordings else asked.all(1)

    def codes(self, environments: Tensor) -> Tensor:
        """One-hot codes [B, code_size] under `emphasis`, from environments [B, factors]. `LEFT_ALONE` gives zeros."""
        parts = [
            (self.emphasis * F.one_hot(one.clamp(min=0), count) - (self.emphasis - 1) / count)
            * (one != LEFT_ALONE)[:, None]
            for one, count in zip(environments.T, self.environment_counts, strict=False)
        ]
        return torch.cat([environments[:, :0], *parts], dim=1).float()

    def combine(self, level: Tensor, from_base: Callable[[], Tensor], from_guide: Callable[[], Tensor]) -> Tensor:
        """ε_θ − Δ·G. It asks only for the outputs that it needs.

        `level` must broadcast against them. A row with a level of 0 gets the base's output.
        """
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
        if self.wordings:
            return base.build_words(self.reworded, self.environment_counts)
        if self.rank and self.learns_condition:
            return base.build_condition(self.rank, code_size)
        if self.rank:
            return base.build_lora(self.rank, code_size)
        return base.build_copy(code_size) if self.size is None else base.build_guide(self.size, code_size)


class Guidance:
    def __init__(self, base: Denoiser, config: GuideConfig) -> None:
        self.base = base
        self.config = config
        self.guide = config.build(base).to(base.device).eval()

    def adjusted(self, **changes: object) -> Guidance:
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

        acts = self.config.acts_on(environments)
        # Words leave a prompt alone by adding none, so a mixed batch needs no second pass.
        acting = level * (acts.any() if self.config.wordings else acts)
        return self.config.combine(acting.view(-1, *[1] * (noisy.ndim - 1)), from_base, from_guide)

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
                drawn[prompts == prompt, index] = torch.bucketize(places, bounds) if any(factor[prompt]) else LEFT_ALONE
        return drawn
