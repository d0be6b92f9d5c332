"""The stages of a fit that are the same for any samples that answer prompts."""

import logging
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import nn

from invdiff.data import Dataset, cross_table
from invdiff.data.environments import Environments
from invdiff.data.examples import Examples
from invdiff.engine.journal import NO_JOURNAL, Journal
from invdiff.environments import find_environments
from invdiff.environments.grouper import Clues
from invdiff.environments.tables import cell_rows
from invdiff.errors import some_of
from invdiff.findings.account import account_of
from invdiff.findings.sentences import empty_cells, sentences, untested
from invdiff.method.balance import Balance, Outcome
from invdiff.method.guidance import LEFT_ALONE
from invdiff.method.sampling import base_sampler
from invdiff.method.training import pretrain
from invdiff.pipeline import Job, Task
from invdiff.prompted.aim import Aim
from invdiff.prompted.environment_file import write_environments
from invdiff.prompted.run import FactorRecord, PromptedRun
from invdiff.runs.workspace import Workspace
from invdiff.settings.prompted import PromptedSettings

log = logging.getLogger(__name__)


class PromptedTask[Saved: PromptedRun[Any]](Task[Outcome, Saved]):
    settings: PromptedSettings
    examples: Examples
    aim: Aim
    clues = Clues()
    notes: Sequence[str] = ()
    """Further sentences for the findings."""
    base_steps = 0
    """What the base is trained for, unless the settings give another number."""

    @abstractmethod
    def make_run(self, record: dict[str, Any], environments: Environments, outcome: Outcome, job: Job) -> Saved:
        """`record` holds the fields that every `Manifest` has."""

    @property
    def stored_base(self) -> nn.Module | None:
        """The part of the base that lives in the run."""
        return self.base

    def encode(self, job: Job) -> Dataset:
        return self.examples.data

    def train_base(self, data: Dataset, journal: Journal) -> None:
        base_sampler(self.base, data, self.settings)  # It refuses a guidance scale that the model cannot take.
        if steps := self.settings.base_steps or self.base_steps:
            log.info(f"Training {self.settings.backbone} on {len(data):,} samples under {data.prompt_count} prompts.")
            pretrain(self.base, data, steps, self.settings.seed, journal)

    def group(self, data: Dataset) -> Environments:
        clues = replace(self.clues, labels=self.aim.supplied, wanted=self.aim.wanted)
        return find_environments(self.base, data, self.settings, clues=clues)

    def goal(self, data: Dataset, environments: Environments, journal: Journal) -> Balance:
        return Balance(self.base, data, environments, self.settings, self.aim.wanted, self.aim.kept, journal)

    def _guide_sentences(self, environments: Environments, outcome: Outcome) -> list[str]:
        if not (guidance := outcome.sampler.guidance):
            reason = [] if environments.objection else [str(outcome.refusal)]
            return [*outcome.notes, *reason, "The model is left as it was."]
        made = f"A guide was trained by the {self.settings.recipe} recipe."
        if wordings := [repr(one) for factor in guidance.config.wordings for one in factor]:
            made = f"The guide adds words to the prompt: {some_of(wordings, 12)}."
            if any(LEFT_ALONE not in own for own in guidance.config.unasked.values()):
                made += " A prompt gets none for a value that it nearly always draws anyway."
        kept = some_of([repr(self.examples.prompts[one]) for one in self.aim.kept])
        if shares := self.settings.shares:
            mix = [f"{share / sum(shares.values()):.0%} {name!r}" for name, share in shares.items() if share]
            made += f" It aims at {some_of(mix, 12)}."
        return [made, *outcome.notes, *([f"These prompts are not balanced: {kept}."] if kept else [])]

    def _record(self, environments: Environments, outcome: Outcome, guided: bool) -> dict[str, Any]:
        examples, aim, guidance = self.examples, self.aim, outcome.sampler.guidance
        numbers, prompts = examples.data.prompts, examples.prompts
        tables = [(one, cross_table(numbers, one.labels, len(one.names))) for one in environments.factors]
        if account := account_of(environments, numbers, aim.attributes):
            headline, details = sentences(account, prompts, "what the model's own summaries show", aim.wanted)
        else:
            headline, details = [], [untested(*pair) for pair in tables]
        details += [
            line
            for pair in tables
            if not (environments.objection or outcome.made)
            for line in empty_cells(*pair, prompts)
        ]
        details += [*aim.notes, *self.notes, *(self._guide_sentences(environments, outcome) if guided else ())]
        return {
            "settings": self.settings,
            "prompts": prompts,
            "data_fingerprint": examples.fingerprint(),
            "contents_fingerprint": examples.contents,
            "findings": headline + details,
            "headline": headline,
            "account": account,
            "shortcut_found": account and account.verdict == "found",
            "left_out": examples.left_out,
            "factors": [
                FactorRecord(source=one.source, names=one.names, cells=cell_rows(one, numbers, prompts))
                for one in environments.factors
            ],
            "guide": guidance.config if guidance else None,
        }

    def save(self, environments: Environments, result: Outcome, job: Job) -> Saved:
        run = self.make_run(self._record(environments, result, job.guided), environments, result, job)
        run.sampler, run.factors = replace(result.sampler, journal=NO_JOURNAL), environments.factors
        run.write_model(job.scratch, self.stored_base)
        aim = self.aim
        write_environments(job.scratch / "environments.csv", self.examples, environments, aim.wanted, aim.kept)
        run.draw_pictures(job.scratch, self.examples, job.journal)
        return run

    def measure(self, run: Saved, workspace: Workspace) -> None:
        run.measure(self.examples, workspace)
