"""A classifier that sees only colour and texture. Shown shapes too, it would take odd shapes for odd environments."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from invdiff.encoders.summaries import FAINTEST, summarise
from invdiff.engine.batches import in_batches
from invdiff.engine.trainer import Schedule, train
from invdiff.method.classifier import WIDTH

STYLE_VIEWS = ("colour range", "colour contrast", "border", "texture")
SCHEDULE = Schedule(600, 1e-2, 128, muon=False)


def styles_of(samples: Tensor) -> Tensor:
    def describe(batch: Tensor) -> Tensor:
        return torch.cat([view for name, view in summarise(batch).items() if name in STYLE_VIEWS], dim=1)

    return in_batches(describe, torch.device("cpu"), samples, size=64, shared=True)


def learn_styles(
    styles: Tensor, labels: Tensor, loss: Callable[[Tensor, Tensor], Tensor], description: str
) -> Callable[[Tensor], Tensor]:
    """A function from styles to logits, trained on even draws of `labels`."""
    centre, spread = styles.mean(0), styles.std(0) + FAINTEST
    network = nn.Sequential(nn.Linear(styles.shape[1], WIDTH), nn.SiLU(), nn.Linear(WIDTH, int(labels.max()) + 1))

    def logits(batch: Tensor) -> Tensor:
        return network((batch - centre) / spread)

    weights = 1 / labels.bincount()[labels]
    train(network, lambda rows: loss(logits(styles[rows]), labels[rows]), weights, SCHEDULE, description)
    network.requires_grad_(False)
    return logits
