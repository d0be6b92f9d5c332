"""Every fit, of any modality, is these stages in this order. A task supplies what differs."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from invdiff.data import Dataset
from invdiff.data.environments import Environments
from invdiff.denoiser.model import Denoiser
from invdiff.engine.hardware import seeded
from invdiff.engine.journal import Journal
from invdiff.method.goal import Goal
from invdiff.runs.run import Run
from invdiff.runs.workspace import Workspace
from invdiff.settings.method import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """One command's run `folder`, the `scratch` folder whose files will move there, and its journal."""

    folder: Path
    scratch: Path
    journal: Journal
    guided: bool
    """False for an audit of a model."""


class Task[Result, Saved: Run[Any]](ABC):
    """Making one reads and checks the user's files, and builds or loads the base. It does no long work."""

    base: Denoiser
    settings: Settings

    @abstractmethod
    def encode(self, job: Job) -> Dataset:
        """The data as the base takes it."""

    @abstractmethod
    def train_base(self, data: Dataset, journal: Journal) -> None:
        """Unless it came trained."""

    @abstractmethod
    def group(self, data: Dataset) -> Environments: ...

    @abstractmethod
    def goal(self, data: Dataset, environments: Environments, journal: Journal) -> Goal[Result]: ...

    @abstractmethod
    def save(self, environments: Environments, result: Result, job: Job) -> Saved:
        """Write the model and the findings to `job.scratch`."""

    @abstractmethod
    def measure(self, run: Saved, workspace: Workspace) -> None:
        """Write the run's metrics and report."""


def fit[Saved: Run[Any]](
    read: Callable[[], Task[Any, Saved]], workspace: Workspace, overwrite: bool, guided: bool
) -> Saved:
    journal = workspace.journal
    with workspace.staged(replace=overwrite, new_run=True) as scratch:
        job = Job(workspace.folder, scratch, journal, guided)
        task = read()
        journal.depend_on(task.base)
        data = task.encode(job)
        journal.depend_on(data.samples, data.conditions, data.prompts, data.percepts)
        task.train_base(data, journal)

        log.info("Finding environments.")
        environments = task.group(data)
        journal.depend_on(environments.fixed, *(factor.membership for factor in environments.factors))
        goal = task.goal(data, environments, journal)
        result = goal.without_guide()
        if guided and not goal.objection:
            with seeded(task.settings.seed):
                if (cheapest := goal.untrained_guide()) is not None:
                    result = cheapest
                else:
                    draws = goal.make_exceptions()
                    log.info("Training the guide.")
                    guidance = goal.train_guide(draws)
                    result = goal.calibrate_and_check(guidance, draws)
        run = task.save(environments, result, job)

    # The model is safely stored by now, so a failure from here on loses no training.
    log.info("Measuring.")
    task.measure(run, workspace)
    return run
