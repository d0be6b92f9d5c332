"""Kill small fits at random moments, run the same command again, and compare the result with an unbroken run.

python -m benchmarks.recovery [--kills 20]
"""

import argparse
import random
import shutil
import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.workloads import flags, require_guide, run_command, write_digits, write_series


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def break_one_fit(command, out, most_kills, longest):
    """Run it until it ends. Each try is killed at a random moment within `longest`, unless it ends first."""
    kills = []
    while True:
        moment = random.uniform(0, longest) if len(kills) < most_kills else float("inf")
        done = run_command(*command, f"--out={out}", kill_after=moment)
        if done.status != -signal.SIGKILL:
            # A kill can fall between the last write and the exit.
            return kills, done.status == 0 or "already holds a run" in done.log
        stage = (done.log.splitlines() or ["Starting"])[-1][:24]
        kills.append(f"{moment:.1f} s | {stage} | {len(list(out.glob('.*/*/*.safetensors')))}")


def check(options, scratch, wanted):
    """The numbers of fits, and of kills in the fits that came out right."""
    command, out = ["--verbose", "fit", *flags(options)], scratch / "run"
    longest = run_command(*command, f"--out={out}").checked().cpu_seconds
    expected, fits, kills, correct = contents(out), 0, 0, 0
    require_guide(out)
    while kills < wanted:
        shutil.rmtree(out)
        moments, ended = break_one_fit(command, out, wanted - kills, longest)
        same = ended and contents(out) == expected
        fits, kills, correct = fits + bool(moments), kills + len(moments), correct + same * len(moments)
        for moment in moments:
            print(f"| {options['task']} {fits} | {moment} | {'identical' if same else 'WRONG'} |", flush=True)
    shutil.rmtree(out)
    return fits, correct


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=20, help="half on images and half on forecasts")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    random.seed(arguments.seed)
    print("| Fit | Killed after | Last message | Checkpoints left | Files at the end |\n" + "| --- " * 5 + "|")
    with TemporaryDirectory() as name:
        scratch, steps, half = Path(name), {"base_steps": 200, "steps": 150}, arguments.kills // 2
        images = {"task": "image", "backbone": "mini", "data": write_digits(scratch / "digits", 1000, 8)}
        series = {"task": "timeseries", "backbone": "timegrad", "data": write_series(scratch / "series.csv", 2, 120)}
        # So short a base leaves the guide something to gain.
        series |= {"base_steps": 20, "steps": 250}
        results = [check(series, scratch, half), check(images | steps, scratch, arguments.kills - half)]
    fits, correct = map(sum, zip(*results, strict=True))
    print(f"\n{correct} of {arguments.kills} kills, over {fits} fits, were followed by a correct resume.")
    sys.exit(correct < arguments.kills)


if __name__ == "__main__":
    main()
