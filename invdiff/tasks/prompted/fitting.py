"""From a base and its examples to environments and a guide, for any samples that answer prompts."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from invdiff.denoiser import Denoiser
from invdiff.environments import Environments, Factor, find_environments
from invdiff.environments.clusters import SMALLEST_CLUSTER
from invdiff.errors import InvdiffError, some_of
from invdiff.findings import cell_rows, describe
from invdiff.journal import note
from invdiff.method import Outcome, base_sampler, debias, pretrain
from invdiff.tasks.prompted.environment_file import read_environments, write_environments
from invdiff.tasks.prompted.examples import Examples, tidy
from invdiff.tasks.prompted.plugins import Backbone, is_trained
from invdiff.tasks.prompted.run import FactorRecord, PromptedRun
from invdiff.tasks.prompted.settings import PromptedSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Aim:
    """What the user has said of the environments, checked against the data. `GuideConfig` explains the last two."""

    supplied: Factor | None
    wanted: list[float] | None
    kept: list[int]

    @classmethod
    def of(cls, settings: PromptedSettings, examples: Examples) -> "Aim":
        if (settings.environment_count or 0) * SMALLEST_CLUSTER > len(examples.names):
            raise InvdiffError(
                f"{len(examples.names)} samples are too few for {settings.environment_count} environments: "
                f"each needs {SMALLEST_CLUSTER}."
            )
        for column in settings.attributes:
            examples.factor(column)
        supplied = None
        if settings.environment_file:
            supplied = read_environments(Path(settings.environment_file), examples.names)
        elif settings.environment_column:
            supplied = examples.factor(settings.environment_column)
        elif len(examples.prompts) < 2:
            raise InvdiffError(
                "A shortcut shows only across two or more prompts. With one, name the environments: "
                "--environments COLUMN or FILE.csv."
            )
        wanted = None
        if settings.shares and supplied:
            if set(settings.shares) != set(supplied.names):
                raise InvdiffError(f"--shares must name exactly these environments: {some_of(supplied.names, 64)}.")
            wanted = [settings.shares[name] / sum(settings.shares.values()) for name in supplied.names]
        return cls(supplied, wanted, kept_prompts(settings.keep, examples.prompts))


def kept_prompts(keep: Sequence[str], prompts: list[str]) -> list[int]:
    texts = {tidy(text) for text in keep}
    if unknown := sorted(texts.difference(prompts)):
        raise InvdiffError(f"--keep names {unknown[0]!r}, and the prompts are: {some_of(prompts, 12)}.")
    if len(texts) == len(prompts):
        raise InvdiffError("--keep names every prompt, which leaves nothing to balance.")
    return sorted(map(prompts.index, texts))


@dataclass(frozen=True)
class Fitted:
    environments: Environments
    outcome: Outcome
    record: dict[str, Any]
    """The fields that every `Manifest` has."""

    def write(self, run: PromptedRun[Any], folder: Path, examples: Examples, base: nn.Module | None) -> None:
        """Give `run` the model, and write its files. `base` is the part of the base that lives in the run."""
        run.sampler, run.factors = self.outcome.sampler, self.environments.factors
        run.write_model(folder, base)
        write_environments(folder / "environments.csv", examples, self.environments)
        run.draw_pictures(folder, examples)


def prepare_base(
    base: Denoiser, backbone: Backbone, examples: Examples, settings: PromptedSettings, steps: int
) -> None:
    """Train `base` for `steps`, unless the user has trained it or asks for another number."""
    data = examples.data
    note(base, data.samples, data.prompts)
    base_sampler(base, data, settings)  # It refuses a guidance scale that the model cannot take.
    if steps := settings.base_steps or (0 if is_trained(backbone) else steps):
        log.info(f"Training {settings.backbone} on {len(data):,} samples under {len(examples.prompts)} prompts.")
        pretrain(base, data, steps, settings.seed)


def fit_prompted(base: Denoiser, examples: Examples, aim: Aim, settings: PromptedSettings, train_guide: bool) -> Fitted:
    data, prompts = examples.data, examples.prompts
    log.info("Finding environments.")
    if aim.supplied and aim.wanted:
        # A mix can be unwanted without being tied to the prompts.
        environments = Environments((aim.supplied,))
    else:
        environments = find_environments(base, data, settings, aim.supplied)
    note(data.prompts, aim.wanted, aim.kept, *(factor.membership for factor in environments.factors))
    findings = describe(environments, data.prompts, prompts)
    outcome = Outcome(base_sampler(base, data, settings))
    if train_guide and not environments.objection:
        log.info("Training the guide.")
        outcome = debias(base, data, environments, settings, aim.wanted, aim.kept)
        findings.append(outcome.refusal or f"A guide was trained by the {settings.recipe} recipe.")
    guidance = outcome.sampler.guidance
    if train_guide and guidance is None:
        findings.append("The model is left as it was.")
    if guidance and aim.kept:
        findings.append(f"These prompts keep the data's mix: {some_of([repr(prompts[one]) for one in aim.kept])}.")
    record = {
        "settings": settings,
        "prompts": prompts,
        "data_fingerprint": examples.fingerprint(),
        "findings": findings,
        "shortcut_found": environments.objection is None if settings.recipe == "auto" else None,
        "factors": [
            FactorRecord(source=one.source, names=one.names, cells=cell_rows(one, data.prompts, prompts))
            for one in environments.factors
        ],
        "guide": guidance.config if guidance else None,
    }
    return Fitted(environments, outcome, record)
