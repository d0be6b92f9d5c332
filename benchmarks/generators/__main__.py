"""Race `auto`, without labels, against TIW and Fair-Diffusion with their supervision.

python -m benchmarks.generators --mnist DIR
python -m benchmarks.generators --mnist DIR --time
"""

import argparse
import time
from pathlib import Path

import torch

from benchmarks.generators.race import LENGTHS, Race, shortest_good
from benchmarks.generators.tables import markdown, timing_table
from benchmarks.sources import Sources
from invdiff.settings import Settings

ROWS = ("backgrounds", "colours-95")


def contenders(first):
    """Each method at the length chosen on the first seed, and `auto` at its default too."""
    tuned = [(method, shortest_good(first.tuning(method))) for method in LENGTHS]
    return list(dict.fromkeys([("auto", Settings().steps), *tuned]))


def timed(race, method, steps):
    train = race.trainer(method)
    started = time.perf_counter()
    train(steps)
    return {"row": race.name, "method": method, "steps": steps, "seconds": time.perf_counter() - started}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mnist", type=Path, required=True, help="folder with MNIST's IDX files")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"), help="resumed if it exists")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--time", action="store_true", help="only time the chosen lengths, by the wall clock")
    options = parser.parse_args()

    def race(row, seed):
        return Race(row, seed, Sources(options.mnist, None, None), options.out)

    if not options.time:
        torch.set_num_threads(1)
    firsts = [race(row, 0) for row in options.rows]
    if options.time:
        print(timing_table([timed(first, *one) for first in firsts for one in contenders(first)]))
        return
    tuning = [lap for first in firsts for method in LENGTHS for lap in first.tuning(method)]
    races = ((first, race(first.name, seed)) for seed in range(options.seeds) for first in firsts)
    tables = markdown([one.lap(*chosen) for first, one in races for chosen in contenders(first)], tuning)
    (options.out / "generators" / "tables.md").write_text(tables, encoding="utf-8")
    print(tables)


if __name__ == "__main__":
    main()
