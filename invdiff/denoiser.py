"""The one interface between the method and a diffusion model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from invdiff.hardware import mixed_precision

# (samples [B, ...], their environments [B], wanted environments [B]) -> samples [B, ...]
Translator = Callable[[Tensor, Tensor, Tensor], Tensor]


class Guide(nn.Module):
    """A trainable network body(x_t, t, Φ(y, e)), whose output has the shape of a prediction.

    `encoder` is Φ. It takes conditions [B, ...] and environment codes [B, code_size].
    """

    def __init__(self, encoder: nn.Module, body: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.body = body

    def forward(self, noisy: Tensor, level: Tensor, conditions: Tensor, codes: Tensor) -> Tensor:
        with mixed_precision(noisy.device):
            return self.body(noisy, level, self.encoder(conditions, codes)).float()


class Denoiser(nn.Module, ABC):
    """A conditional diffusion model, with its noise process and its target.

    Noise levels are tensors [B] in (0, 1], where 1 is the most noise. What a condition holds, and whether
    the target is ε, v or a flow, is the backbone's own business.
    """

    learning_rate: float = 5e-3
    """The peak rate at which this backbone is trained."""
    guide_pace: float = 1.0
    """Its guides' rate, as a share of that."""

    @abstractmethod
    def add_noise(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        """x_t."""

    @abstractmethod
    def target(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        """What `predict` should return for x_t."""

    @abstractmethod
    def predict(self, noisy: Tensor, level: Tensor, conditions: Tensor) -> Tensor:
        """The model's estimate of `target`."""

    @abstractmethod
    def scheduler(self) -> Any:
        """A new diffusers scheduler, its timesteps set. Timestep n of N stands for the level (n + 1) / N."""

    @abstractmethod
    def build_guide(self, size: float, code_size: int) -> Guide:
        """A guide of `size` times the model's width, whose output starts at zero."""

    @abstractmethod
    def build_copy(self, code_size: int) -> Guide:
        """A guide that shares no weights with the model, and whose output starts equal to `predict`'s."""

    def loss(self, prediction: Tensor, target: Tensor, conditions: Tensor) -> Tensor:
        """Each sample's loss [B]. A backbone whose samples have gaps leaves them out here."""
        return (prediction - target).square().flatten(1).mean(1)

    def null_conditions(self, conditions: Tensor) -> Tensor | None:
        """The empty condition for each row, if the model supports classifier-free guidance."""
        return None

    def step_options(self) -> dict[str, Any]:
        """Keyword arguments for the scheduler's `step`."""
        return {}

    def summarise(self, clean: Tensor) -> dict[str, Tensor]:
        """Named descriptions [B, D] of samples on the CPU, each a view in which `auto` looks for environments.

        The best ones see one aspect of style and little of the content.
        """
        return {"values": clean.flatten(1)}

    def summarise_conditions(self, conditions: Tensor) -> Tensor:
        """A description [B, D] of continuous conditions. It must give away nothing about the samples."""
        return conditions.flatten(1)

    def build_features(self, shape: torch.Size, width: int) -> nn.Module:
        """An untrained classifier trunk, from samples [B, *shape] to features [B, width]."""
        return nn.Sequential(
            nn.Flatten(), nn.Linear(shape.numel(), width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )

    def fit_translator(self, clean: Tensor, environments: Tensor) -> Translator | None:
        """A cheap way to move samples between environments. It is used only if it passes a test."""
        return None

    @property
    def device(self) -> torch.device:
        return next(self.parameters(), torch.empty(0)).device
