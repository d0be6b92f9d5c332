"""Default fits on public forecasting files, as their users saved them, against naive forecasts.

python -m benchmarks.forecasting.files --data DIR
"""

import argparse
from functools import partial
from pathlib import Path

import pandas as pd

import invdiff
from benchmarks.results import remembered
from benchmarks.tables import spread, table

# The one option that these files need, by how their names start.
TARGETS = {
    "AirQualityUCI.xlsx": "CO.R",
    "AirQualityUCI_": "CO(GT)",
    "Consumo": "Consumo de cerveja (litros)",
    "ETT": "OT",
    "Walmart": "Weekly_Sales",
    "bike": "cnt",
    "metro": "traffic_volume",
}


def measure(path, seed, out):
    target = next((name for start, name in TARGETS.items() if path.name.startswith(start)), None)
    options = {"task": "timeseries", "backbone": "horizon", "target": target, "seed": seed}
    scores = invdiff.audit(path, out=out / path.name, overwrite=True, **options).evaluation
    base = scores.sel(model="base", over="all")
    return {"ratio": float(base["crps"] / scores["crps_baseline"].min()), "coverage": float(base["coverage"])}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="a folder of the files")
    parser.add_argument("--out", type=Path, default=Path("runs/files"), help="resumed if it exists")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    results = pd.DataFrame(
        {"file": path.name}
        | remembered(options.out / "results" / f"{path.name} {seed}.json", partial(measure, path, seed, options.out))
        for seed in range(options.seeds)
        for path in sorted(options.data.iterdir())
    )
    rows = [[name, spread(one.ratio, ".2f"), spread(one.coverage, ".0%")] for name, one in results.groupby("file")]
    print(table("Files", ["File", "CRPS ÷ the better naive's", "80% interval covers"], rows))


if __name__ == "__main__":
    main()
