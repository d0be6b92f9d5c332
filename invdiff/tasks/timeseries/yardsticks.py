"""What a backtest's scores are read against: their 95% margins, and forecasts that take no model."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from invdiff.evaluation.forecasts import crps
from invdiff.readers.series.panel import Panel

FEWEST_PERIODS = 3
NAIVE_QUANTILES, NAIVE_MEMORY = 100, 1000


def ratio_margin(tops: np.ndarray, bottoms: np.ndarray) -> float:
    """Of Σ tops / Σ bottoms over successive periods, or NaN if they are too few.

    Neighbouring periods go wrong together, so the error is taken from batches of them.
    """
    from scipy import stats  # Slow to import, and forecasting does without it.

    tops, bottoms = tops[bottoms > 0], bottoms[bottoms > 0]
    if len(tops) < FEWEST_PERIODS:
        return np.nan
    starts = np.arange(0, len(tops), round(len(tops) ** (1 / 3)))
    residuals = np.add.reduceat(tops - bottoms * tops.sum() / bottoms.sum(), starts)
    return float(stats.t.ppf(0.975, len(starts) - 1) * stats.sem(residuals) * len(starts) / bottoms.sum())


def margins(tests: Mapping[str, xr.Dataset], names: list[str], scored: list[str]) -> xr.Dataset:
    """NAME_margin(model) and NAME_margin_by_domain(model, domain) for crps, coverage and change.

    The change is that in CRPS, as a share of the base's. Models meet the same windows, so its margin is a paired one.
    """

    def within(test: xr.Dataset, domain: str | None) -> list[float]:
        inside = (test["domain"] >= 0 if domain is None else test["domain"] == names.index(domain)).values

        def by_origin(values: xr.DataArray) -> np.ndarray:
            return np.nansum(values.values, axis=(0, 2), where=inside)

        errors = by_origin(test["crps"])
        return [
            ratio_margin(errors, by_origin(test["size"])),
            ratio_margin(by_origin(test["covered"]), by_origin(test["covered"].notnull())),
            ratio_margin(errors, by_origin(tests["base"]["crps"])),
        ]

    values = np.array([[within(test, domain) for domain in (None, *scored)] for test in tests.values()])
    result = xr.Dataset()
    for index, key in enumerate(("crps", "coverage", "change")):
        result[f"{key}_margin"] = ("model", values[:, 0, index])
        result[f"{key}_margin_by_domain"] = (("model", "domain"), values[:, 1:, index])
    return result


def naive_errors(past: np.ndarray, lags: np.ndarray) -> np.ndarray:
    """Quantiles [series, lags, NAIVE_QUANTILES] of the change over each lag, either way, in `past` [series, time]."""
    levels, past = (np.arange(NAIVE_QUANTILES) + 0.5) / NAIVE_QUANTILES, past[:, -(lags.max() + NAIVE_MEMORY) :]
    errors = np.full((len(past), len(lags), NAIVE_QUANTILES), np.nan)
    for lag in np.unique(lags[lags < past.shape[1]]):
        changes = past[:, lag:] - past[:, :-lag]
        errors[:, lags == lag] = pd.DataFrame(np.hstack([changes, -changes]).T).quantile(levels).to_numpy().T[:, None]
    return errors


def baselines(
    panel: Panel, tests: Mapping[str, xr.Dataset], origins: np.ndarray, start: int, season: int
) -> xr.Dataset:
    """Two forecasts that take no model, and each model's MASE and CRPS by series.

    A naive forecast repeats the last value or the last season, spread as its own errors were before the step `start`.
    """
    test, filled = tests["base"], pd.DataFrame(panel.values.T).ffill().to_numpy().T
    ahead, scored = np.arange(test.sizes["step"]), (test["domain"] >= 0) & test["size"].notnull()
    truth, naive = panel.values[:, origins[:, None] + ahead], {}
    for name, period in {"last value": 1, "last season": season}.items():
        if name == "last value" or season > 1:
            lags = period * (ahead // period + 1)
            centres, errors = (
                filled[:, (origins[:, None] + ahead - lags).clip(min=0)],
                naive_errors(panel.values[:, :start], lags),
            )
            # A series with no past has no spread, and is scored as a point.
            naive[name] = test["size"].copy(
                data=[crps(np.nan_to_num(one), wanted) for one, wanted in zip(errors, truth - centres, strict=True)]
            )

    def total(values: xr.DataArray, over: Any = None) -> xr.DataArray:
        return values.where(scored).sum(over)

    windows, size = ["origin", "step"], test["size"]
    usual_change = pd.DataFrame(np.abs(panel.values[:, season:start] - panel.values[:, : max(0, start - season)])).mean(
        axis=1
    )
    scale = xr.DataArray(usual_change.where(usual_change > 0), dims="series")
    result = xr.Dataset(coords={"baseline": list(naive), "series": panel.names})
    result["crps_baseline"] = ("baseline", [float(total(one) / total(size)) for one in naive.values()])
    result["crps_by_series"] = (
        ("model", "series"),
        [total(one["crps"], windows) / total(size, windows) for one in tests.values()],
    )
    result["mase"] = (
        "model",
        [float((one["error"].where(scored).mean(windows) / scale).mean()) for one in tests.values()],
    )
    return result.where(np.isfinite(result))
