"""What a default fit and a joint forecast cost."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.forecasting.accuracy import PATHS, cutter_for, run_peer, task_for
from benchmarks.forecasting.archive import target_of
from benchmarks.workloads import flags, run_command


def default_fit(path, seed, options):
    """The whole command, with no option but the target's name."""
    with TemporaryDirectory() as scratch:
        given = {"task": "timeseries", "backbone": "horizon", "data": path, "seed": seed, "out": Path(scratch) / "run"}
        done = run_command("fit", *flags(given | target_of(path))).checked()
    return {"seconds": done.cpu_seconds, "gigabytes": done.memory / 1e9}


def speed(case, seed, options):
    """CPU seconds on one thread for a joint forecast of all series. The weights do not change that."""
    task = task_for(case, seed=seed, backbone="timegrad", base_steps=5)
    model, cutter = task.prepared().model, cutter_for(task)
    started = time.process_time()
    model.forecast(cutter, case.raced[:2], PATHS, seed=0)
    ours, saved = (time.process_time() - started) / 2, run_peer("pytorch-ts", case, options, "1")
    return {"timegrad": ours, "pytorch-ts": np.nan if saved is None else float(saved["forecast"])}
