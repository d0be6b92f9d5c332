"""Groupers: a denoiser and its data go in, and `Environments` come out."""

from dataclasses import replace
from functools import partial

from invdiff.data import Dataset
from invdiff.denoiser import Denoiser
from invdiff.environments.grouper import Clues, group
from invdiff.environments.named import Attribute
from invdiff.environments.regimes import find_regimes
from invdiff.environments.result import Candidate, Environments, Factor, Finding, Verdict, labels_of
from invdiff.environments.soft import soft_factor
from invdiff.environments.views import model_viewers
from invdiff.errors import InvdiffError
from invdiff.hardware import seed_for, seeded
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
    "group",
    "labels_of",
]


def find_environments(
    denoiser: Denoiser, data: Dataset, settings: Settings, supplied: Factor | None = None, clues: Clues | None = None
) -> Environments:
    """With a single prompt and no clues the conditions count as continuous, and `auto` looks for regimes."""
    clues = clues or Clues()
    if supplied is not None:
        if len(supplied.labels) != len(data):
            raise InvdiffError(f"There are {len(data)} samples but {len(supplied.labels)} environment labels.")
        clues = replace(clues, labels=[supplied])
    if settings.named_environments and not clues.requested:
        raise InvdiffError(f"No labels were given for the environments '{settings.named_environments[0]}'.")
    count = settings.environment_count
    with seeded(seed_for("grouping", settings.seed)):
        if not clues.requested and settings.recipe != "auto":
            return Environments((soft_factor(denoiser, data, settings.recipe, count, settings.dispersion),))
        if not clues.requested and data.prompt_count == 1:
            return Environments((find_regimes(denoiser, data, count),))
        found = group(data.prompts, clues, count, partial(model_viewers, denoiser, data, clues.views))
    # The paper's recipes take what they are given, and test nothing.
    return found if settings.recipe == "auto" else Environments(found.factors)
