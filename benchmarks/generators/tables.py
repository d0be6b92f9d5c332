"""The race's results as Markdown, with each target beside its figure."""

import pandas as pd

from benchmarks.tables import FIGURES, against, spread, table

KEYS = {"Data": "row", "Method": "method", "Steps": "steps"}
COLUMNS = FIGURES | {"Training, CPU s": ("cpu_seconds", ".0f")}
LEAST_SPEED_UP = 2
# As in the image benchmark, fidelity within two points counts as equal.
FIDELITY_POINTS = 2


def figures_table(heading, results):
    body = [
        [*map(str, keys), *(spread(laps[figure], form) for figure, form in COLUMNS.values())]
        for row in results.row.unique()
        for keys, laps in results[results.row == row].groupby(list(KEYS.values()), sort=False)
    ]
    return table(heading, [*KEYS, *COLUMNS], body)


def pairs(results):
    """The means of each length of `auto`, beside those of each baseline on the same data."""
    means = results.groupby(list(KEYS.values()), sort=False).mean(numeric_only=True).reset_index()
    is_auto = means.method == "auto"
    return means[is_auto].merge(means[~is_auto], on="row", suffixes=("", "_rival")).itertuples()


def speed_up(own, rival):
    return against(f"{rival / own:.2f}×", rival >= LEAST_SPEED_UP * own)


def target_row(pair):
    points = 100 * (pair.fidelity - pair.fidelity_rival)
    return [
        *(pair.row, str(pair.steps), pair.method_rival),
        against(f"{pair.bias - pair.bias_rival:+.2f}", pair.bias <= pair.bias_rival),
        against(f"{points:+.1f}", points >= -FIDELITY_POINTS),
        speed_up(pair.cpu_seconds, pair.cpu_seconds_rival),
    ]


def markdown(laps, tuning):
    results = pd.DataFrame(laps)
    header = ["Data", "`auto`'s steps", "Rival", "Bias", "Fidelity, points", "Speed, by CPU time"]
    targets = table("`auto` against each baseline", header, list(map(target_row, pairs(results))))
    return "\n".join([figures_table("Generators", results), targets, figures_table("Tuning", pd.DataFrame(tuning))])


def timing_table(timings):
    body = [
        [
            *(pair.row, f"{pair.steps} steps, {pair.seconds:.1f} s"),
            f"{pair.method_rival}, {pair.steps_rival} steps, {pair.seconds_rival:.1f} s",
            speed_up(pair.seconds, pair.seconds_rival),
        ]
        for pair in pairs(pd.DataFrame(timings))
    ]
    return table("Training by the wall clock", ["Data", "`auto`", "Rival", "Speed"], body)
