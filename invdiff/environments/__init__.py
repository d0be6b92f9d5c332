"""Groupers: a denoiser and its data go in, and `Environments` come out."""

from dataclasses import replace
from functools import partial

from invdiff.data import Dataset
from invdiff.data.environments import Candidate, Environments, Factor, Finding, Verdict, labels_of
from invdiff.denoiser import Denoiser
from invdiff.engine.hardware import seed_for, seeded
from invdiff.environments.grouper import Clues, group
from invdiff.environments.named import Attribute
from invdiff.environments.regimes import find_regimes
from invdiff.environments.soft import soft_factor
from invdiff.environments.views import model_viewers
from invdiff.errors import InvdiffError
from invdiff.settings import Settings

__all__ = [
    "Attribute",
    "Candidate",
    "Clues",
    "Environments",
    "Factor",
    "Finding",
    "Verdict",
    "find_environments",
    "find_regimes",
    "group",
    "labels_of",
]


def find_environments(
    denoiser: Denoiser, data: Dataset, settings: Settings, supplied: Factor | None = None, clues: Clues | None = None
) -> Environments:
    """What follows the prompts in `data`. `supplied` labels and `clues` are what is known without the model."""
    clues = clues or Clues()
    if supplied is not None:
        if len(supplied.labels) != len(data):
            raise InvdiffError(f"There are {len(data)} samples but {len(supplied.labels)} environment labels.")
        clues = replace(clues, labels=[supplied])
    if settings.named_environments and not clues.requested:
        raise InvdiffError(f"No labels were given for the environments '{settings.named_environments[0]}'.")
    count = settings.environment_count
    with seeded(seed_for("grouping", settings.seed)):
        if not clues.requested and not settings.rules.balances:
            return Environments((soft_factor(denoiser, data, settings.rules, count, settings.dispersion),))
        found = group(data.prompts, clues, count, partial(model_viewers, denoiser, data, clues.views))
    # The paper's recipes take what they are given, and test nothing.
    return found if settings.rules.balances else Environments(found.factors)
