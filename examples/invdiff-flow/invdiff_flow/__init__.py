import copy

import torch
from diffusers import FlowMatchEulerDiscreteScheduler
from torch import nn

from invdiff.denoiser import Denoiser, Guide, PromptEncoder


class Velocity(nn.Sequential):
    def __init__(self, columns, width):
        hidden = [layer for _ in range(2) for layer in (nn.Linear(width, width), nn.SiLU())]
        super().__init__(nn.Linear(columns + 33, width), nn.SiLU(), *hidden, nn.Linear(width, columns, bias=False))
        nn.init.zeros_(self[-1].weight)

    def forward(self, noisy, level, embedding):
        return super().forward(torch.cat([noisy, 4 * level[:, None] - 2, embedding], dim=1))


class Flow(Denoiser):
    def __init__(self, shape, prompt_count):
        super().__init__()
        self.columns = shape[0]
        self.prompts = nn.Embedding(prompt_count, 32)
        self.body = Velocity(self.columns, 96)

    def add_noise(self, clean, noise, level):
        return clean.lerp(noise, level[:, None])

    def target(self, clean, noise, level):
        return noise - clean

    def predict(self, noisy, level, conditions):
        return self.body(noisy, level, self.prompts(conditions))

    def scheduler(self):
        scheduler = FlowMatchEulerDiscreteScheduler()
        scheduler.set_timesteps(40)
        return scheduler

    def build_guide(self, size, code_size):
        return Guide(PromptEncoder(self.prompts, code_size), Velocity(self.columns, round(96 * size)))

    def build_copy(self, code_size):
        return Guide(PromptEncoder(self.prompts, code_size), copy.deepcopy(self.body))
