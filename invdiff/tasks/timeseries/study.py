"""The paper's leave-one-out study: hold each domain out in turn, and score forecasts of it."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr
from scipy import stats

from invdiff.errors import InvdiffError
from invdiff.report import Section, write_report
from invdiff.run_folder import read_manifest, reading, write_manifest
from invdiff.settings import Validated
from invdiff.tasks.timeseries import backtests
from invdiff.tasks.timeseries.domains import Domains
from invdiff.tasks.timeseries.model import Model
from invdiff.tasks.timeseries.panel import Panel
from invdiff.tasks.timeseries.reporting import UNKNOWN_TRAINING
from invdiff.tasks.timeseries.run import read_metrics, write_metrics
from invdiff.tasks.timeseries.settings import SeriesSettings
from invdiff.tasks.timeseries.training import Training
from invdiff.tasks.timeseries.windows import Cutter
from invdiff.workspace import staged

MODELS = ("base", "control", "guided")
# Multiples of the guide's usual steps. Tables and findings are for the first.
LENGTHS = (1, 2, 4)
TABLE_NOTE = (
    "CRPS is the error of the forecast distribution, as a share of the values' size: lower is better. The control got "
    "the guide's extra training without environments. Training that failed its check scores as the base does."
)

log = logging.getLogger(__name__)


class StudyManifest(Validated):
    task: Literal["timeseries-study"] = "timeseries-study"
    settings: SeriesSettings
    findings: list[str]


@dataclass
class Study:
    path: Path
    findings: list[str]
    imported: bool
    """Whether the base was trained elsewhere, on data that is not known."""

    @property
    def evaluation(self) -> xr.Dataset:
        """crps(model, steps, domain), and kept(model, steps, domain): whether the extra training passed its check."""
        return read_metrics(self.path / "metrics.json")

    @property
    def pictures(self) -> dict[str, Path]:
        return {"Domains": self.path / "domains.png"}

    def tables(self, scores: xr.Dataset | None = None) -> dict[str, list[list[str]]]:
        crps = (self.evaluation if scores is None else scores)["crps"].isel(steps=0).T.to_pandas()
        crps = crps.T.assign(Mean=crps.mean(), Worst=crps.max()).T
        rows = [[str(name), *(f"{one:.4f}" for one in row)] for name, row in crps.iterrows()]
        return {"CRPS on each domain when it is held out": [["Domain", *map(str.capitalize, MODELS)], *rows]}

    def headline(self, scores: xr.Dataset | None = None) -> list[str]:
        """The result in plain words, in a few paragraphs."""
        usual = (self.evaluation if scores is None else scores).isel(steps=0)
        base, guided = (usual["crps"].sel(model=name) for name in ("base", "guided"))
        when = "to forecast" if self.imported else "to forecast unseen"
        hardest = (
            f"The hardest domain {when} is {base.idxmax().item()}: the base model's error (CRPS) there is "
            f"{float(base.max()):.4f}, against a mean of {float(base.mean()):.4f}. The guide passed its check for "
            f"{int(usual['kept'].sel(model='guided').sum())} of {base.size} domains, and lowered the error on "
            f"{int((guided < base).sum())}."
        )
        return [*[UNKNOWN_TRAINING] * self.imported, hardest, *self.findings[-2:]]

    def forecast(self, *_: Any, **__: Any) -> Any:
        raise InvdiffError(f"{self.path} is a leave-one-out study, and keeps no model. Fit with one domain or none.")

    evaluate = export = forecast

    @classmethod
    def load(cls, folder: Path) -> "Study":
        with reading(folder / "run.json"):
            manifest = StudyManifest.model_validate(read_manifest(folder))
        return cls(folder, manifest.findings, manifest.settings.weights is not None)


def held_out_origins(panel: Panel, domains: Domains, number: int, training: Training) -> tuple[Cutter, np.ndarray]:
    cutter = Cutter(training.base, training.inputs, panel)
    origins = backtests.test_origins(cutter, domains, training.test_start, number)
    return cutter, backtests.touching(cutter, domains.labels == number, origins)


def hold_out_one(
    panel: Panel, domains: Domains, number: int, settings: SeriesSettings, lengths: Sequence[int]
) -> xr.Dataset:
    """All three models are scored on the same windows, from the same noise."""
    training = Training(panel, domains, number, settings)
    cutter, origins = held_out_origins(panel, domains, number, training)

    def score(model: Model) -> float:
        steps = backtests.backtest(model, cutter, domains, origins, backtests.DEFAULT_PATHS, settings.seed + 10)
        return backtests.pooled(steps, steps["domain"] == number)["crps"]

    base = score(training.model)
    models = [[training.model] * len(lengths)]
    models += [[training.guided(steps, control)[0] for steps in lengths] for control in (True, False)]
    crps = [[score(model) if model.guidance else base for model in row] for row in models]
    kept = [[model.guidance is not None for model in row] for row in models]
    variables = {"crps": (("model", "steps"), crps), "kept": (("model", "steps"), kept)}
    scores = xr.Dataset(variables, {"model": list(MODELS), "steps": list(lengths)})
    return scores.expand_dims(domain=[domains.names[number]], axis=2)


def paired_change(before: np.ndarray, after: np.ndarray) -> str:
    """The change in the mean, with a 95% interval from the paired differences."""
    changes = (after - before) / before.mean()
    margin = stats.t.ppf(0.975, len(changes) - 1) * stats.sem(changes)
    return f"{changes.mean():+.1%} (95% interval {changes.mean() - margin:+.1%} to {changes.mean() + margin:+.1%})"


def run_study(
    panel: Panel, domains: Domains, settings: SeriesSettings, findings: list[str], folder: Path, overwrite: bool
) -> Study:
    from invdiff.tasks.timeseries.charts import draw_boxes

    present = np.unique(domains.labels[panel.observed]).tolist()
    # Setting each one up first shows any fault before the long work starts.
    numbers = [
        one for one in present if len(held_out_origins(panel, domains, one, Training(panel, domains, one, settings))[1])
    ]
    if len(numbers) < 2:
        raise InvdiffError("A leave-one-out study needs two or more domains that can be forecast.")
    findings = findings + [f"{domains.names[one]} has no window to test on." for one in present if one not in numbers]
    usual_steps = Training(panel, domains, None, settings).settings.steps
    lengths = [times * usual_steps for times in LENGTHS]
    with staged(folder, replace=overwrite, new_run=True) as scratch:
        log.info(" ".join(findings))
        parts: list[xr.Dataset] = []
        for number in numbers:
            log.info(f"Holding out {domains.names[number]} ({len(parts) + 1} of {len(numbers)}).")
            parts.append(hold_out_one(panel, domains, number, settings, lengths))
        scores = xr.concat(parts, "domain")
        base, control, guided = scores["crps"].isel(steps=0).values
        findings += [
            f"Over {len(numbers)} held-out domains, guidance changed the mean CRPS by {paired_change(base, guided)}.",
            f"Against the control, which got the same extra training without environments, it changed it by "
            f"{paired_change(control, guided)}.",
        ]
        study = Study(folder, findings, settings.weights is not None)
        write_metrics(scratch / "metrics.json", scores)
        draw_boxes(scratch / "domains.png", scores["crps"])
        boxes = "Each box spans the held-out domains. The figures in the text are for the fewest steps."
        sections = [
            Section("Error by length of training", boxes, picture=(scratch / "domains.png").read_bytes()),
            *(Section(heading, TABLE_NOTE, rows=rows) for heading, rows in study.tables(scores).items()),
        ]
        write_report(scratch / "report.html", study.headline(scores), findings, sections, settings)
        write_manifest(scratch, StudyManifest(settings=settings, findings=findings).model_dump(), folder)
    return study
