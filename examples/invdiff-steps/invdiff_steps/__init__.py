"""A flow-matching forecaster: a small network for each step of the horizon, which also sees the path's mean."""

import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from torch import Tensor, nn

from invdiff.denoiser import Denoiser


class StepFlow(Denoiser):
    def __init__(self, shape: torch.Size, feature_count: int) -> None:
        super().__init__()
        self.read = nn.Sequential(nn.Dropout(0.2), nn.Linear(feature_count, 32))
        self.body = nn.Sequential(nn.Linear(35, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU(), nn.Linear(64, 1))

    def add_noise(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        return clean.lerp(noise, level[:, None])

    def target(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        return noise - clean

    def predict(self, noisy: Tensor, level: Tensor, conditions: Tensor) -> Tensor:
        """`noisy` is [B, horizon], and `conditions` are [B, horizon, feature_count]."""
        state = torch.broadcast_tensors(noisy, noisy.mean(1, keepdim=True), 4 * level[:, None] - 2)
        return self.body(torch.cat([torch.stack(state, dim=2), self.read(conditions)], dim=2))[:, :, 0]

    def scheduler(self) -> FlowMatchEulerDiscreteScheduler:
        scheduler = FlowMatchEulerDiscreteScheduler()
        scheduler.set_timesteps(12)
        return scheduler
