"""What follows from the data's step and length: the horizon, the test period, and a model's windows."""

import numpy as np
import pandas as pd
from gluonts.time_feature import get_lags_for_frequency, get_seasonality

from invdiff.backbones.forecast.cycles import calendar_features, cycles_for
from invdiff.backbones.forecast.layout import Layout
from invdiff.errors import InvdiffError
from invdiff.readers.series.panel import Panel
from invdiff.readers.series.times import DAY, step_of
from invdiff.settings.series import SeriesSettings
from invdiff.tasks.timeseries.inputs import Inputs

YEAR = pd.Timedelta(days=365)
TEST_SHARE = 0.1
# One horizon in so many is for validation: the most that leaves enough of them, within these limits.
VALIDATE_EVERY, ENOUGH_VALIDATED = (4, 10), 16
SEASONS = 14
SHORTEST_HISTORY, LONGEST_HISTORY = 8, 2100
# Without a season, this is enough to reach back a year in weekly data.
UNSEASONAL_HISTORY = 56
# One horizon each for testing and validation, and two for training.
FEWEST_HORIZONS = 4


def natural_season(step: str) -> int:
    return 7 if step == "D" else get_seasonality(step.replace("MS", "ME"))


def default_horizon(step: str) -> int:
    season = natural_season(step)
    return 8 if season == 1 else season if season <= 300 else 48


def require_rows(found: int, needed: int, horizon: int) -> None:
    if found < needed:
        raise InvdiffError(
            f"Too little data: the lags and a horizon of {horizon} need {needed:,} rows in a series, and there are "
            f"{found:,}. Give more data, or a shorter --horizon."
        )


def last_share(panel: Panel) -> float:
    """The share of the steps that holds the last `TEST_SHARE` of the values."""
    counts = panel.observed.sum(0)[::-1].cumsum()
    return float(np.interp(TEST_SHARE * counts[-1], counts, np.arange(1, len(counts) + 1))) / len(counts)


def test_start(panel: Panel, settings: SeriesSettings, horizon: int) -> int:
    """The last year of three or more, so that every domain is tested, and otherwise the last tenth."""
    length = len(panel.times)
    require_rows(length, SHORTEST_HISTORY + 1 + FEWEST_HORIZONS * horizon, horizon)
    if settings.test_from:
        start = step_of(settings.test_from, panel.times, panel.clock, settings.date_order)
        if start > length - horizon:
            raise InvdiffError(f"--test-from must leave one horizon ({horizon} steps) of data to test on.")
        return start
    span = panel.times[-1] - panel.times[0]
    share = YEAR / span if span >= 3 * YEAR - 31 * DAY else last_share(panel)
    start = length - horizon * max(1, round(share * length / horizon))
    midnights = np.flatnonzero((panel.clock == panel.clock.normalize())[: length - horizon + 1])
    if len(midnights) and (panel.times[horizon] - panel.times[0]) % DAY == pd.Timedelta(0):
        return int(midnights[np.abs(midnights - start).argmin()])
    return start


def validation_steps(past: Panel, settings: SeriesSettings, horizon: int) -> np.ndarray:
    """[time] of bool. Every few horizons, so that all seasons are in it and the latest data is mostly trained on."""
    steps = np.arange(len(past.times))
    if settings.validate_from:
        return steps >= step_of(settings.validate_from, past.times, past.clock, settings.date_order)
    return steps[::-1] // horizon % np.clip(len(steps) // horizon // ENOUGH_VALIDATED, *VALIDATE_EVERY) == 0


def usable_history(past: Panel, horizon: int) -> int:
    begun = past.observed[past.observed.any(1)]
    length = int(np.median(len(past.times) - begun.argmax(1) - begun[:, ::-1].argmax(1)))
    require_rows(length + horizon, SHORTEST_HISTORY + 1 + FEWEST_HORIZONS * horizon, horizon)
    return min(LONGEST_HISTORY, max(SHORTEST_HISTORY, min(length // 3, length - 1 - (FEWEST_HORIZONS - 1) * horizon)))


def season_for(past: Panel, horizon: int) -> int:
    season = natural_season(past.step)
    return season if season <= usable_history(past, horizon) else 1


def seasons_for(past: Panel, season: int, horizon: int) -> int:
    return min(usable_history(past, horizon), max(SEASONS * season, UNSEASONAL_HISTORY)) // season


def layout_for(past: Panel, inputs: Inputs, horizon: int, joint: bool = False) -> Layout:
    season, seasons = inputs.season, seasons_for(past, inputs.season, horizon)
    cycles = cycles_for(past.step, past.times[-1] - past.times[0])
    return Layout(
        horizon=horizon,
        season=season,
        seasons=seasons,
        lags=[lag for lag in get_lags_for_frequency(past.step, season * seasons) if lag <= season * seasons],
        cycles=cycles,
        known_size=calendar_features(past.clock[:1], cycles).shape[1] + inputs.size,
        peer_size=inputs.peer_size,
        common_size=inputs.common_size,
        series_count=len(past.names),
        anchored=True,
        covariate_size=sum(one.width for one in inputs.covariates),
        company_size=len(past.names) if joint and inputs.peer_size else 0,
    )
