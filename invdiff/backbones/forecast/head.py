"""The diffusion head of `timegrad` and `horizon`."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.backbones.cosine import signal_and_noise

# The size of samples. It is small so that most noise levels hide them, and so teach the forecast itself.
SAMPLE_SCALE = 0.3


def with_hint(embedding: Tensor, hint: Tensor) -> Tensor:
    """`embedding` [B, n, E], with the mean in its first channel moved by `hint` [B, n or 1, 1 or 0]."""
    return embedding + F.pad(hint, (0, embedding.shape[2] - hint.shape[2])) if hint.shape[2] else embedding


class Head(nn.Module):
    """The exact denoiser of a Gaussian whose mean and scale the encoder gives, plus a learnt correction.

    It maps blocks [B, n, size] and embeddings [B, n or 1, 2·size + width] to v. Since the correction only has to
    add skew, tails and correlation, a small network and a few sampling steps are enough. An `additive` head is
    the correction alone, and starts at zero.
    """

    def __init__(self, size: int, width: int, additive: bool = False) -> None:
        super().__init__()
        self.sizes, self.additive = [size, size, width], additive
        self.enter = nn.Linear(size, width, bias=False)
        self.level = nn.Linear(2, 2 * width)
        self.middle = nn.Linear(width, width)
        self.leave = nn.Linear(width, size, bias=False)
        nn.init.zeros_(self.leave.weight)

    def forward(self, noisy: Tensor, level: Tensor, embedding: Tensor) -> Tensor:
        mean, log_scale, context = embedding.float().split(self.sizes, dim=2)
        alpha, sigma = signal_and_noise(level, noisy)
        scale = SAMPLE_SCALE * log_scale.clamp(-5, 3).exp()
        total = torch.hypot(alpha * scale, sigma)
        standard = (noisy - alpha * SAMPLE_SCALE * mean) / total

        gain, shift = self.level(torch.cat([alpha, sigma.log() / 2], dim=2)).chunk(2, dim=2)
        hidden = torch.addcmul(context + shift, self.enter(standard), 1 + gain)
        correction = self.leave(hidden + F.silu(self.middle(F.silu(hidden))))
        if self.additive:
            return correction
        clean = SAMPLE_SCALE * mean + scale * (alpha * scale * standard + sigma * correction) / total
        return (alpha * noisy - clean) / sigma
