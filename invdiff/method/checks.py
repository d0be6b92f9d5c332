"""What held-out data and trials say about a guide: where it helps, and whether it does harm."""

from statistics import NormalDist

import torch
from torch import Tensor

from invdiff.data import Dataset
from invdiff.data.near_copies import near_copy_rate
from invdiff.data.shares import even_weights
from invdiff.engine.batches import in_batches
from invdiff.method.calibration import LEAST_GAIN
from invdiff.method.guidance import Guidance
from invdiff.method.objective import denoising_losses
from invdiff.method.trials import Observer, Trial

BANDS = 10
LEAST_LOSS_GAIN = 0.005
MOST_LOSS_RISE = 0.02
FIDELITY_TOLERANCE = 0.05
MOST_NEW_COPIES = 0.05
MOST_DRIFT, DRIFT_ERROR_RATE = 0.05, 0.05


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


def harm(before: Trial, after: Trial, observer: Observer, training: Tensor | None = None) -> str | None:
    """Why the guide should not be used, if there is a reason. `training` holds the samples that it learnt from."""
    if after.imbalance > before.imbalance - LEAST_GAIN:
        return f"its samples were no better balanced ({before.imbalance:.2f} before, {after.imbalance:.2f} after)"
    noise = 2 * (after.fidelity * (1 - after.fidelity) / len(after.prompts)) ** 0.5
    # However poor the observer, it can only mistake the samples that changed environment.
    unearned = before.fidelity - after.fidelity > before.imbalance - after.imbalance + noise
    if unearned or after.fidelity < observer.least_fidelity(before.fidelity) - FIDELITY_TOLERANCE - noise:
        return f"fewer of its samples matched their prompt ({before.fidelity:.0%} before, {after.fidelity:.0%} after)"
    if training is not None and (copies := near_copy_rate(after.samples, training)) > MOST_NEW_COPIES:
        # In few dimensions, even a new sample often lies this close to a training one.
        usual = near_copy_rate(before.samples, training)
        if copies > usual + MOST_NEW_COPIES + 2 * (2 * copies * (1 - copies) / len(after.prompts)) ** 0.5:
            return f"more of its samples were near-copies of training ones ({usual:.0%} before, {copies:.0%} after)"
    return None


def drift(before: Trial, after: Trial) -> str | None:
    """The other attribute that clearly moved most, between two trials from the same noise."""
    moved = {}
    for name, has in after.seen.others.items():
        changes = has.float() - before.seen.others[name].float()
        errors = NormalDist().inv_cdf(1 - DRIFT_ERROR_RATE / len(after.seen.others))
        moved[name] = float(changes.mean().abs() - errors * changes.std() / len(changes) ** 0.5)
    if max(moved.values(), default=0) <= MOST_DRIFT:
        return None
    name = max(moved, key=moved.__getitem__)
    first, last = (float(one.seen.others[name].float().mean()) for one in (before, after))
    return f"it also moved the share of samples with {name}, from {first:.0%} to {last:.0%}"
