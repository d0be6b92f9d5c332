"""Guides for models that predict, whose conditions are continuous.

A prediction must stay true to its condition, so environments are not dealt out as they are for prompts. The aim is
that the model serves a rare environment as well as a common one.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from invdiff.data import Dataset
from invdiff.data.environments import Factor, labels_of
from invdiff.denoiser import Denoiser
from invdiff.engine.batches import in_batches
from invdiff.engine.hardware import seeded
from invdiff.engine.journal import NO_JOURNAL, Journal
from invdiff.method.classifier import train_classifier
from invdiff.method.rebalancing import Draws, limit_repeats

# conditions [N, ...] -> weights [N]
Weigher = Callable[[Tensor], Tensor]


def even_weigher(
    denoiser: Denoiser, data: Dataset, factors: Sequence[Factor], seed: int, journal: Journal = NO_JOURNAL
) -> Weigher:
    """w(y) = mean over e of P(e | y) / P(e): the weight that even draws give a condition y, on average.

    Weights that looked at the sample would bend P(x | y), and a forecast would expect rare events too often. These
    leave it as it is. Where the condition says nothing about the environment, they are all 1.
    """

    def summarise(conditions: Tensor) -> Tensor:
        return in_batches(denoiser.summarise_conditions, denoiser.device, conditions)

    counts = [len(factor.names) for factor in factors]
    with seeded(seed):
        classifier = train_classifier(
            denoiser, summarise(data.conditions), labels_of(factors, len(data)), counts, torch.ones(len(data)), journal
        )

    def chances(conditions: Tensor) -> list[Tensor]:
        return [logits.softmax(1) for logits in classifier.logits(classifier.features(summarise(conditions)))]

    priors = [chance.mean(0) for chance in chances(data.conditions)]

    def weigh(conditions: Tensor) -> Tensor:
        ratios = [(chance / prior).mean(1) for chance, prior in zip(chances(conditions), priors, strict=True)]
        return torch.stack(ratios).mean(0)

    return weigh


def weighted_draws(data: Dataset, factors: Sequence[Factor], weights: Tensor, draws: int) -> Draws:
    """In proportion to `weights` [N], as far as `draws` of them wear no sample out."""
    membership = factors[0].membership if len(factors) == 1 else None
    return Draws(data, labels_of(factors, len(data)), limit_repeats(weights / weights.sum(), draws), membership)
