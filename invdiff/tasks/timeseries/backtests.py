"""Scoring forecasts: first step by step, then by domain."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xarray as xr

from invdiff.errors import InvdiffError, reading
from invdiff.evaluation.forecasts import INTERVAL, covered, crps
from invdiff.tasks.timeseries.domains import Domains
from invdiff.tasks.timeseries.model import Model
from invdiff.tasks.timeseries.windows import Cutter, count_between

SAMPLES_AT_ONCE = 4_000_000
FEWEST_ORIGINS = 26
TITLES = {
    "crps": "CRPS",
    "crps_sum": "CRPS-sum",
    "coverage": f"{INTERVAL:.0%} interval covers",
    "coverage_sum": "That of the sum covers",
}


def touching(cutter: Cutter, steps: np.ndarray, origins: np.ndarray) -> np.ndarray:
    """The origins whose horizon holds an observed value among `steps` [series, time]."""
    return origins[count_between(steps & cutter.panel.observed, 0, cutter.model.horizon)[:, origins].any(0)]


def test_origins(cutter: Cutter, domains: Domains, start: int, held_out: int | None = None) -> np.ndarray:
    """One origin a horizon from `start` on, thinned evenly if there are too many, but with every domain kept.

    A held-out domain that the test period lacks was never trained on either, so its earlier windows stand in.
    """
    model, length = cutter.model, len(cutter.panel.times)
    grid = np.arange(start % model.horizon, length, model.horizon)
    usable = np.unique(cutter.places(cutter.panel.observed, grid)[:, 1])
    origins = usable[usable >= start]
    unseen = touching(cutter, domains.labels == held_out, usable)
    if not len(origins):
        raise InvdiffError("The test period has no window with enough values. Choose another with --test-from.")
    stride = -(-len(origins) // max(FEWEST_ORIGINS, model.most_evaluated // len(cutter.units)))
    stride += stride % 7 == 0  # Or daily forecasts would all fall on one weekday.
    firsts = np.unique(domains.labels[0, origins + model.horizon // 2], return_index=True)[1]
    unseen = unseen[unseen >= start] if (unseen >= start).any() else unseen
    return np.unique(np.concatenate([origins[::stride], origins[firsts], unseen[::stride]]))


def step_scores(samples: np.ndarray, truth: np.ndarray) -> xr.Dataset:
    """Scores for samples [series, origin, step, path]. They are NaN where there is no value or no forecast."""
    scored = ~np.isnan(truth + samples[..., 0])
    truth = np.where(scored, truth, np.nan)
    total = np.where(scored.any(0), np.nansum(truth, axis=0), np.nan)
    summed = samples.sum(0, where=scored[..., None])
    each, joint = ("series", "origin", "step"), ("origin", "step")
    scores = {"crps": crps(samples, truth), "size": np.abs(truth), "covered": covered(samples, truth)}
    scores["error"] = np.abs(np.median(samples, axis=-1) - truth)
    joint_scores = {"crps_sum": (joint, crps(summed, total)), "size_sum": (joint, np.abs(total))}
    joint_scores["covered_sum"] = (joint, covered(summed, total))
    return xr.Dataset({name: (each, values) for name, values in scores.items()} | joint_scores)


def backtest(model: Model, cutter: Cutter, domains: Domains, origins: np.ndarray, paths: int, seed: int) -> xr.Dataset:
    """`step_scores` of `model` at `origins`, with each step's `domain`."""
    steps = origins[:, None] + np.arange(model.base.horizon)
    pieces = min(len(origins), -(-steps.size * len(cutter.panel.names) * paths // SAMPLES_AT_ONCE))
    scores = [
        step_scores(model.forecast(cutter, part[:, 0], paths, seed + number), cutter.panel.values[:, part])
        for number, part in enumerate(np.array_split(steps, pieces))
    ]
    return xr.concat(scores, "origin").assign(domain=(("series", "origin", "step"), domains.labels[:, steps]))


def pooled(scores: xr.Dataset, within: xr.DataArray) -> dict[str, float]:
    """CRPS is summed, and divided by the sum of the values' sizes."""

    def ratio(errors: str, sizes: str, mask: xr.DataArray) -> float:
        error, size = (float(scores[name].where(mask).sum()) for name in (errors, sizes))
        return error / size if size else np.nan

    jointly = (within | scores["size"].isnull()).all("series")
    return {
        "crps": ratio("crps", "size", within),
        "crps_sum": ratio("crps_sum", "size_sum", jointly),
        "coverage": float(scores["covered"].where(within).mean()),
        "coverage_sum": float(scores["covered_sum"].where(jointly).mean()),
    }


def by_domain(backtests: Mapping[str, xr.Dataset], names: list[str]) -> xr.Dataset:
    """For each NAME in `TITLES`: NAME(model, over) and NAME_by_domain(model, domain)."""
    first = next(iter(backtests.values()))
    labels = first["domain"].where(first["size"].notnull(), -1)
    present = [number for number in range(len(names)) if (labels == number).any()]
    rows = [[pooled(scores, labels == number) for number in present] for scores in backtests.values()]
    totals = [pooled(scores, labels >= 0) for scores in backtests.values()]
    result = xr.Dataset(coords={"model": list(backtests), "domain": [names[number] for number in present]})
    for key in TITLES:
        each = xr.DataArray([[cell[key] for cell in row] for row in rows], dims=("model", "domain"))
        overall = xr.DataArray([total[key] for total in totals], dims="model")
        worst = each.min("domain") if key.startswith("coverage") else each.max("domain")
        result[key] = xr.concat([overall, each.mean("domain"), worst], "over").T
        result[f"{key}_by_domain"] = each
    result["forecasts"] = ("domain", [int((labels == number).any(["series", "step"]).sum()) for number in present])
    return result.assign_coords(over=["all", "mean", "worst"])


def summary_rows(evaluation: xr.Dataset, held_out: str | None) -> list[list[str]]:
    """The before/after table as text, its header first."""
    rows = [["Metric", *(name.capitalize() for name in evaluation["model"].values)]]
    for key, title in TITLES.items():
        # Runs before format 5 lack the sum's coverage.
        if key not in evaluation or (key.endswith("_sum") and evaluation.sizes.get("series") == 1):
            continue
        parts = {"all data": evaluation[key].sel(over="all"), "worst domain": evaluation[key].sel(over="worst")}
        if key == "crps":
            parts["mean over domains"] = evaluation[key].sel(over="mean")
        if held_out in evaluation["domain"].values:
            parts[f"{held_out} (held out)"] = evaluation[f"{key}_by_domain"].sel(domain=held_out)
        form = ".1%" if key.startswith("coverage") else ".4f"
        rows += [[f"{title}, {part}", *(f"{one:{form}}" for one in values.values)] for part, values in parts.items()]
    if "mase" in evaluation:
        rows.append(["MASE of the median", *(f"{one:.3f}" for one in evaluation["mase"].values)])
    return rows


def write_metrics(path: Path, scores: xr.Dataset) -> None:
    # JSON has no NaN, so it becomes null.
    contents = json.loads(json.dumps(scores.to_dict()), parse_constant=lambda _: None)
    path.write_text(json.dumps(contents, indent=1) + "\n", encoding="utf-8")


def read_metrics(path: Path, advice: str = "") -> xr.Dataset:
    with reading(path, advice):
        scores = xr.Dataset.from_dict(json.loads(path.read_bytes()))
        return scores.map(lambda one: one.astype(float) if one.dtype == object else one, keep_attrs=True)
