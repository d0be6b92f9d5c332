"""The paper's leave-one-out study: hold each domain out in turn, and score forecasts of it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import xarray as xr
from scipy import stats

from invdiff.backbones.plugins import Backbone
from invdiff.engine.journal import NO_JOURNAL, Journal
from invdiff.errors import InvdiffError
from invdiff.runs.folder import write_manifest
from invdiff.runs.report import Section, write_report
from invdiff.runs.run import Run, RunRecord, read_record
from invdiff.runs.workspace import Workspace
from invdiff.settings.requests import DEFAULT_PATHS
from invdiff.settings.series import SeriesSettings
from invdiff.tasks.timeseries import backtests
from invdiff.tasks.timeseries.backtests import read_metrics, write_metrics
from invdiff.tasks.timeseries.descriptions import describe_data
from invdiff.tasks.timeseries.goal import Robustness
from invdiff.tasks.timeseries.model import Model
from invdiff.tasks.timeseries.reporting import UNKNOWN_TRAINING
from invdiff.tasks.timeseries.split import Split
from invdiff.tasks.timeseries.task import SeriesTask, read_series
from invdiff.tasks.timeseries.windows import Cutter

MODELS = ("base", "control", "guided")
# Multiples of the guide's usual steps. Tables and findings are for the first.
LENGTHS = (1, 2, 4)
TABLE_NOTE = (
    "CRPS is the error of the forecast distribution, as a share of the values' size: lower is better. The control got "
    "the guide's extra training without environments. Training that failed its check scores as the base does."
)

log = logging.getLogger(__name__)


class StudyManifest(RunRecord):
    task: Literal["timeseries-study"] = "timeseries-study"
    settings: SeriesSettings


class Study(Run[StudyManifest]):
    PICTURES: ClassVar[dict[str, str]] = {"Domains": "domains.png"}
    REFUSAL = "is a leave-one-out study, and keeps no model. Fit with one domain or none."

    @property
    def evaluation(self) -> xr.Dataset:
        """crps(model, steps, domain), and kept(model, steps, domain): whether the extra training passed its check."""
        return read_metrics(self.path / "metrics.json")

    def tables(self, scores: xr.Dataset | None = None) -> dict[str, list[list[str]]]:
        crps = (self.evaluation if scores is None else scores)["crps"].isel(steps=0).T.to_pandas()
        crps = crps.T.assign(Mean=crps.mean(), Worst=crps.max()).T
        rows = [[str(name), *(f"{one:.4f}" for one in row)] for name, row in crps.iterrows()]
        return {"CRPS on each domain when it is held out": [["Domain", *map(str.capitalize, MODELS)], *rows]}

    def headline(self, scores: xr.Dataset | None = None) -> list[str]:
        imported = self.manifest.settings.weights is not None
        usual = (self.evaluation if scores is None else scores).isel(steps=0)
        base, guided = (usual["crps"].sel(model=name) for name in ("base", "guided"))
        when = "to forecast" if imported else "to forecast unseen"
        hardest = (
            f"The hardest domain {when} is {base.to_series().idxmax()}: the base model's error (CRPS) there is "
            f"{float(base.max()):.4f}, against a mean of {float(base.mean()):.4f}. The guide passed its check for "
            f"{int(usual['kept'].sel(model='guided').sum())} of {base.size} domains, and lowered the error on "
            f"{int((guided < base).sum())}."
        )
        return [*[UNKNOWN_TRAINING] * imported, hardest, *self.findings[-2:]]

    @classmethod
    def load(cls, folder: Path) -> Study:
        return cls(folder, read_record(folder, StudyManifest))


def held_out_origins(split: Split) -> tuple[Cutter, np.ndarray]:
    cutter = Cutter(split.base, split.inputs, split.panel)
    origins = backtests.test_origins(cutter, split.domains, split.test_start, split.held_out)
    return cutter, backtests.touching(cutter, split.domains.labels == split.held_out, origins)


def hold_out_one(split: Split, lengths: Sequence[int], journal: Journal = NO_JOURNAL) -> xr.Dataset:
    """All three models are scored on the same windows, from the same noise."""
    domains, number, settings = split.domains, split.held_out, split.settings
    assert number is not None
    cutter, origins = held_out_origins(split)
    goal = SeriesTask(split).prepared(journal)
    assert isinstance(goal, Robustness)

    def score(model: Model) -> float:
        steps = backtests.backtest(model, cutter, domains, origins, DEFAULT_PATHS, settings.seed + 10)
        return backtests.pooled(steps, steps["domain"] == number)["crps"]

    base = score(goal.model)
    models = [[goal.model] * len(lengths)]
    models += [[goal.variant(steps, control).pursue().model for steps in lengths] for control in (True, False)]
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


def run_study(settings: SeriesSettings, data: Any, backbone: Backbone, workspace: Workspace) -> Study:
    from invdiff.tasks.timeseries.charts import draw_boxes

    panel, domains, settings = read_series(settings, data)
    whole = Split(panel, domains, None, settings, backbone)
    findings = describe_data(whole)
    present = np.unique(domains.labels[panel.observed]).tolist()
    # Setting each one up first shows any fault before the long work starts.
    numbers = [one for one in present if len(held_out_origins(Split(panel, domains, one, settings, backbone))[1])]
    if len(numbers) < 2:
        raise InvdiffError("A leave-one-out study needs two or more domains that can be forecast.")
    findings += [f"{domains.names[one]} has no window to test on." for one in present if one not in numbers]
    lengths = [times * whole.settings.steps for times in LENGTHS]
    with workspace.staged(replace=settings.overwrite, new_run=True) as scratch:
        log.info(" ".join(findings))
        parts: list[xr.Dataset] = []
        for number in numbers:
            log.info(f"Holding out {domains.names[number]} ({len(parts) + 1} of {len(numbers)}).")
            parts.append(hold_out_one(Split(panel, domains, number, settings, backbone), lengths, workspace.journal))
        scores = xr.concat(parts, "domain")
        base, control, guided = scores["crps"].isel(steps=0).values
        findings += [
            f"Over {len(numbers)} held-out domains, guidance changed the mean CRPS by {paired_change(base, guided)}.",
            f"Against the control, which got the same extra training without environments, it changed it by "
            f"{paired_change(control, guided)}.",
        ]
        study = Study(workspace.folder, StudyManifest(settings=settings, findings=findings))
        write_metrics(scratch / "metrics.json", scores)
        draw_boxes(scratch / "domains.png", scores["crps"])
        boxes = "Each box spans the held-out domains. The figures in the text are for the fewest steps."
        sections = [
            Section("Error by length of training", boxes, picture=(scratch / "domains.png").read_bytes()),
            *(Section(heading, TABLE_NOTE, rows=rows) for heading, rows in study.tables(scores).items()),
        ]
        write_report(scratch / "report.html", study.headline(scores), findings, sections, settings)
        write_manifest(scratch, study.manifest.model_dump(), study.path)
    return study
