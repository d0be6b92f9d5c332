"""The race's results as Markdown, with each target beside its figure."""

import pandas as pd

from benchmarks.tables import against, spread, table

OURS = ("sample", "a2")
SCORES = {
    "unbiased": "Unbiased",
    "conflict": "Conflict",
    "balanced": "Balanced",
    "auroc": "AUROC",
    "worst_precision": "Worst precision",
    "worst_group": "Worst group",
}
ROW = ["set", "ratio"]


def at_best_rates(results):
    """An oracle, for the baselines that ran at two rates: each keeps the one with the better test accuracy."""
    means = results.groupby([*ROW, "method", "rate"]).unbiased.transform("mean")
    return results[means == means.groupby([results[key] for key in (*ROW, "method")]).transform("max")]


def verdicts(name, ratio, rows):
    """Each of ours meets the baselines on the seeds that it has itself."""
    for method in OURS:
        means = rows[rows.seed.isin(rows.seed[rows.method == method])].groupby("method").unbiased.mean()
        rivals = means.drop(list(OURS), errors="ignore")
        if rivals.empty:
            continue
        best, start = rivals.idxmax(), [f"{name} {ratio}", f"`{method}`"]
        if name == "cmnist" and ratio in ("99", "99.5"):
            share = (100 - means[method]) / (100 - means[best])
            yield [*start, f"Error ÷ {best}'s, at most 0.5", against(f"{share:.2f}", share <= 0.5)]
        elif name == "cmnist" and ratio == "one-shot" and "ERM" in means:
            gain = means[method] - means["ERM"]
            yield [*start, "Points above ERM, at least 20", against(f"{gain:+.1f}", gain >= 20)]
        elif name == "ccifar" and ratio == "95":
            gain = means[method] - means[best]
            yield [*start, f"Points above {best}, the best baseline", against(f"{gain:+.1f}", gain > 0)]


def markdown(records):
    results = pd.DataFrame(records).reindex(columns=[*ROW, "seed", "method", "rate", *SCORES]).dropna()
    results[list(SCORES)] *= 100
    targets, details = [], []
    for (name, ratio), rows in at_best_rates(results).groupby(ROW, sort=False):
        methods = rows.groupby("method", sort=False)
        targets += verdicts(name, ratio, rows)
        body = [
            [method, str(len(one)), f"{one.rate.iloc[0]:g}", *(spread(one[key], ".1f") for key in SCORES)]
            for method, one in methods
        ]
        details.append(table(f"{name} {ratio}", ["Method", "Seeds", "Rate", *SCORES.values()], body))
    return "\n".join([table("Targets", ["Set", "Method", "Target", "Measured"], targets), *details])
