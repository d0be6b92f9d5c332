"""The benchmark's results as Markdown, with each target beside its figure."""

import pandas as pd

from benchmarks.experiment import BASELINES, PENALTIES

# (figure, limit) for `auto`. Rows that are absent must be left unchanged, or are reported without a target.
BIAS_TARGETS = {
    "backgrounds": ("bias", 0.08),
    "backgrounds@7.5": ("bias", 0.15),
    "colours-95": ("bias", 0.20),
    "colours-99": ("bias", 0.35),
    "texture": ("bias", 0.20),
    "objects": ("bias", 0.15),
    "photos": ("bias", 0.20),
    "ratio-1:2:2:1": ("worst_prompt", 0.10),
    "ratio-1:8:8:1": ("worst_prompt", 0.10),
    "ratio-1:8:8:8": ("worst_prompt", 0.10),
    "two-shortcuts": ("bias", 0.25),
}
FIGURES = {
    "Bias": ("bias", ".2f"),
    "Prompt fidelity": ("fidelity", ".3f"),
    "Fréchet distance": ("frechet", ".0f"),
}


def table(heading, header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return f"### {heading}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def spread(values, form):
    values = values.dropna()
    if len(values) < 2:
        return "".join(f"{value:{form}}" for value in values)
    return f"{values.mean():{form}} ± {values.std():{form}}"


def against(text, met):
    return text if met else f"**{text}, missed**"


def target_row(name, results):
    auto, unbiased = (results[results.method == method] for method in ("auto", "unbiased"))
    figure, limit = BIAS_TARGETS.get(name, ("bias", None))
    rival = results[results.method.isin(["paper", "released"])].groupby("method").bias.mean().min()
    fidelity = 100 * (auto.fidelity.mean() - unbiased.fidelity.mean())
    frechet = auto.frechet.mean() / unbiased.frechet.mean() - 1
    return [
        name,
        "" if limit is None else f"{limit:.2f}" + (", worst prompt" if figure == "worst_prompt" else ""),
        against(spread(auto[figure], ".3f"), limit is None or auto[figure].mean() <= limit),
        "" if pd.isna(rival) else against(f"{auto.bias.mean() / rival:.2f}", auto.bias.mean() <= rival / 2),
        against(f"{fidelity:+.1f}", fidelity >= -2),
        against(f"{frechet:+.0%}", frechet <= 0.15),
        against(f"{auto.near_copies.mean():.1%}", auto.near_copies.mean() < 0.02),
    ]


def grouping_row(name, auto):
    views = dict.fromkeys(" + ".join(sorted(found)) or "none" for found in auto.views)
    index = auto.rand_index[auto.views.map(bool)].map(lambda indices: min(indices, default=None))
    return [name, "; ".join(views), spread(index, ".2f"), f"{auto.refusal.isna().sum()} of {len(auto)}"]


def markdown(records):
    results = pd.DataFrame(records)
    scale = results.method.str.extract("(@.*)", expand=False).fillna("")
    results = results.assign(row=results.row + scale, method=results.method.str.replace("@.*", "", regex=True))
    rows = dict(list(results.groupby("row", sort=False)))
    methods = list(results.method.unique())
    parts = []
    if "auto" in methods:
        header = [
            "Data",
            "Bias limit",
            "Bias",
            "Bias ÷ best label-free rival's",
            "Fidelity, points",
            "Fréchet distance",
        ]
        compared = [target_row(name, row) for name, row in rows.items() if "unbiased" in set(row.method)]
        parts.append(table("`auto` against its targets", [*header, "Near-copies"], compared))
        found = [grouping_row(name, row[row.method == "auto"]) for name, row in rows.items()]
        parts.append(table("What `auto` found", ["Data", "View (count)", "Adjusted Rand index", "Guide kept"], found))
    for heading, (figure, form) in FIGURES.items():
        body = [
            [name, *(spread(row[row.method == one][figure], form) for one in methods)] for name, row in rows.items()
        ]
        parts.append(table(heading, ["Data", *methods], body))
    tuned = results[results.method.isin(BASELINES)]
    if len(tuned):
        chosen = tuned.pivot_table("penalty", "row", "method", sort=False)
        body = [[name, *(f"{value:g}" for value in values)] for name, values in chosen.iterrows()]
        parts.append(table(f"λ, chosen from {', '.join(map(str, PENALTIES))}", ["Data", *chosen.columns], body))
    return "\n".join(parts)
