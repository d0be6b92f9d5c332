"""A small UNet, shaped for speed on a CPU."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

EMBEDDING = 64
FREQUENCIES = 16
PATCH = 2
COARSEST_GRID = 4


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(1, width, affine=False)
        self.spatial = nn.Conv2d(width, width, 3, padding=1)
        self.modulation = nn.Linear(EMBEDDING, 2 * width)
        self.mix = nn.Conv2d(width, width, 1)
        nn.init.zeros_(self.mix.weight)

    def forward(self, hidden: Tensor, embedding: Tensor) -> Tensor:
        scale, shift = self.modulation(embedding)[:, :, None, None].chunk(2, dim=1)
        return hidden + self.mix(F.silu(torch.addcmul(shift, self.spatial(self.norm(hidden)), 1 + scale)))


class UNet(nn.Module):
    """Maps images [B, 3, side, side], levels [B] and embeddings [B, EMBEDDING] to images. Zero at the start."""

    def __init__(self, side: int, size: float = 1.0) -> None:
        super().__init__()
        halvings = max(1, (-(-side // (PATCH * COARSEST_GRID)) - 1).bit_length())
        widths = [max(8, 8 * round(size * max(32, 96 >> depth) / 8)) for depth in range(halvings, -1, -1)]
        self.stride = PATCH << halvings
        grid = -(-side // self.stride)

        self.level = nn.Linear(2 * FREQUENCIES, EMBEDDING)
        self.embed = nn.Sequential(nn.SiLU(), nn.Linear(EMBEDDING, EMBEDDING), nn.SiLU())
        self.enter = nn.Conv2d(3 * PATCH**2, widths[0], 1)
        self.down_blocks = nn.ModuleList(Block(width) for width in widths[:-1])
        self.downs = nn.ModuleList(nn.Conv2d(fine, coarse, 2, stride=2) for fine, coarse in pairwise(widths))
        self.position = nn.Parameter(torch.zeros(widths[-1], grid, grid))
        self.middle = nn.ModuleList(Block(widths[-1]) for _ in range(3))
        self.ups = nn.ModuleList(nn.Conv2d(coarse, 4 * fine, 1) for fine, coarse in pairwise(widths))
        self.up_blocks = nn.ModuleList(Block(width) for width in widths[:-1])
        self.leave = nn.Conv2d(widths[0], 3 * PATCH**2, 1)
        # Much of the target is the input scaled by a factor that depends on the noise level.
        self.gains = nn.Linear(EMBEDDING, 2)
        for layer in (self.leave, self.gains):
            for weight in layer.parameters():
                nn.init.zeros_(weight)

    def forward(self, noisy: Tensor, level: Tensor, embedding: Tensor) -> Tensor:
        angles = level[:, None] * torch.logspace(0, 1.5, FREQUENCIES, device=level.device)
        embedding = self.embed(self.level(torch.cat([angles.sin(), angles.cos()], dim=1)) + embedding)
        side = noisy.shape[-1]
        padding = -side % self.stride
        patches = F.pixel_unshuffle(F.pad(noisy, (0, padding, 0, padding)), PATCH)
        hidden = self.enter(patches.contiguous(memory_format=torch.channels_last))

        skips = []
        for block, down in zip(self.down_blocks, self.downs, strict=True):
            skips.append(block(hidden, embedding))
            hidden = down(skips[-1])
        hidden = hidden + self.position.to(hidden.dtype)
        for block in self.middle:
            hidden = block(hidden, embedding)
        for up, block in zip(self.ups[::-1], self.up_blocks[::-1], strict=True):
            hidden = block(skips.pop() + F.pixel_shuffle(up(hidden), 2), embedding)

        output = F.pixel_shuffle(self.leave(hidden), PATCH)[..., :side, :side]
        input_gain, output_gain = self.gains(embedding).float()[:, :, None, None].chunk(2, dim=1)
        return input_gain * noisy + (1 + output_gain) * output
