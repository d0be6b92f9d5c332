"""The noise predictor of pytorch-ts's TimeGrad: gated convolutions around the ring of series."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FREQUENCIES = 16
STEP_WIDTH = 64
LEAK = 0.4


def convolve(layer: nn.Conv1d, ring: Tensor, wrapped: bool = False) -> Tensor:
    """`layer` over [..., places, channels], as one matrix product: far faster than conv1d at these sizes."""
    taps, reach = layer.kernel_size[0], layer.dilation[0]
    if taps > 1 and wrapped:
        ring = torch.cat([ring.roll(reach, -2), ring, ring.roll(-reach, -2)], dim=-1)
    elif taps > 1:
        ring = torch.cat([ring[..., :-2, :], ring[..., 1:-1, :], ring[..., 2:, :]], dim=-1)
    return F.linear(ring, layer.weight.mT.flatten(1), layer.bias)


def overlap(series: Tensor) -> Tensor:
    """From [..., D] to [..., D + 4, 1], wrapping two series around each end."""
    return torch.cat([series[..., -2:], series, series[..., :2]], dim=-1)[..., None]


class GatedLayer(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.dilated_conv = nn.Conv1d(channels, 2 * channels, 3, dilation=dilation)
        self.diffusion_projection = nn.Linear(STEP_WIDTH, channels)
        self.conditioner_projection = nn.Conv1d(1, 2 * channels, 1)
        self.output_projection = nn.Conv1d(channels, 2 * channels, 1)

    def forward(self, hidden: Tensor, condition: Tensor, step: Tensor) -> Sequence[Tensor]:
        mixed = convolve(self.dilated_conv, hidden + self.diffusion_projection(step), wrapped=True)
        gate, signal = (mixed + convolve(self.conditioner_projection, condition)).chunk(2, dim=-1)
        gated = gate.contiguous().sigmoid() * signal.contiguous().tanh()
        return F.leaky_relu(convolve(self.output_projection, gated), LEAK).chunk(2, dim=-1)


class EpsilonTheta(nn.Module):
    """Maps blocks [B, n, D], levels [B] and embeddings [B, n, E] to ε. Zero at the start."""

    def __init__(self, series: int, embedding: int, channels: int, dilations: Sequence[int], steps: int) -> None:
        super().__init__()
        self.steps = steps
        self.input_projection = nn.Conv1d(1, channels, 1)
        self.diffusion_embedding = nn.ModuleDict(
            {"projection1": nn.Linear(2 * FREQUENCIES, STEP_WIDTH), "projection2": nn.Linear(STEP_WIDTH, STEP_WIDTH)}
        )
        self.cond_upsampler = nn.ModuleDict(
            {"linear1": nn.Linear(embedding, series // 2), "linear2": nn.Linear(series // 2, series)}
        )
        self.residual_layers = nn.ModuleList(GatedLayer(channels, dilation) for dilation in dilations)
        self.skip_projection = nn.Conv1d(channels, channels, 3)
        self.output_projection = nn.Conv1d(channels, 1, 3)
        for weight in self.output_projection.parameters():
            nn.init.zeros_(weight)

    def timesteps(self, level: Tensor) -> Tensor:
        return (level * self.steps - 1e-3).long().clamp(0, self.steps - 1)

    def forward(self, noisy: Tensor, level: Tensor, condition: Tensor) -> Tensor:
        # The weights were trained in float32, and the values' signal is a small part of their size.
        with torch.autocast(noisy.device.type, enabled=False):
            exponents = torch.arange(FREQUENCIES, device=level.device) * 4.0 / FREQUENCIES
            angles = self.timesteps(level)[:, None, None, None] * 10.0**exponents
            step = torch.cat([angles.sin(), angles.cos()], dim=-1)
            for layer in self.diffusion_embedding.values():
                step = F.silu(layer(step))
            for layer in self.cond_upsampler.values():
                condition = F.leaky_relu(layer(condition), LEAK)
            hidden, condition = F.leaky_relu(convolve(self.input_projection, overlap(noisy)), LEAK), overlap(condition)
            skips = torch.zeros_like(hidden)
            for layer in self.residual_layers:
                residual, skip = layer(hidden, condition, step)
                hidden, skips = (hidden + residual) / 2**0.5, skips + skip
            hidden = F.leaky_relu(convolve(self.skip_projection, skips / len(self.residual_layers) ** 0.5), LEAK)
            return convolve(self.output_projection, hidden)[..., 0]
