"""A fitted forecasting run: forecasting from it, measuring it, and its files."""

import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from invdiff.backbones.forecast.layout import Layout
from invdiff.backbones.forecast.pytorch_ts import Architecture, ImportedTimeGrad
from invdiff.engine.hardware import best_device, seeded
from invdiff.errors import InvdiffError, reading
from invdiff.method.guidance import Guidance, GuideConfig
from invdiff.readers.series.panel import Panel
from invdiff.readers.series.sources import Source, read_panel
from invdiff.readers.series.times import step_of
from invdiff.runs.export import export_run
from invdiff.runs.folder import MANIFEST, check_unchanged, stamp
from invdiff.runs.overlaps import check_apart
from invdiff.runs.report import Section, write_report
from invdiff.runs.run import Run, RunRecord, read_record
from invdiff.runs.workspace import Workspace, new_file, working
from invdiff.settings.backbones import BACKBONES
from invdiff.settings.options import takes
from invdiff.settings.paths import StrPath
from invdiff.settings.requests import DEFAULT_PATHS, EvaluateRequest, ForecastRequest
from invdiff.settings.series import NAMED_DATA, Reading, SeriesSettings
from invdiff.tasks.timeseries import backtests, leans, reporting, yardsticks
from invdiff.tasks.timeseries.backtests import read_metrics, write_metrics
from invdiff.tasks.timeseries.bases import untrained_base
from invdiff.tasks.timeseries.domains import Domains
from invdiff.tasks.timeseries.forecasts import conform, forecast_at, forecast_ends, with_room, write_quantiles
from invdiff.tasks.timeseries.inputs import Inputs
from invdiff.tasks.timeseries.model import Model
from invdiff.tasks.timeseries.predictor import TablePredictor
from invdiff.tasks.timeseries.saving import Update, as_array, load_latest, load_weights
from invdiff.tasks.timeseries.windows import Cutter

log = logging.getLogger(__name__)


class SeriesManifest(RunRecord):
    task: Literal["timeseries"] = "timeseries"
    settings: SeriesSettings
    step: str
    utc_offsets: list[float]
    test_start: str
    held_out: str | None
    shape: Layout | Architecture
    inputs: Inputs
    spread: float
    guided_spread: float
    guide: GuideConfig | None
    loadings: list[list[float]] | None = None
    failures: list[list[str]] = Field(default_factory=list)
    update: Update | None = None
    """None for an imported model, and before format 5."""
    environments: dict[str, list[list[str]]]
    exported: bool = False
    fitted_values: tuple[list[int], str] | None = None
    """A few of the steps that were trained on, and their fingerprint."""


class SeriesRun(Run[SeriesManifest]):
    PICTURES: ClassVar[dict[str, str]] = {"Forecasts": "forecasts.png"}

    def __init__(self, path: Path, manifest: SeriesManifest, model: Model, latest: Model | None = None) -> None:
        super().__init__(path, manifest)
        self.model, self.latest = model, latest or model

    def model_at(self, panel: Panel, origin: int) -> Model:
        """The latest model, unless it was trained on what is to be forecast."""
        update = self.manifest.update
        return self.latest if update and panel.clock[origin] > pd.Timestamp(update.until) else self.model

    @property
    def has_guide(self) -> bool:
        return self.model.guidance is not None

    @property
    def evaluation(self) -> xr.Dataset:
        check_unchanged(self.path, self.stamp)
        return read_metrics(self.path / "metrics.json", "Evaluate the run to write it again.")

    def tables(self, scores: xr.Dataset | None = None) -> dict[str, list[list[str]]]:
        scores = self.evaluation if scores is None else scores
        return (
            {
                "CRPS by domain": reporting.domain_rows(scores),
                "On the test period": backtests.summary_rows(scores, self.manifest.held_out),
            }
            | leans.lean_table(scores)
            | reporting.series_table(scores)
        )

    def headline(self, scores: xr.Dataset | None = None) -> list[str]:
        imported = self.manifest.settings.weights is not None
        scores = self.evaluation if scores is None else scores
        return reporting.headline(scores, self.manifest.held_out, imported) + leans.lean_sentences(scores)

    def read(self, data: Source | None, options: dict[str, Any], labels: Sequence[str] = ()) -> Panel:
        manifest, settings = self.manifest, self.manifest.settings
        source = settings.data if data is None else data
        if data is None and manifest.exported and source not in NAMED_DATA:
            raise InvdiffError(f"{self.path} is an export, which knows no data. Give the history with --data.")
        if source is None:
            raise InvdiffError("The run was fitted on data in memory. Pass that data again.")
        how = Reading.parse(settings.model_dump(include=set(Reading.model_fields) - {"ignore"}) | options)
        unused = [name for name in settings.ignore if name not in how.ignore]
        panel = read_panel(source, how, labels, unused, spare_labels=settings.label_columns)
        if panel.utc_offsets and not how.timezone and not set(panel.utc_offsets) & set(manifest.utc_offsets):
            raise InvdiffError(
                f"These times are at UTC{panel.utc_offsets[0]:+g}, which is not the clock that the model was "
                "trained on. Name that clock with --timezone."
            )
        if data is None and not self._was_fitted_on(panel):
            log.warning(f"{source} no longer holds the values that the run was fitted on. It is used as it is.")
        return conform(panel, self.model, manifest.inputs, manifest.step)

    def _was_fitted_on(self, panel: Panel) -> bool:
        """Later rows may have been added. Runs of formats 1 to 3 cannot tell."""
        fitted = self.manifest.fitted_values
        return fitted is None or panel.fingerprint(fitted[0]) == fitted[1]

    @takes(ForecastRequest)
    def forecast(self, request: ForecastRequest) -> xr.DataArray:
        """samples(series, origin, step, sample) from each time in `at`, or from the end of the data."""
        return self._forecast(request)

    def _forecast(self, request: ForecastRequest) -> xr.DataArray:
        data, at, file = request.data, request.at, request.out and request.out.expanduser()
        if file:
            if file.suffix.lower() not in (".nc", ".csv"):
                raise InvdiffError(f"{file} must end in .nc, for samples, or .csv, for quantiles.")
            given = [data] if isinstance(data, str | os.PathLike) and data not in NAMED_DATA else []
            check_apart(file, [*self.inputs, *given])
            if file.exists() and not request.overwrite:
                raise InvdiffError(f"{file} exists. Choose another --out, or pass --overwrite.")
        panel = self.read(data, request.model_dump(include=set(Reading.model_fields), exclude_unset=True))
        ahead, order = (
            with_room(panel, 1, self.manifest.inputs),
            request.date_order or self.manifest.settings.date_order,
        )
        times = list(at) if pd.api.types.is_list_like(at) else [] if at is None else [at]
        origins = [step_of(time, ahead.times, ahead.clock, order, exact=True) for time in times]
        inputs, origins = self.manifest.inputs, list(dict.fromkeys(origins))
        models = [self.model_at(ahead, one).at_strength(request.delta) for one in origins or [panel.end]]
        if origins:
            samples = forecast_at(models, inputs, panel, origins, request.num, request.seed)
        else:
            samples = forecast_ends(models[0], inputs, panel, request.num, request.seed)
        if file:
            with new_file(file, request.overwrite) as scratch:
                if file.suffix.lower() == ".nc":
                    # HDF5 crashes the process if a write of its own fails.
                    scratch.write_bytes(samples.to_netcdf(engine="h5netcdf"))
                else:
                    write_quantiles(scratch, samples, panel, inputs)
        return samples

    def predictor(self, *, delta: float | None = None, seed: int = 0) -> SeriesPredictor:
        return SeriesPredictor(self, delta, seed)

    @takes(EvaluateRequest)
    def evaluate(self, request: EvaluateRequest) -> xr.Dataset:
        """Score `num` sample paths a forecast from the test period's start on, and update the run's files."""
        request.refuse_judges()
        if request.attributes:
            raise InvdiffError("--attribute is for images and tables.")
        paths = ForecastRequest.parse({"num": request.num or DEFAULT_PATHS}).num
        if self.manifest.exported:
            raise InvdiffError(f"{self.path} is an export, which is not measured. Use the run that it came from.")
        settings = self.manifest.settings
        panel = self.read(request.data, {}, [settings.domain_column] if settings.domain_column else [])
        with working(self.path, "evaluate") as workspace:
            check_unchanged(self.path, self.stamp)
            return self.measure(panel, Domains.of(panel, settings), workspace, paths, self._origin(request.data, panel))

    def _origin(self, data: Source | None, panel: Panel) -> dict[str, str]:
        """What the scores are of, where that is not the data that the run was fitted on."""
        series, own = reporting.describe_series(panel), self.manifest.settings.data
        path = Path(data).expanduser().resolve() if isinstance(data, str | os.PathLike) else None
        if (data is None or str(path) == own) and series in self.findings and self._was_fitted_on(panel):
            return {}
        name = path.name if path else "the run's file as it is now" if data is None else "data from memory"
        about = {"scored_on": f"These scores are for {name}: {series} The findings describe the data that was fitted."}
        return about | ({"file": path.name} if path else {})

    def export(self, out: StrPath) -> Path:
        """Write the model and a model card to the new folder `out`, with nothing of the training data."""
        return export_run(self, out)

    def measure(
        self,
        panel: Panel,
        domains: Domains,
        workspace: Workspace,
        paths: int = DEFAULT_PATHS,
        origin: dict[str, str] | None = None,
    ) -> xr.Dataset:
        from invdiff.tasks.timeseries.charts import FANS, draw_fans

        manifest, self.stamp = self.manifest, stamp(self.path)
        cutter = Cutter(self.model.base, manifest.inputs, panel)
        held_out = domains.names.index(manifest.held_out) if manifest.held_out in domains.names else None
        start = step_of(manifest.test_start, panel.times, panel.clock, None)
        origins = backtests.test_origins(cutter, domains, start, held_out)
        unseen = (np.arange(len(panel.times)) >= start) | (domains.labels == held_out)
        scored = Domains(domains.names, np.where(unseen, domains.labels, -1))
        models = {"base": self.model.at_strength(0)} | ({"guided": self.model} if self.has_guide else {})
        with workspace.staged(replace=True) as scratch:
            seed = manifest.settings.seed + 10
            tests = {
                name: backtests.backtest(one, cutter, scored, origins, paths, seed) for name, one in models.items()
            }
            scores = backtests.by_domain(tests, domains.names)
            scores.update(yardsticks.margins(tests, domains.names, list(scores["domain"].values)))
            scores.update(yardsticks.baselines(panel, tests, origins, start, manifest.inputs.season))
            if not manifest.settings.weights:
                scores.update(leans.measure_leans(models, cutter, scored, origins, seed))
            if self.model.failures:
                scores.attrs["guarded"] = self.model.failures[-1]
            scores.attrs |= origin or {}
            write_metrics(scratch / "metrics.json", scores)
            in_held_out = origins[domains.labels[0, origins + cutter.model.horizon // 2] == held_out]
            pool = in_held_out if len(in_held_out) else origins
            shown = pool[np.linspace(0, len(pool) - 1, min(FANS, len(pool))).astype(int)]
            draw_fans(scratch / "forecasts.png", models, cutter, domains, shown)
            by_domain, *others = self.tables(scores).items()
            environments = (self.path, manifest.environments, panel, domains, held_out, cutter.model.horizon)
            sections = [
                *([] if origin else reporting.environment_sections(*environments)),
                Section("Forecasts", picture=(scratch / "forecasts.png").read_bytes()),
                Section(by_domain[0], reporting.SCORES_NOTE, rows=by_domain[1]),
                *(Section(heading, leans.NOTE * (heading == leans.HEADING), rows=rows) for heading, rows in others),
            ]
            settings = manifest.settings.model_copy(update={"data": origin.get("file")} if origin else {})
            write_report(scratch / "report.html", self.headline(scores), self.findings, sections, settings, "series")
        return scores

    @classmethod
    def load(cls, folder: Path, backbone: Any = None) -> SeriesRun:
        """`backbone` is a plug-in's class."""
        manifest = read_record(folder, SeriesManifest)
        shape, name = manifest.shape, manifest.settings.backbone
        if backbone is not None and name in BACKBONES["timeseries"]:
            raise InvdiffError(f"{folder} holds its own model, and takes no backbone.")
        with reading(folder / MANIFEST), seeded(0):
            base = untrained_base(backbone or name, shape, 0) if isinstance(shape, Layout) else ImportedTimeGrad(shape)
            base.to(best_device()).eval()
            guidance = Guidance(base, manifest.guide) if manifest.guide else None
            loadings = as_array(manifest.loadings)
            model = Model(base, manifest.spread, guidance, manifest.guided_spread, loadings, manifest.failures)
            load_weights(folder, model)
            latest = load_latest(folder, model, manifest.update) if manifest.update else None
        return cls(folder, manifest, model, latest)


class SeriesPredictor(TablePredictor):
    """A run as a GluonTS predictor. It is saved as an export, so it needs neither the run folder nor its data."""

    def __init__(self, run: SeriesRun, delta: float | None = None, seed: int = 0) -> None:
        super().__init__(run.manifest.inputs, run.model.base.horizon)
        self.run, self.options = run, {"delta": delta, "seed": seed}

    def forecast(self, table: pd.DataFrame, at: pd.Timestamp, num: int | None) -> xr.DataArray:
        columns = {"time_column": "time", "series_column": "item_id", "target": "target"}
        request = ForecastRequest.parse({"data": table, "at": at, "num": num or DEFAULT_PATHS} | self.options | columns)
        # Entries' times know no change of clocks, and `parse` would take None to mean the run's zone.
        return self.run._forecast(request.model_copy(update={"timezone": None}))

    def serialize(self, path: Path) -> None:
        self.run.export(path / "run")
        (path / "options.json").write_text(json.dumps(self.options), encoding="utf-8")
        super().serialize(path)

    @classmethod
    def deserialize(cls, path: Path, backbone: Any = None, **_: Any) -> SeriesPredictor:
        run = SeriesRun.load(path / "run", backbone)
        with reading(path / "options.json") as file:
            return cls(run, **json.loads(file.read_bytes()))
