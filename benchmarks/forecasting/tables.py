"""The forecasting benchmark's results as Markdown. Each takes a row for each case and seed."""

from functools import partial

import numpy as np

from benchmarks.tables import spread, table
from invdiff.tasks.timeseries.study import LENGTHS, MODELS, paired_change

RATIOS = {"naive": "÷ the better naive's", "autoets": "÷ AutoETS's", "chronos": "÷ Chronos-2's"}


def accuracy(heading, results, absolute=False):
    results = results.reindex(columns=list({*results, *RATIOS}))
    results["coverage_sum"] = results.coverage_sum.where(results.series > 1)
    forms = {"raced": ".4f"} if absolute else {}
    forms |= dict.fromkeys(RATIOS, ".2f") | {"coverage": ".0%", "coverage_sum": ".0%", "guide": "+.1%"}
    rows = [
        [name, *(spread(one[key].where(one.kept | (key != "guide")), form) for key, form in forms.items())]
        for name, one in results.groupby("name", sort=False)
    ]
    if not absolute:
        means = np.exp(np.log(results[list(RATIOS)]).groupby(results.seed).mean())
        rows.append(["Geometric mean", *(spread(means[key], ".2f") for key in RATIOS), "", "", ""])
    columns = [*["CRPS"] * absolute, *RATIOS.values(), "80% interval covers", "That of the sum", "Guide, where kept"]
    return table(heading, ["", *columns], rows)


def failing(results):
    rows = []
    for name, one in results.groupby("name", sort=False):
        for kind in ("holds", "stale", "frozen", "rescaled", "crossed", "raced"):
            base, guided = one[f"base {kind}"], one[f"guided {kind}"]
            effect = f"removes {spread((base - guided) / (base - one.blind), '.0%')}"
            if kind in ("holds", "raced"):
                effect = f"costs {spread(guided / base - 1, '+.1%')}"
            state = kind.replace("raced", "holds, on the 24 raced days")
            rows.append([name, state, spread(base, ".4f"), spread(guided, ".4f"), effect])
    blind = spread(results.drop_duplicates("seed").blind, ".4f")
    return table(f"A failing input (never given it: {blind})", ["Input", "State", "Base", "Guided", "The guide"], rows)


def lockdown(results):
    return table("From March 2020", list(MODELS), [[spread(results[name], ".4f") for name in MODELS]])


def leave_one_out(results):
    rows = []
    for index, times in enumerate(LENGTHS):
        crps = results[list(MODELS)].map(lambda one, index=index: one[index]).groupby(results.name).mean()
        changes = [paired_change(crps[name].values, crps.guided.values) for name in MODELS[:2]]
        kept = f"{results.kept.str[index].sum()} of {len(results)}"
        rows.append([f"{times}×", *(f"{one.mean():.4f}, {one.max():.4f}" for _, one in crps.items()), *changes, kept])
    header = ["Extra training", *(f"{name}: mean, worst" for name in MODELS), "Against the base", "Against the control"]
    return table("Each domain held out in turn", [*header, "Guide kept"], rows)


def speed(results):
    times = [spread(results[name], ".3g") for name in ("pytorch-ts", "timegrad")]
    row = [*times, spread(results["pytorch-ts"] / results.timegrad, ".0f")]
    return table("CPU seconds for one joint forecast", ["pytorch-ts", "timegrad", "Times as fast"], [row])


def cost(results):
    files = results.groupby("name", sort=False)
    rows = [[name, spread(one.seconds, ".0f"), spread(one.gigabytes, ".1f")] for name, one in files]
    return table("A default fit", ["File", "CPU seconds", "GB"], rows)


PARTS = {
    "files": partial(accuracy, "Files"),
    "set-aside": partial(accuracy, "Files set aside"),
    "electricity": partial(accuracy, "Electricity", absolute=True),
    "failing": failing,
    "lockdown": lockdown,
    "leave-one-out": leave_one_out,
    "speed": speed,
    "cost": cost,
}
