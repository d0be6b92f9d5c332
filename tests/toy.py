"""A vector backbone with a closed form: the exact ε-predictor of a Gaussian mixture.

A sample is (content, style). The prompt fixes the content at ±2. The style is ±2 as well, and follows the
prompt with probability `aligned`. The debiased answer is the same mixture with `aligned` = 0.5.
"""

import copy

import torch
from diffusers import DDIMScheduler
from torch import nn

from invdiff.data import Dataset
from invdiff.denoiser import Denoiser, Guide
from invdiff.engine.hardware import seeded

SPREAD = 0.3
CENTRES = torch.tensor([[-2.0, -2.0], [-2.0, 2.0], [2.0, -2.0], [2.0, 2.0]])
EMPTY = 2


def mixture_data(aligned, count=2000, seed=0):
    with seeded(seed):
        prompts = torch.arange(count) % 2
        styles = prompts ^ (torch.rand(count) > aligned)
        samples = CENTRES[2 * prompts + styles] + SPREAD * torch.randn(count, 2)
    return Dataset(samples, prompts, prompts), styles


class Encoder(nn.Module):
    def __init__(self, code_size):
        super().__init__()
        self.mix = nn.Linear(3 + code_size, 8)

    def forward(self, conditions, codes):
        given = torch.cat([torch.eye(3)[conditions], codes], dim=1)
        return torch.cat([given[:, :3], self.mix(given)], dim=1)


class Body(nn.Module):
    """An MLP that starts at zero, on top of `start` if there is one."""

    def __init__(self, width, start=None):
        super().__init__()
        self.start = start
        hidden = [module for _ in range(2) for module in (nn.Linear(width, width), nn.SiLU())]
        self.layers = nn.Sequential(nn.Linear(14, width), nn.SiLU(), *hidden, nn.Linear(width, 2, bias=False))
        nn.init.zeros_(self.layers[-1].weight)

    def forward(self, noisy, level, embedding):
        output = self.layers(torch.cat([noisy, 4 * level[:, None], embedding], dim=1))
        return output if self.start is None else output + self.start.predict(noisy, level, embedding[:, :3].argmax(1))


class Mixture(Denoiser):
    learning_rate = 1e-2

    def __init__(self, aligned):
        super().__init__()
        rare = 1 - aligned
        self.shares = torch.tensor([[aligned, rare, 0, 0], [0, 0, rare, aligned], [aligned, rare, rare, aligned]])
        self.kept = self.scheduler().alphas_cumprod

    def scheduler(self):
        scheduler = DDIMScheduler(beta_end=0.012, clip_sample=False, timestep_spacing="trailing")
        scheduler.set_timesteps(25)
        return scheduler

    def step_options(self):
        return {"eta": 1.0}

    def scales(self, level):
        kept = self.kept[(level * 1000 - 1).round().long().clamp(min=0), None]
        return kept.sqrt(), (1 - kept).sqrt()

    def add_noise(self, clean, noise, level):
        alpha, sigma = self.scales(level)
        return alpha * clean + sigma * noise

    def target(self, clean, noise, level):
        return noise

    def predict(self, noisy, level, conditions):
        alpha, sigma = self.scales(level)
        variance = (alpha * SPREAD) ** 2 + sigma**2
        offsets = noisy[:, None] - alpha[:, None] * CENTRES
        posterior = (self.shares[conditions].log() - offsets.square().sum(2) / (2 * variance)).softmax(1)
        return sigma * (posterior[:, :, None] * offsets).sum(1) / variance

    def null_conditions(self, conditions):
        return torch.full_like(conditions, EMPTY)

    def build_guide(self, size, code_size):
        return Guide(Encoder(code_size), Body(int(128 * size)))

    def build_copy(self, code_size):
        return Guide(Encoder(code_size), Body(64, copy.deepcopy(self)))
