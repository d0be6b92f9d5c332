"""A pretrained model's noise process, read from its scheduler's settings."""

from typing import Any

import torch
from diffusers import DDIMScheduler
from torch import Tensor

from invdiff.errors import InvdiffError

# Near pure noise, dividing by α would magnify the base's rounding errors and little else.
LEAST_GAIN = 0.1


class Noise:
    """With `balanced`, ε is measured in units of α, which is how much it says about the picture.

    An environment is decided at high noise, where it moves ε by only a few hundredths. In these units it moves the
    target, and weighs in the loss, as much as it does for a v-model.
    """

    def __init__(self, config: Any, balanced: bool) -> None:
        if "beta_schedule" not in config or "sigma_data" in config or config.get("timestep_type") == "continuous":
            kind = config.get("_class_name", "scheduler")
            raise InvdiffError(f"The model's {kind} has an EDM or flow noise process, and invdiff takes only DDPM's.")
        scheduler = DDIMScheduler.from_config(config)
        if scheduler.config.prediction_type not in ("epsilon", "v_prediction"):
            raise InvdiffError(f"The model predicts '{scheduler.config.prediction_type}', and invdiff takes ε or v.")
        self.predicts_noise = scheduler.config.prediction_type == "epsilon"
        self.balanced = balanced
        self.kept = scheduler.alphas_cumprod

    def timesteps(self, level: Tensor) -> Tensor:
        return (level * len(self.kept) - 1).round().clamp(0, len(self.kept) - 1).long()

    def level(self, timesteps: Tensor) -> Tensor:
        return (timesteps.float() + 1) / len(self.kept)

    def scales(self, level: Tensor) -> tuple[Tensor, Tensor]:
        """α and σ, [B, 1, 1, 1]."""
        kept = self.kept.to(level.device)[self.timesteps(level)].view(-1, 1, 1, 1)
        return kept.sqrt(), (1 - kept).sqrt()

    def gain(self, level: Tensor) -> Tensor:
        """The UNet's output for each unit of a prediction."""
        alpha, _ = self.scales(level)
        return alpha.clamp(min=LEAST_GAIN) if self.predicts_noise and self.balanced else torch.ones_like(alpha)

    def target(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        alpha, sigma = self.scales(level)
        return noise / self.gain(level) if self.predicts_noise else alpha * noise - sigma * clean

    def velocity(self, noisy: Tensor, prediction: Tensor, level: Tensor) -> Tensor:
        """A prediction as v, which shows the picture that it implies."""
        return prediction - self.scales(level)[1] * noisy / self.gain(level) if self.predicts_noise else prediction
