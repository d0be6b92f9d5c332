"""Time every command and its Python call, on small and large inputs. It needs an otherwise idle machine.

python -m benchmarks.timing [--only defaults images series]

The demo and one forecasting fit run as they are. The other fits take few steps, whose cost is the same at any size.
A command's time includes starting Python and its imports; a call's does not, and includes loading the run.
"""

import argparse
import time
from collections import Counter
from contextlib import ExitStack
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch

import invdiff
import invdiff.tasks.image.task
import invdiff.tasks.timeseries.charts
import invdiff.tasks.timeseries.task
from benchmarks.workloads import flags, require_guide, run_command, write_digits, write_series
from invdiff.engine.optimizer import Optimizer
from invdiff.method import training

STEPS = {"base_steps": 100, "steps": 100}
SIDE = 16
# (images to train on, images to generate)
IMAGE_SIZES = ((1_000, 100), (10_000, 2_000))
SERIES_COUNTS = (2, 20)
DAYS = 120
LEARNING = ((training, "training_losses"), (torch.Tensor, "backward"), (Optimizer, "step"))


class Clock:
    """Seconds spent in training bases and guides, and in the part of that which is arithmetic on a batch."""

    def __init__(self):
        self.seconds, self.training = Counter(), False

    def timed(self, function, kind):
        @wraps(function)
        def call(*arguments, **options):
            outer, started = self.training, time.perf_counter()
            self.training |= kind == "training"
            result = function(*arguments, **options)
            self.seconds[kind] += self.training * (time.perf_counter() - started)
            self.training = outer
            return result

        return call

    def overhead(self, function):
        """Call it, and give the share of its training that went on drawing and loading rows, checks and checkpoints."""
        with ExitStack() as stack:
            for owner, name in ((training, "train"), *LEARNING):
                timed = self.timed(getattr(owner, name), "training" if name == "train" else "learning")
                stack.enter_context(patch.object(owner, name, timed))
            function()
        return f"{1 - self.seconds['learning'] / self.seconds['training']:.1%}" if self.seconds["training"] else ""


def compare(name, size, run=None, out=None, **options):
    """Print one row, and return where the command wrote."""

    def writing(path):
        return options | ({"out": path} if out else {})

    done = run_command(name, *([run] if run else []), *flags(writing(out))).checked()
    again, started = writing(out and out.with_stem(f"{out.stem}-call")), time.perf_counter()
    overhead = Clock().overhead(lambda: getattr(invdiff.load(run) if run else invdiff, name)(**again))
    times = f"{done.seconds:.1f} s | {time.perf_counter() - started:.1f} s"
    print(f"| `{name}` | {size} | {times} | {done.memory / 1e9:.2f} GB | {overhead} |", flush=True)
    return out


def defaults(scratch):
    compare("demo", "5,000 images", out=scratch / "demo")
    compare(
        "fit", "the built-in series", out=scratch / "sample", task="timeseries", backbone="timegrad", holdout_domain=3
    )


def images(scratch):
    for count, num in IMAGE_SIZES:
        folder, size = scratch / f"images-{count}", f"{count:,} images"
        options = STEPS | {"task": "image", "backbone": "mini", "data": write_digits(folder / "data", count, SIDE)}
        compare("audit", size, out=folder / "audit", **options)
        require_guide(run := compare("fit", size, out=folder / "fit", **options))
        compare("sample", f"{num:,} samples", run, folder / "samples", num=num // 2)
        compare("evaluate", f"{size}, {num:,} samples", run, num=num // 2)
        for way in ("restyle", "sample", "a2"):
            compare("augment", f"{size}, {num:,} by `{way}`", run, folder / way, num=num, method=way)


def series(scratch):
    for count in SERIES_COUNTS:
        folder, size = scratch / f"series-{count}", f"{count} series"
        folder.mkdir()
        options = STEPS | {
            "task": "timeseries",
            "backbone": "horizon",
            "data": write_series(folder / "a.csv", count, DAYS),
        }
        run = compare("fit", size, out=folder / "fit", **options)
        compare("forecast", size, run, folder / "forecast.csv")
        compare("evaluate", size, run)


def main():
    parts = {part.__name__: part for part in (defaults, images, series)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    chosen = parser.parse_args().only
    print(
        "| | Input | Command | Call | Peak memory | Training spent on loading and bookkeeping |\n" + "| --- " * 6 + "|"
    )
    print(f"| `--help` | | {run_command('--help').checked().seconds:.1f} s | | | |", flush=True)
    with TemporaryDirectory() as name:
        for part in chosen:
            parts[part](Path(name))


if __name__ == "__main__":
    main()
