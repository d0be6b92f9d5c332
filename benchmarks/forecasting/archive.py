"""The public files, the options that name their targets, and the origins from which every model forecasts them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from invdiff.readers.series.panel import Panel
from invdiff.readers.series.sources import read_panel
from invdiff.settings.series import SeriesSettings
from invdiff.tasks.timeseries.plan import default_horizon, natural_season

TARGETS = {
    "AirQualityUCI.xlsx": "CO.R",
    "AirQualityUCI_": "CO(GT)",
    "Consumo": "Consumo de cerveja (litros)",
    "ETT": "OT",
    "Walmart": "Weekly_Sales",
    "bike": "cnt",
    "metro": "traffic_volume",
}
# No choice in the present design was made with these in view.
SET_ASIDE = ("ETT", "bike_day", "daily-min", "intermittent", "metro", "public-transport")
TEST_SHARE = 0.2
MOST_ORIGINS, MOST_RACED = 120, 24
ELECTRICITY_TEST = "2014-01-01"
ELECTRICITY_ORIGINS = pd.date_range("2014-01-08", periods=24, freq="15D")


@dataclass(frozen=True)
class Case:
    name: str
    data: object
    options: dict
    panel: Panel
    start: int
    origins: np.ndarray
    raced: np.ndarray
    """Those of `origins` that the slow peers forecast too."""

    @property
    def horizon(self):
        return default_horizon(self.panel.step)

    def truth(self, origins):
        return self.panel.values[:, origins[:, None] + np.arange(self.horizon)]

    def save_for_peers(self, path):
        season, first = natural_season(self.panel.step), str(self.panel.clock[0])
        shape = {"horizon": self.horizon, "season": season, "step": self.panel.step, "first": first}
        np.savez(path, values=self.panel.values, start=self.start, origins=self.raced, **shape)


def panel_of(data, options):
    return read_panel(data, SeriesSettings.parse({"backbone": "horizon", "data": data} | options))


def evenly(origins, most):
    return origins[np.linspace(0, len(origins) - 1, min(most, len(origins))).round().astype(int)]


def target_of(path):
    return next(({"target": name} for start, name in TARGETS.items() if path.name.startswith(start)), {})


def file_case(path):
    """The last fifth of the values is the test. Origins are a horizon apart, or a step if that gives too few."""
    options = target_of(path)
    panel = panel_of(path, options)
    length, horizon = len(panel.times), default_horizon(panel.step)
    start = length - horizon * round((length - np.quantile(np.nonzero(panel.observed)[1], 1 - TEST_SHARE)) / horizon)
    origins = np.arange(start, length - horizon + 1, horizon if length - start >= MOST_RACED * horizon else 1)
    origins = evenly(origins[panel.observed[:, origins - 1].any(0)], MOST_ORIGINS)
    options["test_from"] = str(panel.stamps(start))
    return Case(path.name, path, options, panel, start, origins, evenly(origins, MOST_RACED))


def electricity_means(path, hours):
    """The demand, averaged over so many hours if they are given."""
    rows = pd.read_csv(path, parse_dates=["Time"]).pivot(index="Time", columns="State", values="Demand")
    return rows.resample(f"{hours}h").mean() if hours else rows


def electricity_case(path, name="electricity", columns=lambda rows: {}):
    """Five states' demand. `columns` gives the covariates, all known in advance."""
    rows = pd.read_csv(path, parse_dates=["Time"])
    covariates = columns(rows)
    table = rows[["State", "Time", "Demand"]].assign(**covariates)
    options = {"holidays": "AU", "test_from": ELECTRICITY_TEST, "covariates": list(covariates)}
    panel = panel_of(table, options)
    start, raced = panel.times.get_loc(pd.Timestamp(ELECTRICITY_TEST)), panel.times.get_indexer(ELECTRICITY_ORIGINS)
    return Case(name, table, options, panel, start, np.arange(raced[0], len(panel.times) - 47, 3 * 48), raced)
