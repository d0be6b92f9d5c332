"""Debias every planted shortcut with the default settings, beside the paper's recipes.

python -m benchmarks.debiasing --mnist DIR --fashion DIR --cifar ARCHIVE
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import torch

from benchmarks.experiment import BASELINES, Experiment
from benchmarks.planted import ROWS
from benchmarks.sources import Sources
from benchmarks.tables import markdown


def methods_for(name):
    if name in ("unbiased", "plain"):
        return ["base", "auto"]
    if name in ("tilt", "side-light"):
        return ["base", "unbiased", "auto"]
    at_high_scale = ["base@7.5", "unbiased@7.5", "auto@7.5"] if name == "backgrounds" else []
    return ["base", "unbiased", "auto", *BASELINES, *at_high_scale]


def measure_row(name, options):
    torch.set_num_threads(1)
    sources = Sources(options.mnist, options.fashion, options.cifar)
    records = []
    for seed in range(options.seeds):
        experiment = Experiment(name, seed, sources, options.out)
        for method in methods_for(name):
            if options.methods is None or method in options.methods:
                records.append({"row": name, "seed": seed, "method": method} | experiment.measure(method))
                print(records[-1], flush=True)
    return records


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--mnist", type=Path, required=True, help="folder with MNIST's IDX files")
    parser.add_argument("--fashion", type=Path, required=True, help="folder with Fashion-MNIST's IDX files")
    parser.add_argument("--cifar", type=Path, required=True, help="tar archive of CIFAR-10 as CLASS/NAME.jpg")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmark"), help="resumed if it exists")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2, help="processes, of one thread each")
    options = parser.parse_args()

    with ProcessPoolExecutor(options.workers, get_context("spawn")) as pool:
        records = [record for row in pool.map(partial(measure_row, options=options), options.rows) for record in row]
    tables = markdown(records)
    (options.out / "tables.md").write_text(tables, encoding="utf-8")
    print(tables)


if __name__ == "__main__":
    main()
