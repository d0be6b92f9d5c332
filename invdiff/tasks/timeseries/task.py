"""Series, for a forecaster that invdiff trains or imports."""

import copy
import logging
from functools import cached_property
from typing import Any

import numpy as np

from invdiff.backbones.forecast.forecaster import Forecaster
from invdiff.backbones.forecast.pytorch_ts import ImportedTimeGrad
from invdiff.backbones.plugins import Backbone
from invdiff.data import Dataset
from invdiff.data.environments import Environments
from invdiff.engine.hardware import seeded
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
from invdiff.runs.workspace import Workspace
from invdiff.settings.series import SeriesSettings
from invdiff.tasks.timeseries.descriptions import describe_data, describe_split, environment_tables, write_windows
from invdiff.tasks.timeseries.domains import WOODS_NAMES, Domains
from invdiff.tasks.timeseries.fallback import Fallback, find_leans
from invdiff.tasks.timeseries.goal import Robustness, Tuned
from invdiff.tasks.timeseries.model import Model
from invdiff.tasks.timeseries.noise import fit_loadings
from invdiff.tasks.timeseries.run import SeriesManifest, SeriesRun
from invdiff.tasks.timeseries.saving import Update, as_lists, save_models
from invdiff.tasks.timeseries.split import Split
from invdiff.tasks.timeseries.tuning import Validation, best_length, thinned
from invdiff.tasks.timeseries.windows import Cutter

PROBES = 16
UPDATED = (
    "The scores are of a model that never saw the test period. Forecasts from the end of the data on use a second "
    "one, trained in the same way with it."
)

log = logging.getLogger(__name__)


def completed(settings: SeriesSettings, panel: Panel) -> SeriesSettings:
    """The settings, with what the data itself says about its zone, covariates and split."""
    declared = [name for name in panel.covariates if name.startswith(KNOWN_FIELD)]
    found: dict[str, Any] = {
        "covariates": list(dict.fromkeys(settings.covariates + declared)),
        "timezone": zone_of(panel.times.tz),
    }
    split = AUSELEC_SPLIT if settings.data == "auselec" and not (settings.validate_from or settings.test_from) else {}
    return settings.model_copy(update=found | split | ({"timezone": settings.timezone} if settings.timezone else {}))


def read_series(settings: SeriesSettings, data: Any) -> tuple[Panel, Domains, SeriesSettings]:
    """`data` is used if it is in memory. Codes for gaps that the user has not named are left for a split to find."""
    if data is None:
        settings = settings.model_copy(update={"data": "sample"})
    reading = settings.model_copy(update={"missing": settings.missing or ["none"]})
    panel = read_panel(settings.data or data, reading, settings.label_columns)
    panel, settings = panel.between(0, panel.end), completed(settings, panel)
    return panel, Domains.of(panel, settings), settings


class SeriesTask(Task[Tuned, SeriesRun]):
    base: Forecaster
    settings: SeriesSettings

    def __init__(self, split: Split) -> None:
        self.split, self.base, self.settings = split, split.base, split.settings
        self.model = Model(split.base)

    @classmethod
    def read(cls, settings: SeriesSettings, data: Any, backbone: Backbone | None = None) -> SeriesTask:
        panel, domains, settings = read_series(settings, data)
        number = None if settings.holdout_domain is None else domains.number_of(settings.holdout_domain)
        if number is not None and not ((domains.labels == number) & panel.observed).any():
            name = domains.names[number]
            advice = " Name their country with --holidays." if name == WOODS_NAMES[0] and not settings.holidays else ""
            raise InvdiffError(f"The data has no values in the domain {name}.{advice}")
        return cls(Split(panel, domains, number, settings, backbone))

    @cached_property
    def findings(self) -> list[str]:
        return describe_data(self.split) + describe_split(self.split)

    def encode(self, job: Job) -> Dataset:
        log.info(" ".join(self.findings))
        return self.split.dataset()

    def train_base(self, data: Dataset, journal: Journal) -> None:
        """One that was imported is left exactly as it came."""
        validation, untrained = self.split.validation, copy.deepcopy(self.base.state_dict())

        def train_for(steps: int) -> tuple[float, np.ndarray]:
            self.base.load_state_dict(untrained)
            train_base(self.base, data, steps, self.settings.seed, journal)
            return validation.trial_of_base(self.model)

        if not (steps := self.settings.base_steps):
            return
        if self.split.length_given:
            spread = train_for(steps)[0]
        else:
            self.settings.base_steps, spread = best_length(self.base, train_for, steps)
        self.model = Model(self.base, spread, loadings=fit_loadings(self.split.cutter, self.split.origins))

    def group(self, data: Dataset) -> Environments:
        settings, split = self.settings, self.split
        if split.supplied or not settings.rules.balances:
            return find_environments(self.base, data, settings, split.supplied or None)
        regimes = find_regimes(self.base, data, settings.environment_count, settings.seed)
        domains = () if settings.environment_count else (split.factor_of("domains", split.domains),)
        return Environments((regimes, *domains))

    def goal(self, data: Dataset, environments: Environments, journal: Journal) -> Fallback | Robustness:
        if self.leans:
            return Fallback(self.split, self.model, self.leans, journal)
        return Robustness(self.split, self.model, data, environments.factors, journal)

    @cached_property
    def leans(self) -> dict[str, str]:
        """Those of the trained base."""
        return find_leans(self.split) if self.settings.guards_inputs else {}

    def prepared(self, journal: Journal = NO_JOURNAL) -> Fallback | Robustness:
        """The stages up to the goal, for a study that trains several guides and saves none."""
        data = self.split.dataset()
        journal.depend_on(self.base, data.samples, data.conditions)
        self.train_base(data, journal)
        return self.goal(data, self.group(data), journal)

    def brought_up_to_date(self, scored: Model, journal: Journal = NO_JOURNAL) -> Model:
        """The same fit on all the data, with every choice as it was made for `scored`."""
        later = SeriesTask(self.split.to_the_end())
        split, data, later.leans = later.split, later.split.dataset(), self.leans
        journal.depend_on(data.samples, data.conditions)
        train_base(later.base, data, later.settings.base_steps or 0, self.settings.seed, journal)
        guidance = None
        if scored.guidance:
            goal = later.goal(data, Environments(()) if self.leans else later.group(data), journal)
            with seeded(self.settings.seed):
                guidance = goal.train_guide(goal.make_exceptions()).adjusted(delta=scored.guidance.config.delta)
        # The new model has seen everything, so its spread comes from the old one's errors, now with the test period's.
        cutter = Cutter(self.base, split.inputs, split.cutter.panel)
        tested = cutter.places(split.scored, split.origins[split.origins >= split.test_start])
        places = thinned(np.vstack([self.split.validation.places, tested]), self.base.most_evaluated // 2)
        factor = Validation(cutter, places, self.settings.seed).trial_of_base(scored.at_strength(0))[0]
        loadings = fit_loadings(split.cutter, split.origins)
        return Model(
            later.base, factor * scored.spread, guidance, factor * scored.guided_spread, loadings, scored.failures
        )

    def save(self, environments: Environments, result: Tuned, job: Job) -> SeriesRun:
        split, model, base = self.split, result.model, self.base
        unchanged = "The model is left as it was." if job.guided and not model.guidance else None
        latest = update = None
        if not self.settings.weights:
            log.info("Bringing the model up to date.")
            latest = self.brought_up_to_date(model, job.journal)
            update = Update.of(latest, str(split.panel.clock[-1]))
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
            loadings=as_lists(model.loadings),
            failures=model.failures,
            update=update,
            findings=[*self.findings, *filter(None, [result.verdict, unchanged]), *[UPDATED] * bool(update)],
            environments=environment_tables(environments.factors, result.weights),
            fitted_values=(probes, split.panel.fingerprint(probes)),
        )
        save_models(job.scratch, model, latest)
        write_manifest(job.scratch, manifest.model_dump(), job.folder)
        write_windows(job.scratch / "environments.csv", split, environments.factors, result.weights)
        return SeriesRun(job.folder, manifest, model, latest)

    def measure(self, run: SeriesRun, workspace: Workspace) -> None:
        crps = run.measure(self.split.panel, self.split.domains, workspace)["crps"].sel(over="all")
        workspace.journal.log({f"metrics/crps_{one.model.item()}": one.item() for one in crps})
