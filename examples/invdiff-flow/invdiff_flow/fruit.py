"""A made-up table with a planted shortcut. `python -m invdiff_flow.fruit` prints it as CSV.

Weight, width and sugar depend on the fruit. Temperature and humidity depend only on where it was stored, and most
apples and pears happened to be in the cold room, and most plums and figs in the shed. No column names the store.
"""

import sys

import numpy as np
import pandas as pd

FRUITS = {"apple": (180, 78, 11), "pear": (170, 62, 14), "plum": (70, 48, 10), "fig": (50, 42, 17)}
STORES = {"cold room": (4, 90), "shed": (16, 60)}
VARIATION, STORE_DEVIATIONS = 0.07, (1.5, 4)
BODY, CLIMATE = ["weight", "width", "sugar"], ["temperature", "humidity"]


def fruit_table(rows=4000, aligned=0.95, seed=0):
    """`aligned` is the share of each fruit that is in its usual store."""
    random = np.random.default_rng(seed)
    kinds = np.arange(rows) % len(FRUITS)
    stores = (kinds // 2) ^ (random.random(rows) > aligned)
    table = pd.DataFrame({"prompt": np.array(list(FRUITS))[kinds]})
    table[BODY] = np.array(list(FRUITS.values()))[kinds] * random.normal(1, VARIATION, (rows, 3))
    table[CLIMATE] = random.normal(np.array(list(STORES.values()))[stores], STORE_DEVIATIONS)
    return table.round(2)


def bias(table):
    """The mean over fruits of |share in the cold room − share in the shed|, by the rule that made the data."""
    cold = table["temperature"] < np.mean([temperature for temperature, _ in STORES.values()])
    return float((2 * cold.groupby(table["prompt"]).mean() - 1).abs().mean())


def fidelity(table):
    """The share of rows whose weight, width and sugar are all within three deviations of their fruit's."""
    usual = np.array([FRUITS[name] for name in table["prompt"]])
    return float(((table[BODY] / usual - 1).abs() < 3 * VARIATION).all(axis=1).mean())


if __name__ == "__main__":
    fruit_table().to_csv(sys.stdout, index=False)
