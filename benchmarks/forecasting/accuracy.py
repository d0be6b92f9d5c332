"""Default fits on each case, beside the naive forecasts and the peers."""

import os
import subprocess

import numpy as np

from invdiff.settings.series import SeriesSettings
from invdiff.tasks.timeseries.backtests import pooled, step_scores
from invdiff.tasks.timeseries.task import SeriesTask
from invdiff.tasks.timeseries.windows import Cutter
from invdiff.tasks.timeseries.yardsticks import baselines

PATHS = 100
# Chronos-2 is raced only on cases with this many values.
LARGE = 10_000


def task_for(case, **options):
    settings = SeriesSettings.parse({"backbone": "horizon", "data": case.data} | case.options | options)
    return SeriesTask.read(settings, case.data)


def cutter_for(task):
    return Cutter(task.base, task.split.inputs, task.split.panel)


def scores_of(model, cutter, case):
    return step_scores(model.forecast(cutter, case.origins, PATHS, seed=0), case.truth(case.origins))


def totals(scores):
    return pooled(scores, scores["size"].notnull())


def run_peer(name, case, options, *more):
    """What the peer saved, or None if its environment was not given."""
    out = options.out / "peers" / case.name / f"{name}{'-timed' * bool(more)}.npz"
    python = options.pytorch_ts if name == "pytorch-ts" else options.peers
    if python and not out.exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        case.save_for_peers(source := out.with_name("case.npz"))
        command = [python, "-m", "benchmarks.forecasting.peer", name, source, out, *more]
        subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})
    return np.load(out) if out.exists() else None


def accuracy(case, seed, options, backbone="horizon"):
    """The model that `fit` scores, with its guide if that passed the check. Peers meet it on the same values."""
    task = task_for(case, seed=seed, backbone=backbone)
    goal = task.prepared()
    model, cutter = goal.pursue().model, cutter_for(task)
    scores = scores_of(model, cutter, case)
    tests = {"base": scores.assign(domain=0 * scores["size"])}
    naive = baselines(case.panel, tests, case.origins, case.start, task.split.inputs.season)["crps_baseline"].min()
    raced = scores.isel(origin=np.isin(case.origins, case.raced))
    result = totals(scores) | {"series": len(case.panel.names), "raced": totals(raced)["crps"]}
    result |= {"naive": result["crps"] / float(naive), "kept": model.guidance is not None}
    base = totals(scores_of(goal.model, cutter, case))["crps"] if model.guidance else result["crps"]
    result["guide"] = result["crps"] / base - 1
    for name in ("autoets", "chronos")[: 1 + int(case.panel.observed.sum() >= LARGE)]:
        if (saved := run_peer(name, case, options)) is not None:
            theirs = step_scores(saved["samples"].astype(float), case.truth(case.raced))["crps"]
            both = (theirs + raced["crps"]).notnull()
            result[name] = float(raced["crps"].where(both).sum() / theirs.where(both).sum())
    return result
