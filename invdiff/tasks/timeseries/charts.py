"""Fan charts, examples of environments, and the leave-one-out box plot."""

from collections.abc import Mapping
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure

from invdiff.readers.series.panel import Panel
from invdiff.tasks.timeseries.domains import Domains
from invdiff.tasks.timeseries.model import Model
from invdiff.tasks.timeseries.windows import Cutter

COLOURS = {"base": "#6b6b6b", "guided": "#1f6fc2", "control": "#d98a1f"}
BANDS = ((0.025, 0.975, 0.15), (0.1, 0.9, 0.25))
FANS = 4
FAN_PATHS = 200
WINDOWS_SHOWN = 6
ENVIRONMENTS_IN_A_ROW = 4


def draw_fans(path: Path, models: Mapping[str, Model], cutter: Cutter, domains: Domains, origins: np.ndarray) -> None:
    """A row for each origin, the series taking turns, and a column for each model."""
    panel, horizon = cutter.panel, cutter.model.horizon
    figure = Figure(figsize=(5.5 * max(len(models), 1.5), 2.3 * len(origins)), layout="constrained")
    grid = figure.subplots(len(origins), len(models), sharey="row", squeeze=False)
    for turn, (origin, row) in enumerate(zip(origins, grid, strict=True)):
        able = np.flatnonzero(cutter.has_history[:, origin])
        series = able[turn % len(able)]
        unit, member = divmod(series, cutter.model.joint_series)
        shown, ahead = slice(max(0, origin - horizon), origin + horizon), panel.clock[origin : origin + horizon]
        domain = domains.names[domains.labels[series, origin + horizon // 2]]
        for axes, (name, model) in zip(row, models.items(), strict=True):
            samples = model.sample(cutter, np.array([[unit, origin]]), FAN_PATHS, seed=0)[0, :, member]
            samples[~cutter.open[origin : origin + horizon]] = np.nan
            for low, high, opacity in BANDS:
                band = np.quantile(samples, [low, high], axis=1)
                axes.fill_between(ahead, *band, color=COLOURS[name], alpha=opacity, lw=0, label=f"{high - low:.0%}")
            axes.plot(ahead, np.median(samples, axis=1), color=COLOURS[name], label="median")
            axes.plot(panel.clock[shown], panel.values[series, shown], color="black", lw=1, label="actual")
            axes.set_title(f"{name.capitalize()}: {panel.names[series]}, {domain}"[:70], loc="left", parse_math=False)
            axes.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator()))
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=90)


def draw_windows(panel: Panel, windows: pd.DataFrame, horizon: int) -> bytes:
    """A PNG of a few windows from each environment. `windows` has the columns series, origin and environment."""
    groups = windows.groupby("environment")
    columns, rows = min(len(groups), ENVIRONMENTS_IN_A_ROW), -(-len(groups) // ENVIRONMENTS_IN_A_ROW)
    figure = Figure(figsize=(2.7 * columns, 2.4 * rows), layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, (name, members) in zip(grid, groups, strict=False):
        for window in members.sample(min(WINDOWS_SHOWN, len(members)), random_state=0).itertuples():
            steps = np.arange(max(0, window.origin - horizon), min(window.origin + horizon, len(panel.times)))
            values = pd.Series(panel.values[window.series, steps])
            axes.plot(steps - window.origin, values / values.abs().mean(), lw=1)
        axes.axvline(0, color="black", lw=0.5)
        axes.set_title(f"Environment {name}"[:32], loc="left", parse_math=False)
    for axes in grid[len(groups) :]:
        axes.remove()
    figure.savefig(picture := BytesIO(), format="png", dpi=90)
    return picture.getvalue()


def draw_boxes(path: Path, scores: xr.DataArray) -> None:
    """`scores` is CRPS(model, steps, domain). Each box spans the held-out domains."""
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes, places = figure.subplots(), np.arange(scores.sizes["steps"])
    for shift, name in enumerate(scores["model"].values, start=-1):
        style = {"boxprops": {"facecolor": COLOURS[name], "alpha": 0.6}, "medianprops": {"color": "black"}}
        values = scores.sel(model=name).transpose("domain", "steps").values
        axes.boxplot(values, positions=places + shift / 4, widths=0.2, patch_artist=True, label=name, **style)  # type: ignore[arg-type]
    axes.set_xticks(places, scores["steps"].values)
    axes.set(xlabel="Extra training steps", ylabel="CRPS on the held-out domain")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(path, dpi=110)
