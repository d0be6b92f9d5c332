"""Each column's distribution under each prompt."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

MOST_COLUMNS = 6
STYLES = {"Data": ("#d0d0d0", "stepfilled"), "Before": ("#c2571a", "step"), "After": ("#1f62a8", "step")}


def draw_distributions(tables: Mapping[str, pd.DataFrame], prompts: Sequence[str]) -> Figure:
    """Each table has the prompt in its first column. The columns that differ most between prompts are shown."""
    data = tables["Data"]
    key = data.columns[0]
    spread = data.groupby(key).mean().std() / data.drop(columns=key).std()
    names = spread[data.nunique()[spread.index] > 1].nlargest(MOST_COLUMNS).index
    figure = Figure((1 + 1.9 * len(names), 0.8 + 1.3 * len(prompts)), layout="constrained")
    axes = figure.subplots(len(prompts), len(names), sharex="col", squeeze=False)
    for column, name in enumerate(names):
        # A model's rows may lie where the data has none.
        ends = np.concatenate([table[name].quantile([0.002, 0.998]) for table in tables.values()])
        bins = np.histogram_bin_edges(ends, 30)
        axes[0, column].set_title(name[:24], parse_math=False, fontsize=10)
        for row, prompt in enumerate(prompts):
            for label, table in tables.items():
                values, (colour, kind) = table[name][table[key] == prompt], STYLES[label]
                weights = np.full(len(values), 1 / len(values))
                axes[row, column].hist(values, bins, weights=weights, color=colour, histtype=kind, label=label)
            axes[row, column].set_yticks([])
            axes[row, 0].set_ylabel(prompt[:16], parse_math=False)
    figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure
