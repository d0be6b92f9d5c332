"""Guides for models that predict, whose conditions are continuous.

A prediction must stay true to its condition, so environments are not dealt out as they are for prompts. The aim is
that the model serves a rare environment as well as a common one.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.batches import in_batches
from invdiff.classifier import train_classifier
from invdiff.data import Dataset, combine
from invdiff.denoiser import Denoiser
from invdiff.environments import Factor, labels_of
from invdiff.guidance import Guidance, GuideConfig
from invdiff.hardware import seeded
from invdiff.method import train_guide
from invdiff.rebalancing import Rebalanced, limit_repeats
from invdiff.settings import Settings
from invdiff.trainer import Schedule

# conditions [N, ...] -> weights [N]
Weigher = Callable[[Tensor], Tensor]


def even_weigher(denoiser: Denoiser, data: Dataset, factors: Sequence[Factor], seed: int) -> Weigher:
    """w(y) = mean over e of P(e | y) / P(e): the weight that even draws give a condition y, on average.

    Weights that looked at the sample would bend P(x | y), and a forecast would expect rare events too often. These
    leave it as it is. Where the condition says nothing about the environment, they are all 1.
    """

    def summarise(conditions: Tensor) -> Tensor:
        return in_batches(denoiser.summarise_conditions, denoiser.device, conditions)

    counts = [len(factor.names) for factor in factors]
    with seeded(seed):
        classifier = train_classifier(
            denoiser, summarise(data.conditions), labels_of(factors, len(data)), counts, torch.ones(len(data))
        )

    def chances(conditions: Tensor) -> list[Tensor]:
        return [logits.softmax(1) for logits in classifier.logits(classifier.features(summarise(conditions)))]

    priors = [chance.mean(0) for chance in chances(data.conditions)]

    def weigh(conditions: Tensor) -> Tensor:
        ratios = [(chance / prior).mean(1) for chance, prior in zip(chances(conditions), priors, strict=True)]
        return torch.stack(ratios).mean(0)

    return weigh


def fortify(base: Denoiser, data: Dataset, factors: Sequence[Factor], weights: Tensor, settings: Settings) -> Guidance:
    """Train a guide on draws in proportion to `weights` [N]. `base` is not changed."""
    labels = labels_of(factors, len(data))
    membership = factors[0].membership if len(factors) == 1 else F.one_hot(combine(labels)).float()
    weights = limit_repeats(weights / weights.sum(), Schedule(settings.steps, base.learning_rate).draws)
    config = GuideConfig(size=settings.training_guide_size, delta=settings.training_delta)
    with seeded(settings.seed):
        return train_guide(base, config, Rebalanced(data, labels, weights), membership, settings)
