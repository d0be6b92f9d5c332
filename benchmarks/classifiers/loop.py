"""The loop that trains every method, and the scores."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from sklearn.metrics import balanced_accuracy_score, precision_score, roc_auc_score
from torch.nn import functional as F

from invdiff.data import combine
from invdiff.engine.batches import in_batches
from invdiff.engine.hardware import best_device

DECAYS = 5


@dataclass(frozen=True)
class Regimen:
    """The appendix's schedule: Adam, with the rate cut after each fifth of the epochs."""

    encoder: Callable
    side: int
    epochs: int
    learning_rate: float
    batch_size: int
    decay: float
    crops: bool = False
    disentanglement: float = 1.0
    """DisEnt's weight on its biased branch."""


def crop_and_flip(images):
    side, margin = images.shape[-1], images.shape[-1] // 8
    top, left = torch.randint(2 * margin + 1, (2,))
    images = F.pad(images, [margin] * 4)[..., top : top + side, left : left + side]
    return torch.where(torch.rand(len(images), 1, 1, 1, device=images.device) < 0.5, images.flip(3), images)


def fit(method, split, regimen):
    """The last epoch's model is the one that counts."""
    device = best_device()
    optimizer = torch.optim.Adam(method.to(device).train().parameters(), regimen.learning_rate, fused=True)
    for epoch in range(regimen.epochs):
        done = epoch / regimen.epochs
        optimizer.param_groups[0]["lr"] = regimen.learning_rate * regimen.decay ** int(DECAYS * done)
        for rows in method.order().split(regimen.batch_size):
            if len(rows) > 1:
                images = split.images[rows].to(device)
                images = crop_and_flip(images) if regimen.crops else images
                optimizer.zero_grad()
                method.loss(images, split.labels[rows].to(device), rows.to(device), done).backward()
                optimizer.step()
    return method.eval()


def mistakes(method, split):
    return in_batches(method, best_device(), split.images).argmax(1) != split.labels


def validation_score(method, validation, hard):
    """Accuracy in which the `hard` samples count as much as the rest. Plain accuracy would reward the shortcut."""
    right = (~mistakes(method, validation)).double()
    return float(torch.stack([right[hard].mean(), right[~hard].mean()]).nanmean())


def scores(method, test):
    """Without attribute labels, as in BAR, every test sample is a conflict sample and the groups are the classes."""
    chances = in_batches(method, best_device(), test.images).double().softmax(1)
    guesses = chances.argmax(1)
    right = (guesses == test.labels).double()
    attributes = torch.full_like(test.labels, len(chances.T)) if test.attributes is None else test.attributes
    groups = combine(torch.column_stack([test.labels, attributes]))
    return {
        "unbiased": float(right.mean()),
        "conflict": float(right[attributes != test.labels].mean()),
        "balanced": balanced_accuracy_score(test.labels, guesses),
        "auroc": roc_auc_score(F.one_hot(test.labels), chances),
        "worst_precision": float(precision_score(test.labels, guesses, average=None, zero_division=0).min()),
        "worst_group": float((groups.bincount(right) / groups.bincount()).min()),
    }
