"""What held-out data says about a trained guide: where it helps, and whether it does harm."""

import torch
from torch import Tensor

from invdiff.data import Dataset
from invdiff.data.shares import even_weights
from invdiff.engine.batches import in_batches
from invdiff.method.calibration import LEAST_GAIN, Trial
from invdiff.method.classifier import Classifier
from invdiff.method.guidance import Guidance
from invdiff.method.objective import denoising_losses

BANDS = 10
LEAST_LOSS_GAIN = 0.005
MOST_LOSS_RISE = 0.02
FIDELITY_TOLERANCE = 0.05


def loss_gains(guidance: Guidance, held: Dataset, labels: Tensor) -> Tensor:
    """The share of the base's loss that the guide removes in each band of noise, on even draws: [BANDS]."""
    base = guidance.base

    def both_losses(clean: Tensor, conditions: Tensor, environments: Tensor, level: Tensor) -> Tensor:
        noise = torch.randn_like(clean)
        predictors = (base.predict, lambda *inputs: guidance.predict(*inputs, environments))  # type: ignore[call-arg]
        return torch.stack([denoising_losses(base, one, clean, conditions, level, noise) for one in predictors], dim=1)

    rows = torch.multinomial(even_weights(held.prompts, labels), BANDS * base.budget.band_rows, replacement=True)
    levels = torch.arange(1, len(rows) + 1) / len(rows)
    losses = in_batches(both_losses, base.device, held.samples[rows], held.conditions[rows], labels[rows], levels)
    before, after = losses.view(BANDS, -1, 2).mean(1).T
    return 1 - after / before


def lowest_useful_level(gains: Tensor) -> float | None:
    """With few held-out exceptions no gain may show. Then generated samples decide, unless the loss clearly rose."""
    useful = (gains > LEAST_LOSS_GAIN).nonzero()
    return int(useful[0]) / BANDS if len(useful) else 0.0 if gains.mean() > -MOST_LOSS_RISE else None


def harm(before: Trial, after: Trial, judge: Classifier, held: Dataset, labels: Tensor) -> str | None:
    """Why the guide should not be used, if there is a reason."""
    if after.imbalance > before.imbalance - LEAST_GAIN:
        return f"its samples were no better balanced ({before.imbalance:.2f} before, {after.imbalance:.2f} after)"
    recognised = (judge.label(judge.features(held.perceived))[:, 0] == held.prompts).float()
    evenly = float(even_weights(held.prompts, labels) @ recognised)
    # The judge learnt from biased data too. Real samples show how much of a fall is the judge's own.
    expected = before.fidelity * min(1.0, evenly / max(float(recognised.mean()), 1e-6))
    noise = 2 * (after.fidelity * (1 - after.fidelity) / len(after.prompts)) ** 0.5
    # However poor the judge, it can only mistake the samples that changed environment.
    unearned = before.fidelity - after.fidelity > before.imbalance - after.imbalance + noise
    if unearned or after.fidelity < expected - FIDELITY_TOLERANCE - noise - (1 - evenly) / 2:
        return f"fewer of its samples matched their prompt ({before.fidelity:.0%} before, {after.fidelity:.0%} after)"
    return None
