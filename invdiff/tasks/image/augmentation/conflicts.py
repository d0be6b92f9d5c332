"""A²'s first step: a deliberately biased classifier picks the samples that go against the shortcut."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.backbones.pictures import summarise
from invdiff.batches import in_batches
from invdiff.classifier import WIDTH, generalised_cross_entropy
from invdiff.data import Dataset, cross_table
from invdiff.trainer import Schedule, train

PICKED = 10
STYLE_VIEWS = ("colour range", "colour contrast", "border", "texture")
SCHEDULE = Schedule(600, 1e-2, 128, muon=False)


@dataclass(frozen=True)
class Conflicts:
    environments: Tensor
    """[N]."""
    aligned: Tensor
    """[N]: whether a sample is in its class's commonest environment."""
    rows: Tensor
    """Each class's hardest samples. Where it has too few exceptions, hard aligned ones make up the number."""

    @property
    def environment_count(self) -> int:
        return int(self.environments.max()) + 1


def pick_conflicts(losses: Tensor, classes: Tensor, environments: Tensor) -> Conflicts:
    aligned = environments == cross_table(classes, environments).argmax(1)[classes]
    hardest = (losses - aligned * (losses.max() + 1)).argsort(descending=True)
    return Conflicts(
        environments, aligned, torch.cat([hardest[classes[hardest] == one][:PICKED] for one in classes.unique()])
    )


def style_of(samples: Tensor) -> Tensor:
    return torch.cat([view for name, view in summarise(samples).items() if name in STYLE_VIEWS], dim=1)


def biased_logits(data: Dataset) -> Tensor:
    """The classifier sees only colour and texture. Shown shapes too, it takes odd shapes for conflict samples."""
    styles = in_batches(style_of, torch.device("cpu"), data.samples, size=64, shared=True)
    styles = (styles - styles.mean(0)) / (styles.std(0) + 1e-6)
    classifier = nn.Sequential(nn.Linear(styles.shape[1], WIDTH), nn.SiLU(), nn.Linear(WIDTH, data.prompt_count))

    def loss_of(rows: Tensor) -> Tensor:
        return generalised_cross_entropy(classifier(styles[rows]), data.prompts[rows])

    train(classifier, loss_of, 1 / data.prompts.bincount()[data.prompts], SCHEDULE, "Looking for conflict samples")
    return classifier(styles).detach()


def find_conflicts(data: Dataset, known: Tensor | None = None, binding: bool = False) -> Conflicts:
    """A sample's environment is the class that its style points to.

    The run's `known` environments [N] replace those if they are `binding`, if several classes share each of them, or if
    the classifier gets most of its hardest samples right: then it has learnt the content, and not the shortcut.
    """
    logits = biased_logits(data)
    losses = F.cross_entropy(logits, data.prompts, reduction="none")
    found = pick_conflicts(losses, data.prompts, logits.argmax(1))
    if known is None:
        return found
    shared = 2 * len(known.unique()) <= data.prompt_count
    if binding or shared or found.aligned[found.rows].float().mean() > 0.5:
        return pick_conflicts(losses, data.prompts, known)
    return found
