"""The studies. Each takes a scale and seeds, and gives a Markdown table and a figure."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from sklearn.metrics import adjusted_rand_score

from benchmarks.studies import plots
from benchmarks.studies.scale import BASE, VARIANTS
from benchmarks.tables import spread, table
from invdiff.settings.method import GUIDE_SIZES

HARD, SOFT = "Part-Hard", "Part-Soft"


def figures(result):
    biases = list(result["bias_by_prompt"].values())
    return {"Bias": np.mean(biases), "Worst prompt": max(biases)} | result["figures"]


def summary(heading, results, keys):
    """Each figure's mean and spread over seeds."""
    names = results.columns.drop(keys)
    forms = {name: ".1f" if results[name].abs().max() > 10 else ".3f" for name in names}
    body = [
        [
            *(label if isinstance(label, str) else f"{label:g}" for label in labels),
            *(spread(rows[name], forms[name]) for name in names),
        ]
        for labels, rows in results.groupby(keys, sort=False)
    ]
    return table(heading, [*keys, *names], body)


def main_table(scale, seeds):
    results = pd.DataFrame(
        {"Model": variant} | figures(scale.measure(variant, seed)) for seed, variant in product(seeds, VARIANTS)
    )
    return summary("Main table", results, ["Model"]), plots.bars(results)


def sweep(setting, symbol, values, variants, scale, seeds):
    results = pd.DataFrame(
        {"Model": variant, symbol: value} | figures(scale.measure(variant, seed, **{setting: value}))
        for seed, variant, value in product(seeds, variants, values)
    )
    base = pd.DataFrame(figures(scale.measure(BASE, seed)) for seed in seeds).mean()
    return summary(f"Sweep of {symbol}", results, ["Model", symbol]), plots.curves(results, symbol, base)


def agreement(counts):
    """The adjusted Rand index of a table of counts."""
    return adjusted_rand_score(*(index.ravel().repeat(np.ravel(counts)) for index in np.indices(np.shape(counts))))


def groups(scale, seeds):
    """The plot shows the first seed, since environments' numbers mean nothing across seeds."""
    groupers = {
        f"E = {count}, ω = {dispersion}": partial(scale.groups, SOFT, environments=count, dispersion=dispersion)
        for count, dispersion in product((4, 8), (0, 1, 5))
    } | {"auto": partial(scale.groups, "auto")}
    found = [(name, grouper(seed)) for seed in seeds for name, grouper in groupers.items()]
    results = pd.DataFrame(
        {"Grouper": name, "Adjusted Rand index with the true groups": agreement(one["counts"])} for name, one in found
    )
    return summary("True groups against found ones", results, ["Grouper"]), plots.heat_maps(found[: len(groupers)])


def prompts(scale, seeds):
    variants = (BASE, HARD, SOFT, "auto")
    results = pd.concat(
        pd.DataFrame({variant: scale.measure(variant, seed)["bias_by_prompt"] for variant in variants})
        for seed in seeds
    )
    return summary("Bias per prompt", results.reset_index(names="Prompt"), ["Prompt"]), plots.by_prompt(results)


STUDIES = {
    "main": main_table,
    "delta": partial(sweep, "delta", "Δ", (0.2, 0.4, 0.6, 0.8, 1, 2), (HARD, SOFT, "auto")),
    "lambda": partial(sweep, "penalty", "λ", (0.2, 1, 20, 100), (HARD, SOFT)),
    "environments": partial(sweep, "environments", "E", (2, 4, 8), (SOFT,)),
    "omega": partial(sweep, "dispersion", "ω", (0, 1, 5), (SOFT,)),
    "size": partial(sweep, "guide_size", "G's width", tuple(GUIDE_SIZES.values()), (HARD, "auto")),
    "groups": groups,
    "prompts": prompts,
}
