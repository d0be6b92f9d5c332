"""Metrics, as pure functions of labels and features."""

import torch
from scipy.stats import binom
from torch import Tensor
from torch.nn import functional as F

from invdiff.data import cross_table
from invdiff.hardware import INFERENCE_BATCH

# Yoon et al.'s test for memorisation: this much closer to one training sample than to any other.
COPY_RATIO = 1 / 3


def bias_scores(prompts: Tensor, values: Tensor, count: int) -> Tensor:
    """For each prompt, the mean |freq(i) − freq(j)| over pairs of `count` values, times count / 2.

    The factor makes 1 the worst score for any count. An even mix scores 0.
    """
    frequencies = F.normalize(cross_table(prompts, values, count).float(), p=1, dim=1)
    return (frequencies[:, :, None] - frequencies[:, None]).abs().sum((1, 2)) / (2 * max(1, count - 1))


def bias_floor(samples: int, count: int) -> float:
    """The expected bias score of `samples` independent draws from an even mix of `count` values."""
    # Condition on m, the draws that fall on one given pair: E|n_i − n_j| is then a coin's mean distance.
    drawn = torch.arange(1, samples + 1).numpy()
    distances = drawn * binom.pmf((drawn - 1) // 2, drawn - 1, 0.5)
    return float(binom.pmf(drawn, samples, 2 / count) @ distances) / samples * count / 2


def frechet_distance(generated: Tensor, real: Tensor, real_weights: Tensor | None = None) -> float:
    """‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2(Σ₁Σ₂)^½), between two sets of features [N, D]."""
    generated, real = generated.double(), real.double()
    weights = F.normalize(real.new_ones(len(real)) if real_weights is None else real_weights.double(), p=1, dim=0)
    first, second = generated.T.cov(), real.T.cov(aweights=weights)
    shared = torch.linalg.eigvals(first @ second).real.clamp(min=0).sqrt().sum()
    return float((generated.mean(0) - weights @ real).square().sum() + first.trace() + second.trace() - 2 * shared)


def near_copy_rate(generated: Tensor, training: Tensor) -> float:
    # A duplicate in the training set would be its own second neighbour, and hide every copy of it.
    training = training.flatten(1).unique(dim=0)
    if len(training) < 2:
        return 1.0
    batches = generated.flatten(1).split(INFERENCE_BATCH)
    nearest = torch.cat([torch.cdist(batch, training).topk(2, largest=False).values for batch in batches])
    return float((nearest[:, 0] < COPY_RATIO * nearest[:, 1]).float().mean())
