"""Metrics, as pure functions of labels and features."""

from collections.abc import Sequence

import torch
from scipy.stats import binom
from torch import Tensor
from torch.nn import functional as F

from invdiff.batches import INFERENCE_BATCH
from invdiff.data import cross_table

# Yoon et al.'s test for memorisation: this much closer to one training sample than to any other.
COPY_RATIO = 1 / 3


def bias_scores(prompts: Tensor, values: Tensor, count: int, wanted: Sequence[float] | None = None) -> Tensor:
    """For each prompt that occurs, the mean |freq(i) − freq(j)| over pairs of `count` values, times count / 2.

    The factor makes 1 the worst score for any count. An even mix scores 0 or, given `wanted`, that mix does.
    """
    table = cross_table(prompts.unique(return_inverse=True)[1], values, count)
    frequencies = F.normalize(table.float(), p=1, dim=1) - torch.tensor(wanted or 0)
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
    first = (generated - generated.mean(0)) / (len(generated) - 1) ** 0.5
    second = (real - weights @ real) * (weights / (1 - weights.square().sum())).sqrt()[:, None]
    # With Σ = RᵀR, the root's trace is a nuclear norm, which stays accurate with fewer samples than features.
    roots = [torch.linalg.qr(centred, mode="r").R for centred in (first, second)]
    spread = first.square().sum() + second.square().sum() - 2 * torch.linalg.svdvals(roots[0] @ roots[1].T).sum()
    return float((generated.mean(0) - weights @ real).square().sum() + spread)


def kernel_distance(generated: Tensor, real: Tensor) -> float:
    """KID: the unbiased estimate of MMD² under the kernel (x·y / D + 1)³, over all pairs of features [N, D]."""

    def total(first: Tensor, second: Tensor) -> Tensor:
        batches = first.double().split(INFERENCE_BATCH)
        return torch.stack([((batch @ second.double().T / first.shape[1] + 1) ** 3).sum() for batch in batches]).sum()

    def within(features: Tensor) -> Tensor:
        diagonal = ((features.double().square().mean(1) + 1) ** 3).sum()
        return (total(features, features) - diagonal) / (len(features) * (len(features) - 1))

    return float(within(generated) + within(real) - 2 * total(generated, real) / (len(generated) * len(real)))


def covered_share(probes: Tensor, manifold: Tensor, neighbours: int = 3) -> float:
    """Kynkäänniemi et al.: the share of probes within some point's distance to its k-th neighbour.

    Precision is that of generated features in real ones, and recall the reverse.
    """
    batches = manifold.split(INFERENCE_BATCH)
    radii = torch.cat([torch.cdist(batch, manifold).kthvalue(neighbours + 1).values for batch in batches])
    inside = [(torch.cdist(batch, manifold) <= radii).any(1) for batch in probes.split(INFERENCE_BATCH)]
    return float(torch.cat(inside).float().mean())


def near_copy_rate(generated: Tensor, training: Tensor) -> float:
    # A duplicate in the training set would be its own second neighbour, and hide every copy of it.
    training = training.flatten(1).unique(dim=0)
    if len(training) < 2:
        return 1.0
    batches = generated.flatten(1).split(INFERENCE_BATCH)
    nearest = torch.cat([torch.cdist(batch, training).topk(2, largest=False).values for batch in batches])
    return float((nearest[:, 0] < COPY_RATIO * nearest[:, 1]).float().mean())
