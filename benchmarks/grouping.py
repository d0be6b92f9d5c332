"""What an audit finds in each planted set. No model is trained.

python -m benchmarks.grouping --mnist DIR --fashion DIR --cifar ARCHIVE
"""

import argparse
from functools import cache
from pathlib import Path

import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks.experiment import TRAINING
from benchmarks.planted import ROWS
from benchmarks.sources import Sources
from benchmarks.tables import spread, table
from invdiff.encoders.summaries import views_of
from invdiff.engine.hardware import seeded
from invdiff.environments import Clues, group


def measure(row, source, seed):
    images, prompts = (column[TRAINING] for column in source)
    with seeded(seed):
        images, values = row.plant(images, prompts, biased=True)
        found = group(prompts, Clues(views_of(images)))
    indices = [
        max(adjusted_rand_score(truth, one.labels) for one in found.factors) for truth in values.T if found.factors
    ]
    return {"verdict": found.verdict, "index": min(indices, default=None)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("mnist", "fashion", "cifar"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    read, rows = cache(Sources(options.mnist, options.fashion, options.cifar).read), []
    for name, row in ROWS.items():
        results = pd.DataFrame(measure(row, read(row.source, row.side), seed) for seed in range(options.seeds))
        rows.append([name, "; ".join(dict.fromkeys(results.verdict)), spread(results["index"], ".2f")])
    print(table("What is found", ["Data", "Verdict", "Adjusted Rand index"], rows))


if __name__ == "__main__":
    main()
