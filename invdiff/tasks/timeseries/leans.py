"""What a model leans on: its error on the test period as each input fails, in figures and in words."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from invdiff.errors import some_of
from invdiff.evaluation.figures import with_margin
from invdiff.tasks.timeseries.domains import Domains
from invdiff.tasks.timeseries.failures import FAILURES, failing, possible_failures
from invdiff.tasks.timeseries.model import Model
from invdiff.tasks.timeseries.tuning import Validation, thinned
from invdiff.tasks.timeseries.windows import Cutter
from invdiff.tasks.timeseries.yardsticks import ratio_margin

PATHS = 20
FEWEST_WINDOWS, FEWEST_IN_A_DOMAIN = 60, 5
MOST_NAMED = 4
# A smaller rise is not called leaning, however sure it is.
LEAST_LEAN = 0.02
HEADING = "Change in CRPS if an input fails"
NOTE = (
    "Each figure is against the base model with every input holding, on the same windows. A stale input is 30 days "
    "old, a frozen one changes that seldom, and a rescaled one is half as large again. In short data, or with long "
    "steps, the age is a third of the data or two horizons."
)


def measure_leans(
    models: Mapping[str, Model], cutter: Cutter, domains: Domains, origins: np.ndarray, seed: int
) -> xr.Dataset:
    """failure_change(model, input, failure), its margin, holding_change(model) and stale_change(input, domain)."""
    cases, places = possible_failures(cutter), cutter.places(domains.labels >= 0, origins)
    if not cases or not len(places):
        return xr.Dataset()
    places = thinned(places, max(FEWEST_WINDOWS, cutter.model.most_evaluated // max(4, len(cases))))
    holding, order = Validation(cutter, places, seed, PATHS), places[:, 1]
    usual = {name: holding.scores(model) for name, model in models.items()}
    before = usual["base"]
    middles = domains.labels[places[:, 0], order + cutter.model.horizon // 2]
    within = {name: middles == number for number, name in enumerate(domains.names)}
    rows, by_domain = {}, {}
    for name, failure in cases:
        failed = replace(holding, cutter=failing(cutter, name, FAILURES[failure]))
        for key, model in models.items():
            after = failed.scores(model)
            margin = ratio_margin(holding.by_origin(after), holding.by_origin(before))
            rows[key, name, failure] = change(after, before), margin
            for domain, inside in within.items() if (key, failure) == ("base", "stale") else ():
                if inside.sum() >= FEWEST_IN_A_DOMAIN:
                    by_domain[name, domain] = change(after[inside], before[inside])
    table = pd.DataFrame(rows, ["failure_change", "failure_margin"]).T.rename_axis(["model", "input", "failure"])
    names = list(dict.fromkeys(name for name, _ in cases))
    result = table.to_xarray().reindex(model=list(models), input=names, failure=list(FAILURES))
    result["holding_change"] = ("model", [change(one, before) for one in usual.values()])
    stale = [[by_domain.get((name, domain), np.nan) for domain in domains.names] for name in names]
    result["stale_change"] = xr.DataArray(stale, {"input": names, "domain": domains.names})
    return result


def change(after: np.ndarray, before: np.ndarray) -> float:
    return float(after.sum() / before.sum() - 1) if before.sum() else np.nan


def spoken(name: str) -> str:
    return name[1:-1] if name.startswith("(") and name.endswith(")") else f"'{name}'"


def lean_sentences(scores: xr.Dataset) -> list[str]:
    """One paragraph on what the base leans on and one on the guide, or none for a run that did not measure it."""
    if "failure_change" not in scores:
        return []
    rises, margins = (scores[key].sel(model="base").to_pandas() for key in ("failure_change", "failure_margin"))
    sure = (rises > margins) & (rises > LEAST_LEAN)
    leaned = list(rises["stale"][sure["stale"]].sort_values(ascending=False).index)
    sentences: list[str] = []
    for name in leaned[:MOST_NAMED]:
        rise = with_margin(rises.at[name, "stale"], margins.at[name, "stale"], ".0%")
        domains = scores["stale_change"].sel(input=name).to_series().dropna().sort_values()
        ends = [f"{value:+.0%} on {domain}" for domain, value in domains.items()]
        span = f", from {ends[0]} to {ends[-1]}" if len(ends) > 1 else ""
        opening = "It also leans" if sentences else "The base model leans"
        sentences.append(f"{opening} on {spoken(name)}: stale, that would raise its error by {rise}{span}.")
    if leaned[MOST_NAMED:]:
        sentences.append(f"It leans less on {some_of(list(map(spoken, leaned[MOST_NAMED:])), 12)}.")
    if others := [spoken(name) for name in rises.index if name not in leaned]:
        sentences.append(f"No lean shows on {some_of(others, 12)}.")
    if not sure.any(axis=None):
        return [" ".join(sentences)]
    name, failure = rises[sure].stack().idxmax()
    worst = f"{spoken(str(name))} {failure}"
    if failure != "stale":
        sentences.append(f"The costliest failure is {worst}, at {rises.at[name, failure]:+.0%}.")
    if not scores.attrs.get("guarded"):
        return [" ".join(sentences)]
    guarded = rises.loc[scores.attrs["guarded"]]
    name, failure = guarded.stack().idxmax()
    after = float(scores["failure_change"].sel(model="guided", input=name, failure=failure))
    return [
        " ".join(sentences),
        f"With {spoken(name)} {failure}, the error rises by {guarded.at[name, failure]:.0%} under the base, and by "
        f"{after:.0%} under the guide. While every input holds, the guide changes it by "
        f"{float(scores['holding_change'].sel(model='guided')):+.1%} on the same windows.",
    ]


def lean_table(scores: xr.Dataset) -> dict[str, list[list[str]]]:
    if "failure_change" not in scores:
        return {}
    changes, margins = (scores[key].to_series().unstack("model") for key in ("failure_change", "failure_margin"))
    changes, margins = (one[scores["model"].values] for one in (changes, margins))
    rows = [
        [*case, *(with_margin(*pair, "+.0%") for pair in zip(row, margins.loc[case], strict=True))]
        for case, row in changes.dropna().sort_values("base", ascending=False).iterrows()
    ]
    holding = ["Every input", "holds", *(f"{one:+.1%}" for one in scores["holding_change"].values)]
    return {HEADING: [["Input", "Failure", *map(str.capitalize, changes.columns)], holding, *rows]} if rows else {}
