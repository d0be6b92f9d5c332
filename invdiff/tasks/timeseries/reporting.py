"""A forecasting run's scores, as the paragraphs and sections of its report."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from invdiff.errors import some_of
from invdiff.evaluation.figures import with_margin
from invdiff.evaluation.forecasts import INTERVAL
from invdiff.readers.series.panel import Panel
from invdiff.readers.series.times import OFFSET
from invdiff.readers.text import as_cell
from invdiff.runs.report import Section
from invdiff.tasks.timeseries.domains import Domains

TextTable = list[list[str]]
SCORES_NOTE = (
    "CRPS is the error of the forecast distribution, as a share of the values' size: lower is better. ± gives a 95% "
    "interval for the luck of the test period, where it holds enough forecasts; another training seed may differ "
    "by more."
)
UNKNOWN_TRAINING = (
    "What the imported model was trained on is not known. If that includes the test period or a held-out domain, "
    "these are scores on its own training data, and flatter it. --test-from sets where the test starts."
)


def describe_series(panel: Panel) -> str:
    first, last = panel.stamps(np.array([0, panel.end - 1]))
    return f"{len(panel.names)} series ({some_of(panel.names)}) in steps of {panel.step}, from {first} to {last}."


def estimate(scores: xr.Dataset, key: str, model: str, domain: str | None = None) -> tuple[float, float | None]:
    """A figure over all data or in one domain, and its margin, which the runs of earlier releases lack."""
    suffix, place = ("", {}) if domain is None else ("_by_domain", {"domain": domain})
    one = scores.sel(model=model, over="all", **place)  # type: ignore[arg-type]
    if key == "change":
        base = estimate(scores, "crps", "base", domain)[0]
        value = float(one[f"crps{suffix}"]) / base - 1 if base else np.nan
    else:
        value = float(one[key + suffix])
    margin = one.get(f"{key}_margin{suffix}")
    return value, None if margin is None else float(margin)


def shown(scores: xr.Dataset, key: str, model: str, domain: str | None = None) -> str:
    value, margin = estimate(scores, key, model, domain)
    form = {"crps": ".4f", "change": "+.1%"}.get(key, ".1%")
    return "" if np.isnan(value) else with_margin(value, margin, form)


def change_in(scores: xr.Dataset, domain: str | None) -> str:
    change, margin = estimate(scores, "change", "guided", domain)
    doubt = ""
    if margin is not None:
        doubt = " (too few forecasts to tell)" if np.isnan(margin) else " (within chance)" * (abs(change) <= margin)
    return f"{shown(scores, 'change', 'guided', domain)} {f'on {domain}' if domain else 'overall'}{doubt}"


def headline(scores: xr.Dataset, held_out: str | None, imported: bool = False) -> list[str]:
    unseen = "which the guide never saw" if imported else "which it never saw"
    overall, by_domain = estimate(scores, "crps", "base")[0], scores["crps_by_domain"].sel(model="base")
    if not overall > 0:
        return ["CRPS is a share of the values' size, and the test period has no error or no value other than 0."]
    worst, model = str(by_domain.to_series().idxmax()), str(scores["model"].values[-1])
    first = f"The base model's forecast error (CRPS) is {shown(scores, 'crps', 'base')}"
    if "crps_baseline" in scores:
        naive = scores["crps_baseline"].to_series().dropna().sort_values()
        first += ", which is no better than a naive forecast" * bool((naive <= overall).any())
        first += "".join(
            f". Repeating the {name}, with its usual error, scores {one:.4f}" for name, one in naive.items()
        )
    sentences, named = [f"{first}."], [worst] if by_domain.size > 1 else []
    if named:
        sentences.append(
            f"It is worst on {worst}{f', {unseen}' * (worst == held_out)}: "
            f"{shown(scores, 'crps', 'base', worst)}, or {float(by_domain.max()) / overall:.1f} times as much, "
            f"over {int(scores['forecasts'].sel(domain=worst))} forecast(s)."
        )
    if held_out in by_domain["domain"].values and held_out not in named:
        named.append(str(held_out))
        sentences.append(f"On {held_out}, {unseen}, it is {shown(scores, 'crps', 'base', held_out)}.")
    outcome = "No guide is in use."
    if model == "guided":
        outcome = f"The guide changed the error by {', by '.join(change_in(scores, one) for one in (None, *named))}."
    covers = f"The {model} model's {INTERVAL:.0%} interval holds {shown(scores, 'coverage', model)} of the values."
    if "coverage_sum" in scores and scores.sizes["series"] > 1:
        covers += f" That of the sum over series holds {shown(scores, 'coverage_sum', model)}."
    opening = [*filter(None, [scores.attrs.get("scored_on")]), *[UNKNOWN_TRAINING] * imported]
    return [*opening, " ".join(sentences), f"{outcome} {covers}"]


def domain_rows(scores: xr.Dataset) -> TextTable:
    columns = {str(model).capitalize(): ("crps", str(model)) for model in scores["model"].values}
    columns |= {"Change": ("change", "guided")} if "Guided" in columns else {}
    rows = [
        [str(name), str(count), *(shown(scores, *column, name) for column in columns.values())]
        for name, count in zip(scores["domain"].values, scores["forecasts"].values, strict=True)
    ]
    total = ["All data", "", *(shown(scores, *column) for column in columns.values())]
    return [["Domain", "Forecasts", *columns], *rows, total]


def series_table(scores: xr.Dataset) -> dict[str, TextTable]:
    if scores.sizes.get("series", 1) == 1:
        return {}
    table = (
        scores["crps_by_series"]
        .to_series()
        .unstack("model")[scores["model"].values]
        .dropna()
        .sort_values("base", ascending=False)
    )
    rows = [[str(name), *(f"{one:.4f}" for one in row)] for name, row in table.iterrows()]
    return {"CRPS by series, the worst first": [["Series", *map(str.capitalize, table.columns)], *rows]}


def training_windows(path: Path, panel: Panel, names: list[str]) -> pd.DataFrame:
    """The series, origin and first factor's environment of each window in environments.csv that `panel` holds."""
    try:
        table = pd.read_csv(path, dtype=str, keep_default_na=False, usecols=["series", "origin", "environment"])
    except OSError, ValueError:
        return pd.DataFrame()  # The file is the user's to edit or delete, and a report can do without it.
    series = {"all": 0} | {as_cell(name): number for number, name in enumerate(panel.names)}
    steps = pd.Series(np.arange(len(panel.clock)), panel.clock)[~panel.clock.duplicated()]
    table["origin"] = pd.to_datetime(table["origin"].str.replace(OFFSET, r"\1", regex=True), errors="coerce")
    # A cell joins the names from every factor with slashes, which a name may hold too.
    environments = {
        cell: name
        for cell in table["environment"].unique()
        for name in sorted(names, key=len)
        if f"{cell}/".startswith((f"{name}/", as_cell(f"{name}/")))
    }
    columns = {"series": series, "origin": steps, "environment": environments}
    windows = pd.DataFrame({name: table[name].map(meanings) for name, meanings in columns.items()})
    return windows.dropna().astype({"series": int, "origin": int})


def environment_sections(
    folder: Path, tables: Mapping[str, TextTable], panel: Panel, domains: Domains, held_out: int | None, horizon: int
) -> list[Section]:
    """`tables` has one table for each factor, with a row for each of its environments."""
    from invdiff.tasks.timeseries.charts import draw_windows

    note = "Draws are what a guide's training sees. The auto recipe makes them more even than the data."
    sections = [Section(heading, note, rows=rows) for heading, rows in tables.items()]
    names = [row[0] for row in sections[0].rows[1:]] if sections else []
    windows = training_windows(folder / "environments.csv", panel, names)
    if windows.empty:
        return sections
    note = "Each line is one training window, as a share of its own mean size. The forecast starts at step 0."
    heading = f"Examples from each environment, by {sections[0].heading.partition(' by ')[2]}"
    opening = [Section(heading, note, picture=draw_windows(panel, windows, horizon))]
    if not set(names) <= set(domains.names):
        middles = (windows["origin"] + horizon // 2).clip(upper=len(panel.times) - 1)
        counts = pd.crosstab(domains.labels[windows["series"], middles], windows["environment"].to_numpy())
        # A window that straddles the held-out domain was trained on without that domain's values.
        counts = counts.drop(index=[-1, held_out], errors="ignore")
        rows = [[domains.names[number], *map(str, row)] for number, row in counts.iterrows()]
        note = "Training windows, by the domain at the middle of their forecast."
        opening.append(Section("Domain × environment", note, rows=[["Domain", *counts.columns], *rows], counts=True))
    return opening + sections
