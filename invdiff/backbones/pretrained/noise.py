"""A pretrained model's noise process, read from its scheduler's settings."""

from abc import ABC, abstractmethod
from typing import Any, TypeVar

import numpy as np
import torch
from diffusers import DDIMScheduler, FlowMatchEulerDiscreteScheduler
from torch import Tensor

from invdiff.backbones.pretrained.families import Family, Flux
from invdiff.errors import InvdiffError

# Near pure noise, dividing by α would magnify the base's rounding errors and little else.
LEAST_GAIN = 0.1
Timesteps = TypeVar("Timesteps", float, Tensor)


class Noise(ABC):
    """x_t = α·x_0 + σ·ε. A level is in (0, 1], and a timestep is what the network takes for it."""

    def __init__(self, config: Any) -> None:
        self.config, self.count = config, config.num_train_timesteps

    @abstractmethod
    def timesteps(self, level: Tensor) -> Tensor: ...

    @abstractmethod
    def level(self, timestep: Timesteps) -> Timesteps: ...

    @abstractmethod
    def scales(self, level: Tensor) -> tuple[Tensor, Tensor]:
        """α and σ, [B, 1, 1, 1]."""

    @abstractmethod
    def target(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor: ...

    @abstractmethod
    def scheduler(self, family: Family, steps: int, shape: torch.Size) -> Any: ...

    def gain(self, level: Tensor) -> Tensor:
        """The network's output for each unit of a prediction."""
        return torch.ones_like(level).view(-1, 1, 1, 1)

    def velocity(self, noisy: Tensor, prediction: Tensor, level: Tensor) -> Tensor:
        """A prediction as v, which shows the picture that it implies."""
        return prediction


class Diffusion(Noise):
    """DDPM's process. With `balanced`, ε is measured in units of α, which is how much it says about the picture.

    An environment is decided at high noise, where it moves ε by only a few hundredths. In these units it moves the
    target, and weighs in the loss, as much as it does for a v-model.
    """

    def __init__(self, config: Any, balanced: bool) -> None:
        if "beta_schedule" not in config or "sigma_data" in config or config.get("timestep_type") == "continuous":
            kind = config.get("_class_name", "scheduler")
            raise InvdiffError(f"The model's {kind} has an EDM or flow noise process, and this family needs DDPM's.")
        super().__init__(config)
        scheduler = DDIMScheduler.from_config(config)
        if scheduler.config.prediction_type not in ("epsilon", "v_prediction"):
            raise InvdiffError(f"The model predicts '{scheduler.config.prediction_type}', and invdiff takes ε or v.")
        self.predicts_noise = scheduler.config.prediction_type == "epsilon"
        self.balanced = balanced
        self.kept = scheduler.alphas_cumprod

    def timesteps(self, level: Tensor) -> Tensor:
        return (level * self.count - 1).round().clamp(0, self.count - 1).long()

    def level(self, timestep: Timesteps) -> Timesteps:
        return (timestep + 1) / self.count

    def scales(self, level: Tensor) -> tuple[Tensor, Tensor]:
        self.kept = self.kept.to(level.device)
        kept = self.kept[self.timesteps(level)].view(-1, 1, 1, 1)
        return kept.sqrt(), (1 - kept).sqrt()

    def gain(self, level: Tensor) -> Tensor:
        if self.predicts_noise and self.balanced:
            return self.scales(level)[0].clamp(min=LEAST_GAIN)
        return super().gain(level)

    def target(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        alpha, sigma = self.scales(level)
        return noise / self.gain(level) if self.predicts_noise else alpha * noise - sigma * clean

    def velocity(self, noisy: Tensor, prediction: Tensor, level: Tensor) -> Tensor:
        return prediction - self.scales(level)[1] * noisy / self.gain(level) if self.predicts_noise else prediction

    def scheduler(self, family: Family, steps: int, shape: torch.Size) -> Any:
        if family.distilled:  # It has learnt only the steps of its own sampler.
            scheduler = type(family.pipeline.scheduler).from_config(self.config)
        else:
            scheduler = DDIMScheduler.from_config(self.config, clip_sample=family.vae is None)
        scheduler.set_timesteps(steps)
        return scheduler


class Flow(Noise):
    """A straight line from the picture to noise, along which the network predicts the direction."""

    def __init__(self, config: Any) -> None:
        if "beta_schedule" in config and not config.get("use_flow_sigmas"):
            raise InvdiffError(
                f"This family predicts a flow, and its {config.get('_class_name', 'scheduler')} does not."
            )
        shift = {"shift": config["flow_shift"]} if "flow_shift" in config else {}
        super().__init__(FlowMatchEulerDiscreteScheduler.from_config(config, **shift).config)

    def timesteps(self, level: Tensor) -> Tensor:
        return level * self.count

    def level(self, timestep: Timesteps) -> Timesteps:
        return timestep / self.count

    def scales(self, level: Tensor) -> tuple[Tensor, Tensor]:
        return 1 - level.view(-1, 1, 1, 1), level.view(-1, 1, 1, 1)

    def target(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        return noise - clean

    def scheduler(self, family: Family, steps: int, shape: torch.Size) -> Any:
        config, scheduler = self.config, FlowMatchEulerDiscreteScheduler.from_config(self.config)
        # Larger pictures spend more of their steps at high noise.
        slope = (config.max_shift - config.base_shift) / (config.max_image_seq_len - config.base_image_seq_len)
        shift = config.base_shift + slope * (shape[1:].numel() // family.step**2 - config.base_image_seq_len)
        sigmas = np.linspace(1, 1 / steps, steps) if isinstance(family, Flux) else None
        scheduler.set_timesteps(steps, sigmas=sigmas, mu=shift)
        return scheduler


def noise_of(family: Family, balanced: bool) -> Noise:
    config = family.pipeline.scheduler.config
    return Flow(config) if family.flow else Diffusion(config, balanced)
