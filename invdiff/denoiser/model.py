"""A diffusion model: its noise process, its prediction and its scheduler."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from invdiff.denoiser.guides import Guided
from invdiff.denoiser.perception import Perception
from invdiff.engine.batches import INFERENCE_BATCH
from invdiff.engine.trainer import Schedule

Network = Literal["base", "copy", "guide", "lora", "condition", "words"]


@dataclass(frozen=True)
class Budget:
    """How much the method asks of a model. The defaults suit one that takes milliseconds a sample."""

    batch_size: int = 64
    sampling_batch: int = INFERENCE_BATCH
    trial_samples: int = 1000
    """Generated for each look that calibration takes."""
    evaluation_looks: int = 2
    least_for_a_prompt: int = 20
    shown_samples: int = 120
    """In each panel of the report's picture."""
    most_trial_prompts: int = 200
    band_rows: int = 512
    """Held-out draws in each band of noise."""
    profile_levels: tuple[float, ...] = (0.95, 0.7)
    """The noise levels at which the grouper reads loss profiles."""


class Denoiser(Guided, Perception, ABC):
    """A conditional diffusion model, with its noise process and its target.

    Noise levels are tensors [B] in (0, 1], where 1 is the most noise. What a condition holds, and whether
    the target is ε, v or a flow, is the backbone's own business. The four abstract methods are all that a new one
    needs; `Guided` and `Perception` hold defaults that it may replace.
    """

    learning_rate: float = 5e-3
    """The peak rate at which this backbone is trained."""
    guide_pace: float = 1.0
    """Its guides' rate, as a share of that."""
    budget: Budget = Budget()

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
        """A new diffusers scheduler, its timesteps set. Timestep n of N is the level (n + 1) / N, or a flow's n / N."""

    def schedule(self, steps: int, network: Network) -> Schedule:
        pace = 1.0 if network == "base" else self.guide_pace
        return Schedule(steps, self.learning_rate * pace, self.budget.batch_size)

    def loss(self, prediction: Tensor, target: Tensor, conditions: Tensor) -> Tensor:
        """Each sample's loss [B]. A backbone whose samples have gaps leaves them out here."""
        return (prediction - target).square().flatten(1).mean(1)

    def null_conditions(self, conditions: Tensor) -> Tensor | None:
        """The empty condition for each row, if the model supports classifier-free guidance."""
        return None

    def step_options(self) -> dict[str, Any]:
        """Keyword arguments for the scheduler's `step`."""
        return {}

    def for_scheduler(self, prediction: Tensor, level: Tensor) -> Tensor:
        """A prediction as the scheduler takes it."""
        return prediction

    @property
    def device(self) -> torch.device:
        return next(self.parameters(), torch.empty(0)).device
