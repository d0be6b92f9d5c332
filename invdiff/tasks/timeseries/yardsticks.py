"""What a backtest's scores are read against: their 95% margins, and a forecast that takes no model."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from invdiff.readers.series.panel import Panel

FEWEST_PERIODS = 3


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


def repeating_crps(panel: Panel, test: xr.Dataset, origins: np.ndarray, season: int) -> float:
    """The score of repeating the last season, on those of the test's steps where it has a value."""
    ahead = np.arange(test.sizes["step"])
    truth, sources = panel.values[:, origins[:, None] + ahead], origins[:, None] - season + ahead % season
    errors = np.abs(panel.values[:, sources.clip(min=0)] - truth)
    usable = (sources >= 0) & ~np.isnan(errors) & (test["domain"] >= 0).values & test["size"].notnull().values
    size = np.abs(truth)[usable].sum()
    return float(errors[usable].sum() / size) if size else np.nan
