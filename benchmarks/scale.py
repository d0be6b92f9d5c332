"""CPU time and peak memory of `fit` at the usual size and at ten times that, with the same few steps.

python -m benchmarks.scale [--images 50000] [--series 50]
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.workloads import flags, run_command, write_digits, write_series

STEPS = {"base_steps": 200, "steps": 100}


def found_share(run, data):
    """The share of images whose environment is their true background."""
    table = pd.read_csv(run / "environments.csv").merge(pd.read_csv(data / "metadata.csv"))
    return pd.crosstab(table["environment"], table["background"]).max(axis=1).sum() / len(table)


def images(scratch, count, side):
    data = write_digits(scratch / "digits", count, side)
    options = {"task": "image", "backbone": "mini", "data": data, "out": scratch / "run"}
    done = run_command("fit", *flags(STEPS | options)).checked()
    remark = f"{found_share(scratch / 'run', data):.2%} in the true environment"
    return f"{count:,} images of {side}×{side}", 4 * count * 3 * side**2, done, remark


def series(scratch, count, days):
    options = {"task": "timeseries", "backbone": "horizon", "data": write_series(scratch / "series.csv", count, days)}
    done = run_command("fit", *flags(STEPS | options | {"out": scratch / "run"})).checked()
    return f"{count:,} hourly series of {days} days", 8 * count * 24 * days, done, ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, default=50_000, help="the smaller size; 0 leaves images out")
    parser.add_argument("--side", type=int, default=16)
    parser.add_argument("--series", type=int, default=50, help="the smaller size; 0 leaves series out")
    parser.add_argument("--days", type=int, default=120)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # Threads that wait for each other would count as CPU time.
    print("| Input | As floats | CPU time | Peak memory | |\n" + "| --- " * 5 + "|")
    for fit, count, size in ((series, options.series, options.days), (images, options.images, options.side)):
        for times in (1, 10) if count else ():
            with TemporaryDirectory() as name:
                label, values, done, remark = fit(Path(name), times * count, size)
                figures = f"{values / 1e6:,.0f} MB | {done.cpu_seconds:.0f} s | {done.memory / 1e6:,.0f} MB"
                print(f"| {label} | {figures} | {remark} |", flush=True)


if __name__ == "__main__":
    main()
