"""Time the commands and their Python calls, on an otherwise idle machine.

python -m benchmarks.timing --fashion DIR
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

COMMAND = Path(sys.executable).with_name("invdiff")
# (images, side)
FOLDERS = ((1_000, 16), (30_000, 16))


def time_command(label, *arguments):
    started = time.perf_counter()
    process = subprocess.Popen([COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{label} failed")
    print(f"| {label} | {time.perf_counter() - started:.2f} s | {usage.ru_maxrss / 2**20:.2f} GB |", flush=True)


def time_call(label, function, **arguments):
    started = time.perf_counter()
    function(**arguments)
    print(f"| {label} | {time.perf_counter() - started:.2f} s | |", flush=True)


def write_folder(folder, fashion, count, side):
    """Clothes on three backgrounds, as a user's image folder."""
    from benchmarks.planted import ROWS
    from benchmarks.sources import Sources
    from invdiff.hardware import seeded
    from invdiff.tasks.image.pixels import to_pictures, write_image_folder

    images, labels = (column[:count] for column in Sources(None, fashion, None).read("fashion", side))
    with seeded(0):
        images, _ = ROWS["objects"].plant(images, labels, biased=True)
    folder.mkdir()
    write_image_folder(folder, to_pictures(images), [f"class {label}" for label in labels.tolist()])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fashion", type=Path, required=True, help="folder with Fashion-MNIST's IDX files")
    options = parser.parse_args()

    with TemporaryDirectory() as name:
        scratch = Path(name)
        # A child's peak memory starts at its parent's, so these run before torch is imported.
        time_command("`--help`", "--help")
        time_command("`demo`", "demo", "--out", scratch / "demo")
        series = ("fit", "--task", "timeseries", "--backbone", "timegrad", "--holdout-domain", 3)
        time_command(f"`{' '.join(map(str, series))}`", *series, "--out", scratch / "series")
        time_command("then `forecast`", "forecast", scratch / "series", "--out", scratch / "forecast.csv")
        import invdiff

        time_call("then `run.forecast`", invdiff.load(scratch / "series").forecast)
        for count, side in FOLDERS:
            data, run = scratch / f"data-{count}", scratch / f"run-{count}"
            write_folder(data, options.fashion, count, side)
            fit = ("fit", "--task", "image", "--backbone", "mini", "--data", data, "--out", run)
            time_command(f"`fit`, {count:,} images at {side}×{side}", *fit)
            time_command("then `sample`, 1,000 images", "sample", run, "--num", 100, "--out", run / "samples")
            loaded = invdiff.load(run)
            time_call("then `run.sample`, 1,000 images", loaded.sample, num=100)
            time_call("the same with `delta=0`: the base alone", loaded.sample, num=100, delta=0)
            print(*loaded.findings, *loaded.evaluation.rows(), sep="\n", file=sys.stderr)


if __name__ == "__main__":
    main()
