"""The studies' figures. Error bars are standard deviations over seeds."""

import textwrap

import numpy as np
from matplotlib.figure import Figure

from benchmarks.studies.scale import VARIANTS

COLOURS = dict(zip(VARIANTS, ("0.5", "C4", "C5", "C9", "C0", "C8", "C1", "C2"), strict=True))
COLUMNS = 3


def panels(titles, height=2.8, **sharing):
    rows = -(-len(titles) // COLUMNS)
    figure = Figure((3.6 * COLUMNS, height * rows), layout="constrained")
    axes = figure.subplots(rows, COLUMNS, **sharing).ravel()
    for unused in axes[len(titles) :]:
        unused.remove()
    for panel, title in zip(axes, titles, strict=False):
        panel.set_title(textwrap.fill(title, 40), fontsize=10)
    return figure, axes[: len(titles)]


def bars(results):
    models = results.groupby("Model", sort=False)
    means, spreads = models.mean(), models.std().fillna(0)
    figure, axes = panels(means.columns, sharey=True)
    for panel, name in zip(axes, means.columns, strict=True):
        panel.barh(means.index, means[name], xerr=spreads[name], color=means.index.map(COLOURS))
    axes[0].invert_yaxis()
    return figure


def curves(results, symbol, base):
    """The values are evenly spaced, as some sweeps are logarithmic and some hold zero."""
    names, values = results.columns.drop(["Model", symbol]), results[symbol].unique()
    figure, axes = panels(names)
    for panel, name in zip(axes, names, strict=True):
        panel.axhline(base[name], color=COLOURS["Base"], linestyle="--", label="Base")
        for model, rows in results.groupby("Model", sort=False):
            points = rows.groupby(symbol, sort=False)[name]
            style = {"marker": "o", "color": COLOURS[model], "label": model}
            panel.errorbar(range(len(values)), points.mean(), points.std().fillna(0), **style)
        panel.set_xticks(range(len(values)), [f"{value:g}" for value in values])
        panel.set_xlabel(symbol)
        # From zero, so that sampling noise does not pass for an effect.
        panel.set_ylim(0, 1.08 * panel.get_ylim()[1])
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def heat_maps(found):
    """Each row is a true group, and sums to 1."""
    names = found[0][1]["names"]
    figure, axes = panels([title for title, _ in found], height=1.5 + 0.2 * len(names), sharey=True)
    for panel, (_, one) in zip(axes, found, strict=True):
        shares = np.array(one["counts"]) / np.sum(one["counts"], axis=1, keepdims=True)
        image = panel.imshow(shares, vmin=0, vmax=1, cmap="Blues", aspect="auto")
        for (row, column), share in np.ndenumerate(shares):
            colour = "white" if share > 0.6 else "black"
            panel.text(column, row, f"{share:.2f}", ha="center", va="center", fontsize=7, color=colour)
        panel.set_xticks(range(shares.shape[1]))
        panel.set_yticks(range(len(names)), names)
    figure.supxlabel("Found environment", fontsize=10)
    figure.colorbar(image, ax=axes, label="Share of the true group")
    return figure


def by_prompt(results):
    means = results.groupby(level=0, sort=False).mean()
    figure = Figure((10, 2 + 0.2 * len(means)), layout="constrained")
    each, histogram = figure.subplots(1, 2)
    for model in means:
        each.plot(means[model], range(len(means)), "o", color=COLOURS[model], alpha=0.8, label=model)
    each.set_yticks(range(len(means)), means.index, parse_math=False)
    each.set(xlim=(-0.03, 1.03), xlabel="Bias", ylabel="Prompt")
    each.invert_yaxis()
    _, edges, _ = histogram.hist(means.to_numpy().clip(0, 1), np.linspace(0, 1, 11), color=means.columns.map(COLOURS))
    histogram.set(xlabel="Bias", ylabel="Prompts", xticks=edges)
    histogram.grid(axis="x")
    figure.legend(loc="outside lower center", ncols=len(means.columns), frameon=False)
    return figure
