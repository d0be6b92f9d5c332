"""Groupers: a denoiser and its data go in, and `Environments` come out."""

from invdiff.data import Dataset, cross_table
from invdiff.denoiser import Denoiser
from invdiff.environments.auto import find_shortcuts
from invdiff.environments.clusters import follows_prompts
from invdiff.environments.regimes import find_regimes
from invdiff.environments.result import Environments, Factor, labels_of
from invdiff.environments.soft import soft_factor
from invdiff.errors import InvdiffError
from invdiff.hardware import seed_for, seeded
from invdiff.settings import Settings

__all__ = ["Environments", "Factor", "find_environments", "labels_of"]

# One column that the user chose needs less proof than the best of many partitions.
SUPPLIED_SIGNIFICANCE = 0.05


def find_environments(
    denoiser: Denoiser, data: Dataset, settings: Settings, supplied: Factor | None = None
) -> Environments:
    """With a single prompt the conditions count as continuous, and `auto` looks for regimes, not shortcuts."""
    continuous = data.prompt_count == 1
    if supplied is not None:
        if len(supplied.labels) != len(data):
            raise InvdiffError(f"There are {len(data)} samples but {len(supplied.labels)} environment labels.")
        table = cross_table(data.prompts, supplied.labels)
        if settings.recipe == "auto" and not continuous and not follows_prompts(table, SUPPLIED_SIGNIFICANCE):
            return Environments((supplied,), f"the prompts use the values of '{supplied.source}' alike, within chance")
        return Environments((supplied,))
    if settings.environment_column:
        raise InvdiffError(f"No labels were given for the environments '{settings.environment_column}'.")
    with seeded(seed_for("grouping", settings.seed)):
        if settings.recipe == "auto" and continuous:
            return Environments((find_regimes(denoiser, data, settings.environment_count),))
        if settings.recipe == "auto":
            return find_shortcuts(denoiser, data, settings.environment_count)
        factor = soft_factor(denoiser, data, settings.recipe, settings.environment_count, settings.dispersion)
        return Environments((factor,))
