"""What a forecasting fit says of its data, its split and its environments."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from invdiff.data.environments import Factor
from invdiff.errors import some_of
from invdiff.readers.series.panel import Panel
from invdiff.readers.text import as_cell
from invdiff.tasks.timeseries.backtests import test_origins, touching
from invdiff.tasks.timeseries.domains import WOODS_NAMES, holiday_country
from invdiff.tasks.timeseries.opening_hours import is_open
from invdiff.tasks.timeseries.reporting import describe_series
from invdiff.tasks.timeseries.split import Split
from invdiff.tasks.timeseries.windows import Cutter


def describe_covariates(panel: Panel, known: list[str]) -> list[str]:
    uses: dict[str, list[str]] = defaultdict(list)
    gaps = []
    for name, values in panel.covariates.items():
        column = name.partition("=")[0] if name.partition("=")[0] in panel.categories else name
        use = "as known in advance" if column in known else "up to each forecast's start (see --covariate)"
        if (shown := f"'{column}'" + " (a category)" * (column in panel.categories)) not in uses[use]:
            uses[use].append(shown)
            if count := (np.isnan(values) & panel.observed).sum():
                gaps.append(f"{count:,} in '{column}'")
    sentences = [f"Used {use}: {', '.join(names)}." for use, names in uses.items()]
    return sentences + [f"Gaps take their column's last value: {', '.join(gaps)}."] * bool(gaps)


def describe_data(split: Split) -> list[str]:
    panel, domains, settings = split.panel, split.domains, split.settings
    sentences = [*panel.notes, describe_series(panel)]
    inside = (
        np.maximum.accumulate(panel.observed, axis=1) & np.maximum.accumulate(panel.observed[:, ::-1], axis=1)[:, ::-1]
    )
    opened = is_open(panel.clock, split.inputs.closures)
    if not opened.all():
        closed = 1 - opened[panel.clock < panel.clock[0] + pd.DateOffset(weeks=1)].mean()
        sentences.append(f"{closed:.0%} of the week never has a value. It is taken as closed, and not forecast.")
    if masked := (inside & opened & ~panel.observed).sum():
        sentences.append(f"{masked:,} missing value(s) are masked.")
    if not inside.all():
        sentences.append(f"{(~inside).any(1).sum()} series start late or end early, and are not padded.")
    sentences += describe_covariates(panel, settings.covariates)
    country = holiday_country(panel, settings)
    if country and (domains.names == WOODS_NAMES or not settings.weights):
        sentences.append(f"Holidays are those of {country.upper()} (see --holidays).")
    elif not settings.holidays and holiday_country(panel, settings.model_copy(update={"holidays": "AU"})):
        sentences.append("No holidays are used. If they matter to this data, name their country with --holidays.")
    return sentences


def describe_split(split: Split) -> list[str]:
    panel, held_out = split.panel, split.held_out
    base, domains, start = split.base, split.domains, split.test_start
    cutter = Cutter(base, split.inputs, panel)
    origins = touching(cutter, domains.labels == held_out, test_origins(cutter, domains, start, held_out))
    sentences = [f"Forecasts are {base.horizon} steps long, and are tested from {panel.stamps(start)}."]
    if split.settings.weights:
        sentences.append(f"The pytorch-ts model takes the series in this order: {some_of(panel.names, 12)}.")
    if held_out is not None:
        name = domains.names[held_out]
        who = "the guide" if split.settings.weights else "this fit"
        sentences.append(f"{name} is held out: {who} sees none of its values, as targets or as context.")
        if not len(origins):
            sentences.append(f"{name} cannot be scored, as none of it has enough history before it.")
        elif origins.max() < start:
            sentences.append(f"The test period has no {name}, so its earlier values are scored.")
    return sentences


def environment_tables(factors: Sequence[Factor], weights: np.ndarray) -> dict[str, list[list[str]]]:
    tables = {}
    for factor in factors:
        members = factor.labels.numpy() == np.arange(len(factor.names))[:, None]
        rows = [
            [name, f"{inside.mean():.1%}", f"{weights[inside].sum() / weights.sum():.1%}"]
            for name, inside in zip(factor.names, members, strict=True)
        ]
        tables[f"Training windows by {factor.source}"] = [["Environment", "Share of data", "Share of draws"], *rows]
    return tables


def write_windows(path: Path, split: Split, factors: Sequence[Factor], weights: np.ndarray) -> None:
    panel = split.cutter.panel
    places, rows = np.unique(split.places, axis=0, return_index=True)
    names = (np.array(factor.names)[factor.labels.numpy()[rows]] for factor in factors)
    table = {
        "series": [as_cell(panel.names[unit]) for unit in places[:, 0]] if split.base.joint_series == 1 else "all",
        "origin": panel.stamps(places[:, 1]),
        "environment": [as_cell("/".join(parts)) for parts in zip(*names, strict=True)],
        "weight": weights[rows],
    }
    pd.DataFrame(table).to_csv(path, index=False, float_format="%.4g")
