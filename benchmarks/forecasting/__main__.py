"""Forecast public files beside the peers, and measure what the guide adds.

python -m benchmarks.forecasting --files DIR --electricity FILE --peers PYTHON --pytorch-ts PYTHON
"""

import argparse
from functools import cache, partial
from pathlib import Path

import pandas as pd
import torch

from benchmarks.forecasting import accuracy, cost, guidance, tables
from benchmarks.forecasting.archive import SET_ASIDE, electricity_case, electricity_means, file_case
from benchmarks.results import remembered


def jobs_for(part, options):
    """By name: a function that makes the case, and one that measures it."""
    plain = cache(partial(electricity_case, options.electricity))
    if part in ("files", "set-aside"):
        paths = [one for one in sorted(options.files.iterdir()) if one.name.startswith(SET_ASIDE) == (part != "files")]
        return {path.name: (cache(partial(file_case, path)), accuracy.accuracy) for path in paths}
    if part == "cost":
        return {path.name: (partial(Path, path), cost.default_fit) for path in sorted(options.files.iterdir())}
    if part == "electricity":
        return {name: (plain, partial(accuracy.accuracy, backbone=name)) for name in ("horizon", "timegrad")}
    if part == "failing":
        return {
            name: (cache(partial(electricity_case, options.electricity, name, columns)), guidance.failing_input)
            for name, columns in guidance.INPUTS.items()
        }
    if part == "leave-one-out":
        means = cache(partial(electricity_means, options.electricity, options.hours))
        return {str(domain): (means, partial(guidance.leave_one_out, domain=domain)) for domain in range(13)}
    if part == "lockdown":
        return {"covid_load.csv": (partial(file_case, options.files / "covid_load.csv"), guidance.lockdown)}
    return {"electricity": (plain, cost.speed)}


def results_of(part, options):
    rows, jobs = [], jobs_for(part, options)
    for seed in range(options.seeds):
        for name, (case, measure) in jobs.items():
            path = options.out / part / f"{name} {seed}.json"
            result = remembered(path, lambda case=case, measure=measure, seed=seed: measure(case(), seed, options))
            rows.append({"name": name, "seed": seed} | result)
    return pd.DataFrame(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=Path, required=True, help="a folder of the public files")
    parser.add_argument("--electricity", type=Path, required=True, help="CSV with State, Time, Demand and Temperature")
    parser.add_argument("--peers", type=Path, help="the Python of an environment with statsforecast and Chronos")
    parser.add_argument("--pytorch-ts", type=Path, help="the Python of an environment with pytorch-ts")
    parser.add_argument("--out", type=Path, default=Path("runs/forecasting"), help="resumed if it exists")
    parser.add_argument("--parts", nargs="+", choices=tables.PARTS, default=list(tables.PARTS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--base-steps", type=int, help="for leave-one-out, in place of a search for each domain")
    parser.add_argument("--hours", type=int, help="for leave-one-out, average the demand over so many, to save time")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for part in options.parts:
        results = results_of(part, options)
        if part == "failing":
            blind = results_of("electricity", options).query("name == 'horizon'").set_index("seed").crps
            results["blind"] = results.seed.map(blind)
        print(tables.PARTS[part](results), flush=True)


if __name__ == "__main__":
    main()
