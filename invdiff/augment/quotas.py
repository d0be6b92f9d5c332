"""How many new images each cell of class × environment gets."""

import torch
from torch import Tensor


def fill(counts: Tensor, weights: Tensor, num: int) -> Tensor:
    """Share out `num` among cells as water fills them, so that counts come into proportion with `weights`."""
    counts, weights = counts.double(), weights.double().expand_as(counts)
    low, high = 0.0, float((counts.sum() + num) / weights.sum())
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if (middle * weights - counts).clamp(min=0).sum() < num else (low, middle)
    running = (high * weights - counts).clamp(min=0).flatten().cumsum(0).round().long()
    return running.diff(prepend=torch.zeros(1, dtype=torch.long)).view_as(counts)
