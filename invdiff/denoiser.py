"""The one interface between the method and a diffusion model."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from invdiff.batches import INFERENCE_BATCH
from invdiff.hardware import mixed_precision
from invdiff.trainer import Schedule

# (samples [B, ...], their environments [B], wanted environments [B]) -> samples [B, ...]
Translator = Callable[[Tensor, Tensor, Tensor], Tensor]
Network = Literal["base", "copy", "guide", "lora"]


@dataclass(frozen=True)
class Budget:
    """How much the method asks of a model. The defaults suit one that takes milliseconds a sample."""

    batch_size: int = 64
    sampling_batch: int = INFERENCE_BATCH
    trial_samples: int = 1000
    """Generated for each look that calibration takes. Evaluation takes twice as many."""
    most_trial_prompts: int = 200
    band_rows: int = 512
    """Held-out draws in each band of noise."""
    profile_levels: tuple[float, ...] = (0.95, 0.7)
    """The noise levels at which the grouper reads loss profiles."""


class PromptEncoder(nn.Module):
    """Φ for a model that embeds prompt numbers. It starts as a copy of that embedding.

    Prompt and environment are added, so that a pair with no examples still has an embedding.
    """

    def __init__(self, prompts: nn.Embedding, code_size: int) -> None:
        super().__init__()
        self.prompts = copy.deepcopy(prompts)
        self.environments = nn.Parameter(torch.zeros(code_size, prompts.embedding_dim))

    def forward(self, conditions: Tensor, codes: Tensor) -> Tensor:
        # The factor lets these weights, which start at zero, reach the size of the prompts' in few steps.
        return self.prompts(conditions) + 4 * codes @ self.environments


class Guide(nn.Module):
    """A trainable network body(x_t, t, Φ(y, e)), whose output has the shape of a prediction.

    `encoder` is Φ. It takes conditions [B, ...] and environment codes [B, code_size].
    """

    reads_base = False
    """Whether the base's prediction is joined to x_t, along dimension 1."""

    def __init__(self, encoder: nn.Module, body: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.body = body

    def forward(self, noisy: Tensor, level: Tensor, conditions: Tensor, codes: Tensor) -> Tensor:
        with mixed_precision(noisy.device):
            return self.body(noisy, level, self.encoder(conditions, codes)).float()

    def unfreeze(self) -> None:
        self.requires_grad_(True)

    def own_state(self) -> dict[str, Tensor]:
        """The weights that are not the base's."""
        return self.state_dict()


class Denoiser(nn.Module, ABC):
    """A conditional diffusion model, with its noise process and its target.

    Noise levels are tensors [B] in (0, 1], where 1 is the most noise. What a condition holds, and whether
    the target is ε, v or a flow, is the backbone's own business.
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

    @abstractmethod
    def build_guide(self, size: float, code_size: int) -> Guide:
        """A guide of `size` times the model's width, whose output starts at zero."""

    @abstractmethod
    def build_copy(self, code_size: int) -> Guide:
        """A guide that shares no weights with the model, and whose output starts equal to `predict`'s."""

    def build_lora(self, rank: int, code_size: int) -> Guide:
        """As `build_copy`, but only low-rank changes to the model's weights are trained."""
        raise NotImplementedError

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

    def perceive(self, clean: Tensor) -> Tensor:
        """What `summarise` and the classifiers are shown of samples on the CPU."""
        return clean

    def summarise(self, clean: Tensor) -> dict[str, Tensor]:
        """Named descriptions [B, D] of perceived samples, each a view in which `auto` looks for environments.

        The best ones see one aspect of style and little of the content. One that shows content too, as a
        pretrained network's features do, should be named `embedding`.
        """
        return {"values": clean.flatten(1)}

    def summarise_conditions(self, conditions: Tensor) -> Tensor:
        """A description [B, D] of continuous conditions. It must give away nothing about the samples."""
        return conditions.flatten(1)

    def build_features(self, shape: torch.Size, width: int) -> nn.Module:
        """An untrained classifier trunk, from perceived samples [B, *shape] to features [B, width]."""
        return nn.Sequential(
            nn.Flatten(), nn.Linear(shape.numel(), width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )

    def fit_translator(self, clean: Tensor, environments: Tensor) -> Translator | None:
        """A cheap way to move samples between environments. It is used only if it passes a test."""
        return None

    @property
    def device(self) -> torch.device:
        return next(self.parameters(), torch.empty(0)).device
