"""A fitted forecasting run: forecasting from it, measuring it, and its files."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
import xarray as xr
from pydantic import Field

from invdiff.backbones.forecast.pytorch_ts import Architecture, ImportedTimeGrad
from invdiff.backbones.forecast.seasonal import Layout
from invdiff.errors import InvdiffError
from invdiff.guidance import GuideConfig
from invdiff.hardware import best_device, seeded
from invdiff.overlaps import check_apart, inputs_of
from invdiff.report import Section, write_report
from invdiff.run_folder import StrPath, check_unchanged, read_manifest, reading, stamp, write_manifest
from invdiff.settings import Validated
from invdiff.tasks.export import export_run
from invdiff.tasks.timeseries import backtests, reporting, yardsticks
from invdiff.tasks.timeseries.domains import Domains
from invdiff.tasks.timeseries.forecasts import conform, forecast_at, write_quantiles
from invdiff.tasks.timeseries.inputs import Inputs
from invdiff.tasks.timeseries.model import Model
from invdiff.tasks.timeseries.panel import Panel
from invdiff.tasks.timeseries.settings import NAMED_DATA, Reading, SeriesSettings
from invdiff.tasks.timeseries.sources import Source, read_panel
from invdiff.tasks.timeseries.times import step_of
from invdiff.tasks.timeseries.training import BACKBONES
from invdiff.tasks.timeseries.windows import Cutter
from invdiff.weights import load_base, load_guidance, save_networks
from invdiff.workspace import staged, working

if TYPE_CHECKING:
    from invdiff.tasks.timeseries.predictor import RunPredictor


class Manifest(Validated):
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
    findings: list[str]
    environments: dict[str, list[list[str]]]
    exported: bool = False


class Request(Validated):
    num: int = Field(ge=1, le=10_000)
    seed: int = Field(0, ge=0, lt=2**32)
    delta: float | None = Field(None, ge=0)


def write_metrics(path: Path, scores: xr.Dataset) -> None:
    # JSON has no NaN, so it becomes null.
    contents = json.loads(json.dumps(scores.to_dict()), parse_constant=lambda _: None)
    path.write_text(json.dumps(contents, indent=1) + "\n", encoding="utf-8")


def read_metrics(path: Path, advice: str = "") -> xr.Dataset:
    with reading(path, advice):
        scores = xr.Dataset.from_dict(json.loads(path.read_bytes()))
        return scores.map(lambda one: one.astype(float) if one.dtype == object else one, keep_attrs=True)


@dataclass
class SeriesRun:
    path: Path
    manifest: Manifest
    model: Model

    def __post_init__(self) -> None:
        self.stamp = stamp(self.path)

    @property
    def findings(self) -> list[str]:
        return self.manifest.findings

    @property
    def has_guide(self) -> bool:
        return self.model.guidance is not None

    @property
    def evaluation(self) -> xr.Dataset:
        check_unchanged(self.path, self.stamp)
        return read_metrics(self.path / "metrics.json", "Evaluate the run to write it again.")

    @property
    def pictures(self) -> dict[str, Path]:
        return {"Forecasts": self.path / "forecasts.png"}

    def tables(self, scores: xr.Dataset | None = None) -> dict[str, list[list[str]]]:
        scores = self.evaluation if scores is None else scores
        return {
            "CRPS by domain": reporting.domain_rows(scores),
            "On the test period": backtests.summary_rows(scores, self.manifest.held_out),
        }

    def headline(self, scores: xr.Dataset | None = None) -> list[str]:
        """The result in plain words, in a few paragraphs."""
        imported = self.manifest.settings.weights is not None
        return reporting.headline(self.evaluation if scores is None else scores, self.manifest.held_out, imported)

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
        return conform(panel, self.model, manifest.inputs, manifest.step)

    def forecast(
        self,
        data: Source | None = None,
        at: Any = None,
        *,
        num: int = backtests.DEFAULT_PATHS,
        out: StrPath | None = None,
        overwrite: bool = False,
        delta: float | None = None,
        seed: int = 0,
        **options: Any,
    ) -> xr.DataArray:
        """samples(series, origin, step, sample) from each time in `at`, or from the end of the data."""
        request = Request.parse({"num": num, "seed": seed, "delta": delta})
        file = None if out is None else Path(out).expanduser()
        if file and file.suffix.lower() not in (".nc", ".csv"):
            raise InvdiffError(f"{file} must end in .nc, for samples, or .csv, for quantiles.")
        if file:
            given = [data] if isinstance(data, str | os.PathLike) and data not in NAMED_DATA else []
            check_apart(file, [*inputs_of(self.path, self.manifest.settings), *given])
        if file and file.exists() and not overwrite:
            raise InvdiffError(f"{file} exists. Choose another --out, or pass --overwrite.")
        panel = self.read(data, options)
        ahead = panel.between(0, len(panel.times) + 1)
        order = options.get("date_order", self.manifest.settings.date_order)
        times = list(at) if pd.api.types.is_list_like(at) else [] if at is None else [at]
        origins = [step_of(time, ahead.times, ahead.clock, order, exact=True) for time in times]
        origins = list(dict.fromkeys(origins)) or [panel.end]
        model = self.model.at_strength(request.delta)
        samples = forecast_at(model, self.manifest.inputs, panel, origins, request.num, request.seed)
        if file:
            with staged(file.parent, replace=overwrite) as scratch:
                if file.suffix.lower() == ".nc":
                    # HDF5 crashes the process if a write of its own fails.
                    (scratch / file.name).write_bytes(samples.to_netcdf(engine="h5netcdf"))
                else:
                    write_quantiles(scratch / file.name, samples, panel)
        return samples

    def predictor(self, *, delta: float | None = None, seed: int = 0) -> "RunPredictor":
        from invdiff.tasks.timeseries.predictor import RunPredictor

        def forecast(table: pd.DataFrame, at: pd.Timestamp, num: int | None) -> xr.DataArray:
            columns = {"time_column": "time", "series_column": "item_id", "target": "target", "timezone": None}
            return self.forecast(table, at, num=num or backtests.DEFAULT_PATHS, delta=delta, seed=seed, **columns)  # type: ignore[arg-type]

        return RunPredictor(forecast, self.manifest.inputs, self.model.base.horizon)

    def evaluate(self, *, num: int | None = None, data: Source | None = None) -> xr.Dataset:
        """Score `num` sample paths a forecast from the test period's start on, and update the run's files."""
        paths = Request.parse({"num": backtests.DEFAULT_PATHS if num is None else num}).num
        if self.manifest.exported:
            raise InvdiffError(f"{self.path} is an export, which is not measured. Use the run that it came from.")
        column = self.manifest.settings.domain_column
        panel = self.read(data, {}, [column] if column else [])
        with working(self.path, "evaluate"):
            check_unchanged(self.path, self.stamp)
            return self.measure(panel, Domains.of(panel, self.manifest.settings), paths, self._origin(data, panel))

    def _origin(self, data: Source | None, panel: Panel) -> dict[str, str]:
        """What the scores are of, where that is not the data that the run was fitted on."""
        series, own = reporting.describe_series(panel), self.manifest.settings.data
        path = Path(data).expanduser().resolve() if isinstance(data, str | os.PathLike) else None
        if (data is None or str(path) == own) and series in self.findings:
            return {}
        name = path.name if path else "the run's file as it is now" if data is None else "data from memory"
        about = {"scored_on": f"These scores are for {name}: {series} The findings describe the data that was fitted."}
        return about | ({"file": path.name} if path else {})

    def export(self, out: StrPath) -> Path:
        """Write the model and a model card to the new folder `out`, with nothing of the training data."""
        return export_run(self, out)

    def measure(
        self, panel: Panel, domains: Domains, paths: int = backtests.DEFAULT_PATHS, origin: dict[str, str] | None = None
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
        with staged(self.path, replace=True) as scratch:
            seed = manifest.settings.seed + 10
            tests = {
                name: backtests.backtest(one, cutter, scored, origins, paths, seed) for name, one in models.items()
            }
            scores = backtests.by_domain(tests, domains.names)
            scores.update(yardsticks.margins(tests, domains.names, list(scores["domain"].values)))
            scores["crps_naive"] = yardsticks.repeating_crps(panel, tests["base"], origins, manifest.inputs.season)
            scores.attrs |= origin or {}
            write_metrics(scratch / "metrics.json", scores)
            in_held_out = origins[domains.labels[0, origins + cutter.model.horizon // 2] == held_out]
            pool = in_held_out if len(in_held_out) else origins
            shown = pool[np.linspace(0, len(pool) - 1, min(FANS, len(pool))).astype(int)]
            draw_fans(scratch / "forecasts.png", models, cutter, domains, shown)
            by_domain, summary = self.tables(scores).items()
            environments = (self.path, manifest.environments, panel, domains, held_out, cutter.model.horizon)
            sections = [
                *([] if origin else reporting.environment_sections(*environments)),
                Section("Forecasts", picture=(scratch / "forecasts.png").read_bytes()),
                Section(by_domain[0], reporting.SCORES_NOTE, rows=by_domain[1]),
                Section(summary[0], rows=summary[1]),
            ]
            settings = manifest.settings.model_copy(update={"data": origin.get("file")} if origin else {})
            write_report(scratch / "report.html", self.headline(scores), self.findings, sections, settings, "series")
        return scores

    def write_model(self, folder: Path) -> None:
        save_networks(folder, self.model.base, self.model.guidance)
        write_manifest(folder, self.manifest.model_dump(), self.path)

    @classmethod
    def load(cls, folder: Path) -> "SeriesRun":
        with reading(folder / "run.json"), seeded(0):
            manifest = Manifest.model_validate(read_manifest(folder))
            shape = manifest.shape
            base = (
                BACKBONES[manifest.settings.backbone](shape) if isinstance(shape, Layout) else ImportedTimeGrad(shape)
            )
        load_base(folder, base.to(best_device()).eval())
        guidance = load_guidance(folder, base, manifest.guide)
        return cls(folder, manifest, Model(base, manifest.spread, guidance, manifest.guided_spread))
