"""Metrics, as pure functions of labels and features."""

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.engine.batches import INFERENCE_BATCH, rows_at_once


def _moments(features: Tensor, weights: Tensor | None) -> tuple[Tensor, Tensor]:
    """The mean, and an R with RᵀR = Σ."""
    weights = F.normalize((features.new_ones(len(features)) if weights is None else weights).double(), p=1, dim=0)
    size, unbiased = rows_at_once(features), 1 - weights.square().sum()
    batches = list(zip(features.split(size), weights.split(size), strict=True))
    mean = torch.stack([shares @ batch.double() for batch, shares in batches]).sum(0)
    root = mean.new_zeros(0, len(mean))
    for batch, shares in batches:
        root = torch.linalg.qr(torch.cat([root, (batch - mean) * (shares / unbiased).sqrt()[:, None]]), mode="r").R
    return mean, root


def frechet_distance(generated: Tensor, real: Tensor, real_weights: Tensor | None = None) -> float:
    """‖μ₁ − μ₂‖² + tr(Σ₁ + Σ₂ − 2(Σ₁Σ₂)^½), between two sets of features [N, D]."""
    (first_mean, first), (second_mean, second) = _moments(generated, None), _moments(real, real_weights)
    # With Σ = RᵀR, the root's trace is a nuclear norm, which stays accurate with fewer samples than features.
    spread = first.square().sum() + second.square().sum() - 2 * torch.linalg.svdvals(first @ second.T).sum()
    return float((first_mean - second_mean).square().sum() + spread)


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
