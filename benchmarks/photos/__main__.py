"""Audits and fits on real pictures, with the default settings.

python -m benchmarks.photos PART --data DIR

DIR holds sd_occupations, waterbirds_rebuilt, fairface and bar.
"""

import argparse
from pathlib import Path

from benchmarks.photos import false_findings, finding, fitting, speed, weighting
from benchmarks.tables import spread, table

PARTS = {
    "finding": finding.run,
    "shuffled": false_findings.run,
    "fitting": fitting.run,
    "weighting": weighting.run,
    "speed": speed.run,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--data", type=lambda path: Path(path).resolve(), required=True)
    parser.add_argument("--out", type=Path, default=Path("runs/photos"), help="resumed if it exists")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    results = PARTS[options.part](options).melt("case").dropna()
    rows = [
        [case, name, summary(group["value"].infer_objects())]
        for case, some in results.groupby("case", sort=False)
        for name, group in some.groupby("variable", sort=False)
    ]
    print(table(options.part, ["Case", "Measure", "Result"], rows))


def summary(values):
    if values.dtype == bool:
        return f"{values.sum()} of {len(values)}"
    return spread(values, ".3f") if values.dtype.kind in "if" else "; ".join(dict.fromkeys(values))


if __name__ == "__main__":
    main()
