"""What every forecasting backbone is: a denoiser over windows of a series, which can also roll a forecast out."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from invdiff.denoiser import Denoiser, Guide
from invdiff.method.guidance import Guidance
from invdiff.method.sampling import denoise

LOSS_KNEE = 0.1
# It yields the embedding [B, paths or 1, E] of each block in turn, and is sent the block that was drawn.
Rollout = Generator[Tensor, Tensor]


@dataclass(frozen=True)
class Windows:
    """Stretches of data around forecast origins, each of D series."""

    values: Tensor
    """[B, history + horizon, D] in float64, with gaps filled."""
    scored: Tensor
    """[B, horizon, D]: the values that may be learnt from."""
    known: Tensor
    """[B, context + horizon, C]: the calendar, then holidays and covariates."""
    series: Tensor
    """[B]: 1 and up for the series that were trained on, and 0 for others."""
    peers: Tensor
    """[B, peer_size or common_size]: how unusual the trained series were just before the origin."""
    origins: Tensor
    """[B]: the same number for windows that have the same origin."""
    company: Tensor | None = None
    """[origins, company_size, history + horizon]: the values of every trained series, in training."""
    blind: Tensor | None = None
    """[B] of bool: whether any of `known` is hidden."""

    def without(self, hidden: Tensor) -> Windows:
        """With the channels `hidden` [B or 1, C] of `known` at 0."""
        return replace(self, known=self.known * ~hidden[:, None], blind=hidden.any(1).expand(len(self.known)))


class Encoder(nn.Module, ABC):
    """Φ for forecasts. A sample is [blocks, size], and each block is drawn given those before it."""

    @abstractmethod
    def forward(self, conditions: Tensor, codes: Tensor | None = None) -> Tensor:
        """Embeddings [B, blocks, E], each given the true earlier blocks."""

    @abstractmethod
    def roll_out(self, conditions: Tensor, paths: int) -> Rollout:
        """The same embeddings, given drawn blocks."""


class Forecaster(Denoiser):
    """Conditions are flat, and end with the mask of the sample's scored values."""

    encoder: Encoder
    head: nn.Module
    history: int
    horizon: int
    context = 0
    """The steps before the origin for which it reads `known`."""
    joint_series = 1
    """How many series one window holds."""
    company_size = 0
    """How many series read each other's drawn steps. Windows with the same origin must then be forecast together."""
    paths_at_once = 6000
    most_evaluated = 2000
    """The windows that it can forecast in about a minute."""

    @property
    @abstractmethod
    def sample_shape(self) -> tuple[int, int]:
        """(blocks, size)."""

    @abstractmethod
    def calendar(self, clock: pd.DatetimeIndex) -> np.ndarray:
        """Features [T, C] of wall-clock times."""

    @abstractmethod
    def encode(self, windows: Windows) -> tuple[Tensor, Tensor]:
        """Samples and conditions."""

    @abstractmethod
    def decode(self, samples: Tensor, windows: Windows) -> Tensor:
        """From samples [B, paths, blocks, size] to values [B, paths, horizon, D]."""

    def predict(self, noisy: Tensor, level: Tensor, conditions: Tensor) -> Tensor:
        return self.head(noisy, level, self.encoder(conditions))

    def loss(self, prediction: Tensor, target: Tensor, conditions: Tensor) -> Tensor:
        """Squared for small errors and absolute for large ones, so that a few wild days do not set the fit."""
        errors = (prediction - target).flatten(1)
        scored = conditions[:, -errors.shape[1] :]
        return ((errors.square() + LOSS_KNEE**2).sqrt() * scored).sum(1) / scored.sum(1).clamp(min=1)

    def build_copy(self, code_size: int) -> Guide:
        return Guide(copy.deepcopy(self.encoder), copy.deepcopy(self.head))

    @torch.no_grad()
    def forecast(
        self,
        windows: Windows,
        noise: Tensor,
        guidance: Guidance | None = None,
        doubts: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """Sample paths [B, paths, horizon, D], from starting noise [blocks, B, paths, size].

        `doubts` are the chance [B] that an input has failed, and its channels [B, C]. The guide is not shown those,
        and acts by that chance.
        """
        blocks: list[Tensor] = []

        def stream(encoder: nn.Module, head: nn.Module, conditions: Tensor) -> Callable[[Tensor, Tensor], Tensor]:
            return _Stream(head, cast(Encoder, encoder).roll_out(conditions, noise.shape[2]), blocks).predict

        conditions = self.encode(windows)[1].to(self.device)
        base = stream(self.encoder, self.head, conditions)
        if guidance:
            shown = conditions if doubts is None else self.encode(windows.without(doubts[1]))[1].to(self.device)
            pair = stream(self.encoder, self.head, shown), stream(guidance.guide.encoder, guidance.guide.body, shown)

        def predict(noisy: Tensor, level: Tensor) -> Tensor:
            if guidance is None or (doubts is not None and not doubts[0].any()):
                return base(noisy, level)
            guided = guidance.config.combine(level[:, None, None], *(partial(one, noisy, level) for one in pair))
            if doubts is None or (doubts[0] == 1).all():
                return guided
            return base(noisy, level).lerp(guided, doubts[0].to(guided)[:, None, None])

        for start in noise.to(self.device):
            blocks.append(denoise(self, predict, start))
        return self.decode(torch.stack(blocks, dim=2).cpu(), windows)


class _Stream:
    """One network's predictions along a forecast. Its encoder runs once a block, and only if it is asked."""

    def __init__(self, head: nn.Module, rollout: Rollout, blocks: list[Tensor]) -> None:
        self.head, self.rollout, self.blocks = head, rollout, blocks
        self.embedding: Tensor | None = None
        self.sent = 0

    def predict(self, noisy: Tensor, level: Tensor) -> Tensor:
        if self.embedding is None:
            self.embedding = next(self.rollout)
        for block in self.blocks[self.sent :]:
            self.embedding = self.rollout.send(block)
        self.sent = len(self.blocks)
        return self.head(noisy, level, self.embedding)
