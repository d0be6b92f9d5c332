"""Race `invdiff augment` against classifiers that use no bias labels.

python -m benchmarks.classifiers --cmnist DIR --ccifar DIR --bar DIR
"""

import argparse
from functools import partial
from pathlib import Path

from benchmarks.classifiers import sets
from benchmarks.classifiers.baselines import BASELINES
from benchmarks.classifiers.race import READERS, REGIMENS, measure
from benchmarks.classifiers.tables import OURS, markdown
from benchmarks.results import gather


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cmnist", type=Path, help="folder with MNIST's IDX files")
    parser.add_argument("--ccifar", type=Path, help="folder of CIFAR-10 as {train,test}/CLASS/NAME.jpg")
    for name in ("bar", "bffhq", "waterbirds"):
        parser.add_argument(f"--{name}", type=Path, help="the downloaded folder")
    parser.add_argument("--ratios", nargs="+", choices=sets.RATIOS, default=sets.RATIOS)
    parser.add_argument("--methods", nargs="+", choices=[*BASELINES, *OURS], default=[*BASELINES, *OURS])
    parser.add_argument("--scale", choices=REGIMENS, default="quick")
    parser.add_argument("--backbone", default="sd14", help="the generator for images too large for mini")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("runs/classifiers"), help="resumed if it exists")
    options = parser.parse_args()
    jobs = [
        (name, ratio, seed)
        for name, reader in READERS.items()
        if getattr(options, name)
        for ratio in (["natural"] if reader is sets.downloaded else options.ratios)
        for seed in options.seeds
    ]
    if not jobs:
        parser.error("name at least one set")
    tables = markdown(gather(partial(measure, options=options), jobs, options.workers))
    (options.out / options.scale / "tables.md").write_text(tables, encoding="utf-8")
    print(tables)


if __name__ == "__main__":
    main()
