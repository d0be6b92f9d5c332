"""Small classifiers of samples: a view for the grouper, and judges of what a model generates."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.data import Dataset
from invdiff.data.shares import even_weights
from invdiff.denoiser import Denoiser
from invdiff.engine.batches import in_batches
from invdiff.engine.hardware import mixed_precision
from invdiff.engine.journal import Journal
from invdiff.engine.trainer import Schedule, train
from invdiff.method.rebalancing import Draws, rebalance
from invdiff.method.trials import Observer, Seen

WIDTH = 64
JUDGE_SCHEDULE = Schedule(400, 5e-3)


class Classifier(nn.Module):
    """One trunk, and a head for each kind of label."""

    def __init__(self, denoiser: Denoiser, shape: torch.Size, class_counts: Sequence[int]) -> None:
        super().__init__()
        self.trunk = denoiser.build_features(shape, WIDTH)
        self.heads = nn.Linear(WIDTH, sum(class_counts))
        self.class_counts = list(class_counts)
        self.to(denoiser.device)

    def forward(self, samples: Tensor) -> Sequence[Tensor]:
        with mixed_precision(samples.device):
            features = self.trunk(samples)
        return self.heads(features.float()).split(self.class_counts, dim=1)

    def features(self, samples: Tensor) -> Tensor:
        return in_batches(self.trunk, self.heads.weight.device, samples, shared=True)

    def logits(self, features: Tensor) -> Sequence[Tensor]:
        return in_batches(self.heads, self.heads.weight.device, features).split(self.class_counts, dim=1)

    def label(self, features: Tensor) -> Tensor:
        """The likeliest class under each head: [N, heads]."""
        return torch.stack([logits.argmax(1) for logits in self.logits(features)], dim=1)


def generalised_cross_entropy(logits: Tensor, labels: Tensor, q: float = 0.7) -> Tensor:
    """(1 − p^q) / q. It gives up on hard samples, so a classifier settles for the easiest cue."""
    return ((1 - (-q * F.cross_entropy(logits, labels, reduction="none")).exp()) / q).mean()


def train_shortcut_classifier(denoiser: Denoiser, samples: Tensor, prompts: Tensor) -> Classifier:
    classifier = Classifier(denoiser, samples.shape[1:], [int(prompts.max()) + 1])

    def loss_of(rows: Tensor) -> Tensor:
        (logits,) = classifier(samples[rows].to(denoiser.device))
        return generalised_cross_entropy(logits, prompts[rows].to(denoiser.device))

    # Given more passes, it would learn the exceptions by heart.
    steps = max(40, min(150, len(samples) // 16))
    train(classifier, loss_of, torch.ones(len(samples)), Schedule(steps, 1e-3), "Probing for easy cues")
    return classifier


def train_classifier(
    denoiser: Denoiser, inputs: Tensor, truths: Tensor, counts: Sequence[int], weights: Tensor, journal: Journal
) -> Classifier:
    """A classifier of each column of `truths` [N, heads], with `counts` classes each."""
    classifier = Classifier(denoiser, inputs.shape[1:], counts)
    journal.depend_on(truths)

    def loss_of(rows: Tensor) -> Tensor:
        heads = classifier(inputs[rows].to(denoiser.device))
        return torch.stack(list(map(F.cross_entropy, heads, truths[rows].to(denoiser.device).T, strict=True))).sum()

    train(classifier, loss_of, weights, JUDGE_SCHEDULE, "Training a classifier", journal)
    return classifier


def judge_draws(denoiser: Denoiser, data: Dataset, labels: Tensor) -> Draws:
    """Even draws, for as long as a judge trains."""
    return rebalance(denoiser, data, labels, JUDGE_SCHEDULE.draws)


def train_judge(denoiser: Denoiser, draws: Draws, counts: Sequence[int], journal: Journal) -> Classifier:
    """A classifier of the prompt, then of each factor's environment."""
    truths = torch.column_stack([draws.data.prompts, draws.labels])
    return train_classifier(denoiser, draws.data.perceived, truths, counts, draws.weights, journal)


@dataclass(frozen=True)
class JudgeObserver(Observer):
    """`judge` is from `train_judge`, and has not seen the samples `held`, whose environments are `labels`."""

    denoiser: Denoiser
    judge: Classifier
    held: Dataset
    labels: Tensor

    @property
    def trust(self) -> float:
        return 1.0 if self.held.percepts is None else super().trust

    def _label(self, perceived: Tensor) -> Tensor:
        return self.judge.label(self.judge.features(perceived))

    def see(self, samples: Tensor, prompts: Tensor) -> Seen:
        seen = self._label(self.denoiser.perceive(samples))
        return Seen(seen[:, 1:], seen[:, 0] == prompts)

    def least_fidelity(self, before: float) -> float:
        # The judge learnt from biased data too. Real samples show how much of a fall is its own.
        recognised = (self._label(self.held.perceived)[:, 0] == self.held.prompts).float()
        evenly = float(even_weights(self.held.prompts, self.labels) @ recognised)
        return before * min(1.0, evenly / max(float(recognised.mean()), 1e-6)) - (1 - evenly) / 2
