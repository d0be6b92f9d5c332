"""Accuracy and speed on the 24 test windows, beside the peers."""

import os
import subprocess
import time

import numpy as np

from benchmarks.forecasting.electricity import HORIZON, ORIGINS, PATHS, TEST_FROM
from invdiff.readers.series.sources import read_panel
from invdiff.settings.series import SeriesSettings
from invdiff.tasks.timeseries.backtests import pooled, step_scores
from invdiff.tasks.timeseries.domains import Domains
from invdiff.tasks.timeseries.forecasts import forecast_at
from invdiff.tasks.timeseries.split import Split
from invdiff.tasks.timeseries.task import SeriesTask

# A short training, to compare with the time that pytorch-ts takes to reach its own CRPS.
SHORT_STEPS = 100


def score(samples, demand):
    """`samples` is [series, origin, step, path]."""
    steps = demand.index.get_indexer(ORIGINS)[:, None] + np.arange(HORIZON)
    scores = step_scores(np.asarray(samples, float), demand.to_numpy().T[:, steps])
    return pooled(scores, scores["size"].notnull())


def start_training(demand, **options):
    settings = SeriesSettings(data=None, holidays="AU", test_from=TEST_FROM, **options)
    panel = read_panel(demand, settings)
    return SeriesTask(Split(panel, Domains.of(panel, settings), None, settings)).prepared()


def forecast(model, goal):
    panel = goal.split.panel
    return forecast_at(model, goal.split.inputs, panel, panel.times.get_indexer(ORIGINS).tolist(), PATHS, seed=0)


def ours(demand, seed, **options):
    """As `fit` leaves it: with its guide if that passed the check."""
    goal = start_training(demand, seed=seed, **options)
    model = goal.pursue().model
    before = {"base_crps": score(forecast(goal.model, goal), demand)["crps"]}
    return score(forecast(model, goal), demand) | before | {"kept": model.guidance is not None}


def ours_timed(demand, backbone):
    """Forecasts are timed at Δ = 0.5, the slower case, in which both the base and the guide run."""
    started = time.perf_counter()
    goal = start_training(demand, backbone=backbone, base_steps=SHORT_STEPS)
    model = goal.model
    result = {"short_training": time.perf_counter() - started}
    result["short_crps"] = score(forecast(model, goal), demand)["crps"]
    started = time.perf_counter()
    goal = start_training(demand, backbone=backbone, delta=0.5)
    model = goal.candidates(goal.train_guide(goal.make_exceptions()))[0][0]
    result["training"] = time.perf_counter() - started
    seconds = []
    for _ in range(3):
        started = time.perf_counter()
        forecast(model, goal)
        seconds.append((time.perf_counter() - started) / len(ORIGINS))
    return result | {"forecast": float(np.median(seconds))}


def seasonal_naive(demand):
    steps = demand.index.get_indexer(ORIGINS)[:, None] + np.arange(HORIZON)
    return {"crps": score(demand.to_numpy().T[:, steps - HORIZON, None], demand)["crps"]}


def peer(demand, name, options, seed, timed=False):
    out = options.out / f"{name} {seed}{' timed' if timed else ''}.npz"
    python = options.pytorch_ts if name == "pytorch-ts" else options.chronos
    threads = {} if timed else {"OMP_NUM_THREADS": "1"}
    command = [python, "-m", "benchmarks.forecasting.peer", name, options.data, out, str(seed)]
    subprocess.run(command, check=True, env=os.environ | threads)
    saved = np.load(out)
    seconds = {key: float(saved[key]) for key in saved if key != "samples"}
    return seconds if timed else score(saved["samples"], demand) | seconds
