"""A²'s first step: a deliberately biased classifier picks the samples that go against the shortcut."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.augment.styles import learn_styles
from invdiff.data import cross_table
from invdiff.method.classifier import generalised_cross_entropy

PICKED = 10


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


def is_aligned(classes: Tensor, environments: Tensor) -> Tensor:
    return environments == cross_table(classes, environments).argmax(1)[classes]


def pick_conflicts(losses: Tensor, classes: Tensor, environments: Tensor) -> Conflicts:
    aligned = is_aligned(classes, environments)
    hardest = (losses - aligned * (losses.max() + 1)).argsort(descending=True)
    return Conflicts(
        environments, aligned, torch.cat([hardest[classes[hardest] == one][:PICKED] for one in classes.unique()])
    )


def find_conflicts(styles: Tensor, classes: Tensor, known: Tensor | None = None, binding: bool = False) -> Conflicts:
    """A sample's environment is the class that its style points to.

    The run's `known` environments [N] replace those if they are `binding`, if several classes share each of them, or if
    the classifier gets most of their exceptions right: then it has learnt the content, and not the shortcut.
    """
    logits = learn_styles(styles, classes, generalised_cross_entropy, "Looking for conflict samples")(styles)
    losses = F.cross_entropy(logits, classes, reduction="none")
    found = pick_conflicts(losses, classes, logits.argmax(1).unique(return_inverse=True)[1])
    if known is None:
        return found
    shared = 2 * len(known.unique()) <= logits.shape[1]
    given = pick_conflicts(losses, classes, known)
    return given if binding or shared or found.aligned[~given.aligned].float().mean() > 0.5 else found
