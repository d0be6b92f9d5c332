"""Series, for a forecaster that invdiff trains or imports."""

import copy
import logging
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from invdiff.backbones.forecast.forecaster import Forecaster
from invdiff.backbones.forecast.pytorch_ts import ImportedTimeGrad
from invdiff.backbones.plugins import Backbone
from invdiff.data import Dataset
from invdiff.data.environments import Environments
from invdiff.engine.journal import NO_JOURNAL, Journal
from invdiff.environments import find_environments
from invdiff.environments.regimes import find_regimes
from invdiff.errors import InvdiffError
from invdiff.method.training import train_base
from invdiff.pipeline import Job, Task
from invdiff.readers.series.panel import Panel
from invdiff.readers.series.sources import AUSELEC_SPLIT, read_panel
from invdiff.readers.series.tables import KNOWN_FIELD
from invdiff.readers.series.times import zone_of
from invdiff.runs.folder import write_manifest
from invdiff.runs.weights import save_networks
from invdiff.runs.workspace import Workspace
from invdiff.settings.series import SeriesSettings
from invdiff.tasks.timeseries.descriptions import describe_data, describe_split, environment_tables, write_windows
from invdiff.tasks.timeseries.domains import WOODS_NAMES, Domains
from invdiff.tasks.timeseries.goal import Robustness, Tuned
from invdiff.tasks.timeseries.model import Model
from invdiff.tasks.timeseries.run import SeriesManifest, SeriesRun
from invdiff.tasks.timeseries.split import Split
from invdiff.tasks.timeseries.tuning import best_length

PROBES = 16
MOST_CATEGORIES = 12
RAREST_CATEGORY = 0.005

log = logging.getLogger(__name__)


def completed(settings: SeriesSettings, panel: Panel) -> SeriesSettings:
    """The settings, with what the data itself says about its zone, covariates and split."""
    declared = [name for name in panel.covariates if name.startswith(KNOWN_FIELD)]
    found: dict[str, Any] = {
        "covariates": list(dict.fromkeys(settings.covariates + declared)),
        "timezone": zone_of(panel.times.tz),
    }
    found["ignore"] = [*settings.ignore, *(name for name in panel.idle if name not in found["covariates"])]
    found["missing"] = settings.missing or [f"{code:.10g}" for code in panel.codes]
    split = AUSELEC_SPLIT if settings.data == "auselec" and not (settings.validate_from or settings.test_from) else {}
    return settings.model_copy(update=found | split | ({"timezone": settings.timezone} if settings.timezone else {}))


def with_useful_covariates(panel: Panel, settings: SeriesSettings) -> Panel:
    """Without idle columns that the user has not asked for, and with a flag for each common value of a category."""
    idle = {name: reason for name, reason in panel.idle.items() if name not in settings.covariates}
    names = [name for name in panel.covariates if name not in idle]
    notes = [f"The column '{name}' {reason}, so it is not used." for name, reason in idle.items()]
    for column in panel.categories:
        shares = pd.Series(panel.labels[column][panel.observed]).value_counts(normalize=True)
        common = shares[shares.between(RAREST_CATEGORY, 1 - RAREST_CATEGORY)].index[:MOST_CATEGORIES]
        names += [f"{column}={value}" for value in common]
        notes += (
            [] if len(common) else [f"The column '{column}' has no value that is common and varies, so it is not used."]
        )
    return replace(panel.with_covariates(names), notes=(*panel.notes, *notes))


def read_series(settings: SeriesSettings, data: Any) -> tuple[Panel, Domains, SeriesSettings]:
    """`data` is used if it is in memory."""
    if data is None:
        settings = settings.model_copy(update={"data": "sample"})
    panel = read_panel(settings.data or data, settings, settings.label_columns)
    panel, settings = with_useful_covariates(panel.between(0, panel.end), settings), completed(settings, panel)
    return panel, Domains.of(panel, settings), settings


class SeriesTask(Task[Tuned, SeriesRun]):
    base: Forecaster
    settings: SeriesSettings

    def __init__(self, split: Split) -> None:
        self.split, self.base, self.settings = split, split.base, split.settings
        self.model = Model(split.base)

    @classmethod
    def read(cls, settings: SeriesSettings, data: Any, backbone: "Backbone | None" = None) -> "SeriesTask":
        panel, domains, settings = read_series(settings, data)
        number = None if settings.holdout_domain is None else domains.number_of(settings.holdout_domain)
        if number is not None and not ((domains.labels == number) & panel.observed).any():
            name = domains.names[number]
            advice = " Name their country with --holidays." if name == WOODS_NAMES[0] and not settings.holidays else ""
            raise InvdiffError(f"The data has no values in the domain {name}.{advice}")
        return cls(Split(panel, domains, number, settings, backbone))

    @cached_property
    def findings(self) -> list[str]:
        return describe_data(self.split.panel, self.split.domains, self.settings) + describe_split(self.split)

    def encode(self, job: Job) -> Dataset:
        log.info(" ".join(self.findings))
        return self.split.dataset()

    def train_base(self, data: Dataset, journal: Journal) -> None:
        """One that was imported is left exactly as it came."""
        validation, untrained = self.split.validation, copy.deepcopy(self.base.state_dict())

        def train_for(steps: int) -> tuple[float, float]:
            self.base.load_state_dict(untrained)
            train_base(self.base, data, steps, self.settings.seed, journal)
            return validation.trial_of_base(self.model)

        if not (steps := self.settings.base_steps):
            return
        if self.split.length_given:
            spread = train_for(steps)[0]
        else:
            self.settings.base_steps, spread = best_length(self.base, train_for, steps, validation.origin_count)
        self.model = replace(self.model, spread=spread)

    def group(self, data: Dataset) -> Environments:
        settings, split = self.settings, self.split
        if split.supplied or not settings.rules.balances:
            return find_environments(self.base, data, settings, split.supplied or None)
        regimes = find_regimes(self.base, data, settings.environment_count, settings.seed)
        domains = () if settings.environment_count else (split.factor_of("domains", split.domains),)
        return Environments((regimes, *domains))

    def goal(self, data: Dataset, environments: Environments, journal: Journal) -> Robustness:
        return Robustness(self.split, self.model, data, environments.factors, journal)

    def prepared(self, journal: Journal = NO_JOURNAL) -> Robustness:
        """The stages up to the goal, for a study that trains several guides and saves none."""
        data = self.split.dataset()
        journal.depend_on(self.base, data.samples, data.conditions)
        self.train_base(data, journal)
        return self.goal(data, self.group(data), journal)

    def save(self, environments: Environments, result: Tuned, job: Job) -> SeriesRun:
        split, model, base = self.split, result.model, self.base
        unchanged = "The model is left as it was." if job.guided and not model.guidance else None
        trained_on = np.flatnonzero(split.scored[0])
        probes = trained_on[:: 1 + len(trained_on) // PROBES].tolist()
        manifest = SeriesManifest(
            settings=self.settings,
            step=split.panel.step,
            utc_offsets=split.panel.utc_offsets,
            test_start=str(split.panel.stamps(split.test_start)),
            held_out=None if split.held_out is None else split.domains.names[split.held_out],
            shape=base.shape if isinstance(base, ImportedTimeGrad) else base.layout,  # type: ignore[arg-type]
            inputs=split.inputs,
            spread=model.spread,
            guided_spread=model.guided_spread,
            guide=model.guidance.config if model.guidance else None,
            findings=[*self.findings, *filter(None, [result.verdict, unchanged])],
            environments=environment_tables(environments.factors, result.weights),
            fitted_values=(probes, split.panel.fingerprint(probes)),
        )
        save_networks(job.scratch, base, model.guidance)
        write_manifest(job.scratch, manifest.model_dump(), job.folder)
        write_windows(job.scratch / "environments.csv", split, environments.factors, result.weights)
        return SeriesRun(job.folder, manifest, model)

    def measure(self, run: SeriesRun, workspace: Workspace) -> None:
        crps = run.measure(self.split.panel, self.split.domains, workspace)["crps"].sel(over="all")
        workspace.journal.log({f"metrics/crps_{one.model.item()}": one.item() for one in crps})
