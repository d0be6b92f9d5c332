"""Forecasts from a user's data: checking that the data suits the model, and writing the result."""

import logging
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from invdiff.errors import InvdiffError, some_of
from invdiff.readers.series.panel import Panel
from invdiff.readers.text import as_cell
from invdiff.tasks.timeseries.doubts import RECALLED
from invdiff.tasks.timeseries.inputs import USUAL_SEASONS, Inputs
from invdiff.tasks.timeseries.model import Model
from invdiff.tasks.timeseries.opening_hours import is_open
from invdiff.tasks.timeseries.windows import Cutter, count_between

QUANTILES = (0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975)
MOST_VALUES = 200_000_000

log = logging.getLogger(__name__)


class TooLittleHistory(InvdiffError):
    pass


def conform(panel: Panel, model: Model, inputs: Inputs, step: str) -> Panel:
    """Refuse data that the model was not trained for, and say what it will not use."""
    if len({re.sub(r"-.*|(?<=M)[SE]$", "", one) for one in (panel.step, step)}) > 1:
        raise InvdiffError(f"The model was trained on steps of {step}, and this data has steps of {panel.step}.")
    needed = [one.name for one in inputs.covariates]
    unused = [name for name in panel.covariates if name not in needed]
    panel = panel.with_covariates(needed)
    absent = [name for name in needed if name not in panel.covariates]
    if absent:
        raise InvdiffError(f"The model needs the covariate columns {some_of(absent)}.")
    if unused:
        log.warning(f"The model was not trained with {some_of(unused)}, so it does not use them.")
    strangers = [name for name in panel.names if name not in inputs.series]
    left_out = [name for name in inputs.series if name not in panel.names]
    if model.base.joint_series > 1:
        if left_out or strangers:
            raise InvdiffError(f"The model forecasts exactly these series together: {some_of(inputs.series, 12)}.")
        return panel.only(inputs.series)
    if strangers and len(panel.names) * len(inputs.series) > 1:
        log.warning(f"The model was not trained on {some_of(strangers)}, and forecasts them from their history alone.")
    if left_out and inputs.peer_size:
        log.warning(f"The model also reads {some_of(left_out)}, and is less accurate without them.")
    return panel


def check_origins(cutter: Cutter, origins: np.ndarray) -> None:
    panel, history = cutter.panel, cutter.model.history
    able = cutter.has_history[:, origins]
    hopeless = ~able[cutter.units].all(1).any(0)
    for series, column in np.argwhere(~able & hopeless if hopeless.any() else ~able)[:1]:
        origin = origins[column]
        found = panel.observed[series, max(0, origin - history) : origin].sum()
        message = (
            f"Too little history to forecast '{panel.names[series]}' from {panel.stamps(origin)}: the lags need "
            f"the {history:,} rows before it, at least half of them with values, and {found:,} were found."
        )
        if hopeless.any():
            raise TooLittleHistory(message)
        log.warning(f"{message} Left empty: {some_of([panel.names[row] for row in np.flatnonzero(~able.all(1))])}.")
    for covariate in cutter.inputs.covariates:
        present = ~np.isnan(panel.covariates[covariate.name])
        if covariate.known:
            lacking = count_between(~present & cutter.open, 0, cutter.model.horizon) > 0
        else:
            lacking = count_between(present, -history, 0) == 0
        for series, column in np.argwhere(lacking[:, origins] & able)[:1]:
            where = f"the {cutter.model.horizon} steps from" if covariate.known else "the history before"
            raise InvdiffError(
                f"The covariate '{covariate.name}' needs values for {where} {panel.stamps(origins[column])} "
                f"in '{panel.names[series]}'. Rows of the future may leave the target empty."
            )


def with_room(panel: Panel, steps: int, inputs: Inputs) -> Panel:
    """`panel`'s times alone, with `steps` more after any closure that follows them."""
    week = pd.Timedelta(days=7) // (panel.times[1] - panel.times[0]) if inputs.closures else 0
    return panel.only([]).between(0, len(panel.times) + week + steps)


def forecast_at(
    models: Sequence[Model], inputs: Inputs, panel: Panel, origins: Sequence[int], paths: int, seed: int
) -> xr.DataArray:
    """samples(series, origin, step, sample), by a model for each origin. Times are in UTC if the data has a zone."""
    base, horizon = models[0].base, models[0].base.horizon
    if len(panel.names) * len(origins) * horizon * paths > MOST_VALUES:
        raise InvdiffError(f"That makes more than {MOST_VALUES:,} values. Ask for fewer times or samples.")
    first = max(0, min(origins) - 2 * (base.history + USUAL_SEASONS * inputs.season) - (1 + RECALLED) * horizon)
    panel, starts = panel.between(first, max(origins) + horizon), np.array(origins) - first
    samples = np.empty((len(panel.names), len(origins), horizon, paths))
    for model in {id(one.base): one for one in models}.values():
        cutter, own = Cutter(model.base, inputs, panel), np.array([one.base is model.base for one in models])
        check_origins(cutter, starts[own])
        samples[:, own] = model.forecast(cutter, starts[own], paths, seed)
    steps = starts[:, None] + np.arange(horizon)
    zoned = panel.times.tz is not None
    times = (panel.times.tz_convert(None) if zoned else panel.times).to_numpy()
    coordinates = {"series": panel.names, "origin": times[starts], "step": np.arange(horizon)}
    return xr.DataArray(
        samples,
        coordinates | {"time": (("origin", "step"), times[steps])},
        ("series", "origin", "step", "sample"),
        name="samples",
        attrs={"time_zone": "UTC"} if zoned else {},
    )


def forecast_ends(model: Model, inputs: Inputs, panel: Panel, paths: int, seed: int) -> xr.DataArray:
    """From the end of the data. A series that stopped a horizon or more before that is forecast from its own end.

    If there is one, `time` has the dimension `series` too, and `origin` is the latest.
    """
    ends = len(panel.times) - panel.observed[:, ::-1].argmax(1)
    ends[(ends > panel.end - model.base.horizon) | (model.base.joint_series > 1)] = panel.end
    opened = np.flatnonzero(is_open(with_room(panel, 1, inputs).clock, inputs.closures))
    ends = opened[np.searchsorted(opened, ends)]
    if (ends == ends[0]).all():
        return forecast_at([model], inputs, panel, [ends[0]], paths, seed)
    parts = []
    for end in np.unique(ends)[::-1].tolist():
        group = panel.only([name for name, own in zip(panel.names, ends, strict=True) if own == end])
        try:
            parts.append(forecast_at([model], inputs, group, [end], paths, seed))
        except TooLittleHistory as fault:
            log.warning(f"{fault} Left empty: {some_of(group.names)}.")
    if not parts:
        raise TooLittleHistory("No series has enough history to be forecast.")
    return xr.concat(parts, "series", coords=["time"], join="override").reindex(series=panel.names)


def write_quantiles(path: Path, samples: xr.DataArray, panel: Panel, inputs: Inputs) -> None:
    """Times are local, as in `panel`. Those outside opening hours get no row."""
    zoned = panel.times.tz is not None
    longer = with_room(panel, samples.sizes["step"], inputs)
    grid = longer.times.tz_convert(None) if zoned else longer.times
    times = samples["time"].broadcast_like(samples[..., 0]).values
    steps = grid.get_indexer(times.ravel())
    stamps = np.where(np.isnat(times), "", longer.stamps(steps.reshape(times.shape)))
    series, origin, step = np.indices(samples.shape[:3]).reshape(3, -1)
    names = np.array([as_cell(name) for name in samples["series"].values])
    table = pd.DataFrame(
        {"series": names[series], "origin": stamps[series, origin, 0], "time": stamps[series, origin, step]}
    )
    table[[f"q{level}" for level in QUANTILES]] = (
        np.quantile(samples.values, QUANTILES, axis=3).reshape(len(QUANTILES), -1).T
    )
    table[is_open(longer.clock, inputs.closures)[steps] | (steps < 0)].to_csv(path, index=False)
