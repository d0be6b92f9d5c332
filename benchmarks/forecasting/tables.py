"""The forecasting benchmark's results as Markdown."""

import numpy as np
import pandas as pd

from benchmarks.forecasting.accuracy import SHORT_STEPS
from benchmarks.forecasting.electricity import REGIMES
from benchmarks.tables import spread, table
from invdiff.tasks.timeseries.study import paired_change


def accuracy(results):
    results = results.reindex(columns=["model", "crps", "base_crps", "crps_sum", "coverage", "training"])
    forms = {"crps": ".4f", "base_crps": ".4f", "crps_sum": ".4f", "coverage": ".1%", "training": ".0f"}
    body = [
        [name, *(spread(rows[key], form) for key, form in forms.items())]
        for name, rows in results.groupby("model", sort=False)
    ]
    return table(
        "Accuracy",
        ["Model", "CRPS", "CRPS without the guide", "CRPS-sum", "80% interval covers", "Training, CPU s"],
        body,
    )


def speed(results):
    def cell(value, form, unit=""):
        return "" if pd.isna(value) else f"{value:{form}}{unit}"

    slowest = results.set_index("model").forecast.get("pytorch-ts", np.nan)
    body = [
        [
            row.model,
            cell(row.training, ".0f", " s"),
            cell(row.forecast, ".3g", " s"),
            cell(slowest / row.forecast, ".0f", "×"),
            cell(row.short_training, ".1f", " s, ") + cell(row.short_crps, ".4f"),
        ]
        for row in results.itertuples()
    ]
    header = ["Model", "Training", "One forecast", "Speed against pytorch-ts", f"After {SHORT_STEPS} steps: time, CRPS"]
    return table("Speed", header, body)


def leave_one_out(results):
    models, body = ["base", "control", "guided"], []
    by_domain, by_seed = results.groupby("domain")[models].mean(), results.groupby("seed")[models]
    for name in models:
        changes = [
            paired_change(by_domain[one].values, by_domain[name].values) if one != name else "" for one in models[:2]
        ]
        body.append(
            [
                name,
                spread(by_seed.mean()[name], ".4f"),
                spread(by_seed.max()[name], ".4f"),
                changes[0],
                changes[1] * (name == "guided"),
            ]
        )
    heading = f"Each domain held out in turn (guide kept in {results.kept.sum()} of {len(results)} fits)"
    return table(heading, ["Model", "Mean CRPS", "Worst domain", "Mean against the base", "Against the control"], body)


def planted(results):
    body = []
    for regime, rows in results.groupby("regime", sort=False):
        for part in ("rare", "all"):
            size, base, control, guided = (
                np.concatenate(list(rows[f"{part} {key}"])) for key in ("size", "base", "control", "guided")
            )
            by_seed = [rows[f"{part} {key}"].map(sum) / rows[f"{part} size"].map(sum) for key in ("base", "guided")]
            changes = [paired_change(other[size > 0], guided[size > 0]) for other in (base, control)]
            body.append(
                [regime, part, *(spread(one, ".4f") for one in by_seed), *changes, f"{rows.kept.sum()} of {len(rows)}"]
            )
    header = ["Regime", "Days", "Base", "Guided", "Against the base", "Against the control", "Guide kept"]
    return table("Planted regimes", header, body)


def headroom(results):
    body = [[regime, spread(results[regime], ".4f")] for regime in REGIMES]
    return table("The rare days with nothing planted", ["Regime", "Base"], body)


def markdown(records):
    parts = {
        "accuracy": accuracy,
        "speed": speed,
        "leave-one-out": leave_one_out,
        "planted": planted,
        "headroom": headroom,
    }
    chosen = {part: [record for record in records if record["part"] == part] for part in parts}
    return "\n".join(write(pd.DataFrame(chosen[part])) for part, write in parts.items() if chosen[part])
