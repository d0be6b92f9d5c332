"""TIW's time-dependent discriminator, for images, latents or vectors whose conditions are numbers."""

import torch
from torch import nn
from torch.nn import functional as F

from invdiff.engine.hardware import mixed_precision

WIDTH = 64
GRID = 4


class Discriminator(nn.Module):
    """Maps x_t, levels [B] and conditions [B], each one of the sorted `known`, to scores [B]."""

    def __init__(self, channels, known):
        super().__init__()
        self.register_buffer("known", known)
        self.prompts = nn.Embedding(len(known), WIDTH)
        self.levels = nn.Sequential(nn.Linear(1, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
        self.stages = nn.ModuleList(nn.Conv2d(before, WIDTH, 3, 2, 1) for before in (channels, WIDTH))
        self.modulations = nn.ModuleList(nn.Linear(WIDTH, 2 * WIDTH) for _ in range(3))
        self.gather = nn.Linear(WIDTH * GRID**2, WIDTH)
        self.head = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, 1))

    def forward(self, noisy, level, conditions):
        embedding = self.prompts(torch.searchsorted(self.known, conditions)) + self.levels(4 * level[:, None] - 2)

        def modulated(hidden, index):
            scale, shift = self.modulations[index](embedding)[:, :, None, None].chunk(2, dim=1)
            return F.silu(torch.addcmul(shift, hidden, 1 + scale))

        hidden = noisy if noisy.ndim == 4 else noisy[:, :, None, None]
        # On the CPU, bfloat16 gives NaN gradients for a kernel that is larger than its input.
        with mixed_precision(noisy.device, hidden.shape[-1] > GRID):
            for index, stage in enumerate(self.stages):
                hidden = modulated(stage(hidden.contiguous(memory_format=torch.channels_last)), index)
            hidden = self.gather(F.adaptive_avg_pool2d(hidden, GRID).flatten(1))
            hidden = modulated(hidden[:, :, None, None], -1).flatten(1)
        return self.head(hidden.float())[:, 0]
