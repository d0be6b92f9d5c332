"""The noise process of the backbones that invdiff trains itself: a cosine schedule, with v as the target."""

import math
from typing import Any

import torch
from torch import Tensor

from invdiff.denoiser import Denoiser

TIMESTEPS = 1000
_KEPT = torch.linspace(0, math.pi / 2, TIMESTEPS + 1, dtype=torch.double).cos() ** 2
SCHEDULER_OPTIONS: dict[str, Any] = {
    "num_train_timesteps": TIMESTEPS,
    "trained_betas": (1 - _KEPT[1:] / _KEPT[:-1]).clamp(max=0.999).tolist(),
    "prediction_type": "v_prediction",
}


def signal_and_noise(level: Tensor, samples: Tensor) -> tuple[Tensor, Tensor]:
    """α and σ, shaped to scale `samples`."""
    angle = level.view(-1, *[1] * (samples.ndim - 1)) * math.pi / 2
    return angle.cos(), angle.sin()


class CosineDenoiser(Denoiser):
    def add_noise(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        alpha, sigma = signal_and_noise(level, clean)
        return alpha * clean + sigma * noise

    def target(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        alpha, sigma = signal_and_noise(level, clean)
        return alpha * noise - sigma * clean
