"""Forecast five Australian states' demand beside the peers, and measure what guidance adds.

python -m benchmarks.forecasting --data FILE --pytorch-ts PYTHON --chronos PYTHON
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

from benchmarks.forecasting.jobs import PARTS, jobs_for, result_of
from benchmarks.forecasting.tables import markdown


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="CSV with State, Time and Demand for 2012-2014")
    parser.add_argument("--pytorch-ts", type=Path, help="the Python of an environment with pytorch-ts")
    parser.add_argument("--chronos", type=Path, help="the Python of an environment with chronos-forecasting")
    parser.add_argument("--out", type=Path, default=Path("runs/forecasting"), help="resumed if it exists")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--backbone", default="horizon", help="for the parts about guidance")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int, default=2, help="processes, of one thread each")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)

    records = []
    with ProcessPoolExecutor(options.workers, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        for part in options.parts:
            # Timed jobs run alone, on every core.
            records += (map if part == "speed" else pool.map)(result_of, jobs_for(part, options))
    tables = markdown(records)
    (options.out / "tables.md").write_text(tables, encoding="utf-8")
    print(tables)


if __name__ == "__main__":
    main()
