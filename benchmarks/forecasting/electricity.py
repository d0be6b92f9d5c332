"""The electricity data, its test windows, and rare regimes to plant in it. Peers import this too."""

import numpy as np
import pandas as pd

HORIZON, PATHS = 48, 100
TEST_FROM = "2014-01-01"
ORIGINS = pd.date_range("2014-01-08", periods=24, freq="15D")
# (days in an episode, share of all days, whether a covariate announces it)
REGIMES = {
    "announced days, 2%": (1, 0.02, True),
    "announced days, 0.5%": (1, 0.005, True),
    "unannounced weeks, 4%": (7, 0.04, False),
}


def read_demand(path):
    """A column for each state, and no weather."""
    rows = pd.read_csv(path, parse_dates=["Time"])
    return rows.pivot(index="Time", columns="State", values="Demand").asfreq("30min")


def plant(demand, regime, seed):
    """A long table in which, on a few days, a quarter of each state's load moves from the evening to the night."""
    length, share, announced = REGIMES[regime]
    random, days = np.random.default_rng(seed), len(demand) // HORIZON
    hours = demand.index.hour + demand.index.minute / 60
    shift = 0.25 * (np.exp(-(((hours - 3) / 2.5) ** 2)) - np.exp(-(((hours - 18.5) / 2.5) ** 2)))
    tables = []
    for state, values in demand.items():
        rare = np.zeros(days, bool)
        # One episode at a random place in each stretch, so that every year has its share.
        stretch = round(length / share)
        for start in np.arange(0, days, stretch) + random.integers(stretch - length, size=-(-days // stretch)):
            rare[start : start + length] = True
        rare = rare.repeat(HORIZON)
        table = pd.DataFrame(
            {"state": state, "demand": values * (1 + rare * shift), "regime": np.where(rare, "rare", "usual")}
        )
        tables.append(table.assign(event=rare) if announced else table)
    return pd.concat(tables).reset_index()
