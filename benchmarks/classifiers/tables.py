"""The race's results as Markdown, with each target beside its figure."""

import pandas as pd

from benchmarks.tables import against, spread, table

OURS = ("sample", "a2", "restyle")
SCORES = {
    "unbiased": "Unbiased",
    "conflict": "Conflict",
    "balanced": "Balanced",
    "auroc": "AUROC",
    "worst_precision": "Worst precision",
    "worst_group": "Worst group",
}
ROW = ["set", "ratio"]


def at_best_rates(results, merit):
    """Each method at the rate with the best mean `merit` over seeds, or at the first of equals."""
    methods = [results[key] for key in (*ROW, "method")]
    best = results.groupby([*ROW, "method", "rate"])[merit].transform("mean").groupby(methods).transform("idxmax")
    return results[results.rate == results.rate[best].to_numpy()]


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


def targets(heading, results):
    body = [line for keys, rows in results.groupby(ROW, sort=False) for line in verdicts(*keys, rows)]
    return table(heading, ["Set", "Method", "Target", "Measured"], body)


def label(method, rows):
    chosen = int(rows.default.sum())
    return f"`{method}`{f' (default on {chosen})' if chosen else ''}" if method in OURS else method


def details(name, ratio, rows):
    body = [
        [label(method, one), str(len(one)), f"{one.rate.iloc[0]:g}", *(spread(one[key], ".1f") for key in SCORES)]
        for method, one in rows.groupby("method", sort=False)
    ]
    return table(f"{name} {ratio}", ["Method", "Seeds", "Rate", *SCORES.values()], body)


def markdown(records):
    results = (
        pd.DataFrame(records)
        .reindex(columns=[*ROW, "seed", "method", "default", "rate", "validation", *SCORES])
        .dropna()
    )
    results[list(SCORES)] *= 100
    chosen, oracle = at_best_rates(results, "validation"), at_best_rates(results, "unbiased")
    # A check that no lead comes from a baseline's unlucky choice of rate.
    favoured = pd.concat([oracle[~oracle.method.isin(OURS)], chosen[chosen.method.isin(OURS)]])
    return "\n".join(
        [
            targets("Targets", chosen),
            targets("Targets, with each baseline at its best rate on the test set", favoured),
            *(details(*keys, rows) for keys, rows in chosen.groupby(ROW, sort=False)),
        ]
    )
