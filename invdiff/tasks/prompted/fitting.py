"""From a base and its examples to environments and a guide, for any samples that answer prompts."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from invdiff.data import cross_table
from invdiff.denoiser import Denoiser
from invdiff.environments import Clues, Environments, find_environments
from invdiff.errors import some_of
from invdiff.findings import cell_rows
from invdiff.journal import note
from invdiff.method import Outcome, base_sampler, debias, pretrain
from invdiff.tasks.prompted.account import account_of
from invdiff.tasks.prompted.aim import Aim
from invdiff.tasks.prompted.environment_file import write_environments
from invdiff.tasks.prompted.examples import Examples
from invdiff.tasks.prompted.plugins import Backbone, is_trained
from invdiff.tasks.prompted.run import FactorRecord, PromptedRun
from invdiff.tasks.prompted.sentences import empty_cells, sentences, untested
from invdiff.tasks.prompted.settings import PromptedSettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitted:
    environments: Environments
    aim: Aim
    outcome: Outcome
    record: dict[str, Any]
    """The fields that every `Manifest` has."""

    def write(self, run: PromptedRun[Any], folder: Path, examples: Examples, base: nn.Module | None) -> None:
        """Give `run` the model, and write its files. `base` is the part of the base that lives in the run."""
        run.sampler, run.factors = self.outcome.sampler, self.environments.factors
        run.write_model(folder, base)
        write_environments(folder / "environments.csv", examples, self.environments, self.aim.wanted, self.aim.kept)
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


def fit_prompted(
    base: Denoiser,
    examples: Examples,
    aim: Aim,
    settings: PromptedSettings,
    train_guide: bool,
    clues: Clues | None = None,
    notes: Sequence[str] = (),
) -> Fitted:
    """`notes` are further sentences for the findings."""
    data, prompts = examples.data, examples.prompts
    log.info("Finding environments.")
    clues = replace(clues or Clues(), labels=aim.supplied, wanted=aim.wanted)
    environments = find_environments(base, data, settings, clues=clues)
    note(data.prompts, aim.wanted, aim.kept, environments.fixed, *(one.membership for one in environments.factors))
    tables = [(one, cross_table(data.prompts, one.labels, len(one.names))) for one in environments.factors]
    if account := account_of(environments, data.prompts, aim.attributes):
        headline, details = sentences(account, prompts, "what the model's own summaries show")
    else:
        headline, details = [], [untested(*pair) for pair in tables]
    empty = [sentence for pair in tables if not environments.objection for sentence in empty_cells(*pair, prompts)]
    findings = [*headline, *details, *empty, *aim.notes, *notes]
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
        "contents_fingerprint": examples.contents,
        "findings": findings,
        "headline": headline,
        "account": account,
        "shortcut_found": account and account.verdict == "found",
        "left_out": examples.left_out,
        "factors": [
            FactorRecord(source=one.source, names=one.names, cells=cell_rows(one, data.prompts, prompts))
            for one in environments.factors
        ],
        "guide": guidance.config if guidance else None,
    }
    return Fitted(environments, aim, outcome, record)
