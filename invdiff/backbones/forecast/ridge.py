"""A linear fit that a few wild values do not set, and that is shrunk as far as held-out stretches of time ask."""

import torch
from torch import Tensor

FOLDS = 5
PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0, 1e3)
REWEIGHTINGS = 3


def ridge(gram: Tensor, penalty: float) -> Tensor:
    """The weights [..., K], from the products [..., K + 1, K + 1] of the inputs and then the target."""
    return torch.linalg.solve(gram[..., :-1, :-1] + penalty * torch.eye(gram.shape[-1] - 1), gram[..., :-1, -1])


def fit_linear(inputs: Tensor, wanted: Tensor, times: Tensor) -> Tensor:
    """Weights [K] of least absolute error for `inputs` [N, K], under the penalty that does best out of sample."""
    folds, sizes = FOLDS * times // (times.max() + 1), inputs.square().mean(0).sqrt().clamp(min=1e-3)
    inputs, weights = inputs / sizes, inputs.new_zeros(inputs.shape[1])
    for _ in range(REWEIGHTINGS):
        errors = (wanted - inputs @ weights).abs()
        trust = 1 / (errors + 0.5 * errors.mean() + 1e-9)
        both = torch.column_stack([inputs, wanted]) * (trust / trust.sum()).sqrt()[:, None]
        grams = torch.stack([part.T @ part for part in (both[folds == fold].double() for fold in range(FOLDS))])

        def left_out(penalty: float, grams: Tensor = grams) -> float:
            others = torch.cat([ridge(grams.sum(0) - grams, penalty), -grams.new_ones(FOLDS, 1)], dim=1)
            return float(torch.einsum("fi,fij,fj->", others, grams, others))

        weights = ridge(grams.sum(0), min(PENALTIES, key=left_out)).float()
    return weights / sizes
