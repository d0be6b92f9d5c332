"""Calendar features. Each depends on its own time alone, never on the rest of the file."""

from typing import Literal

import numpy as np
import pandas as pd
from gluonts import time_feature

Cycle = Literal["day", "week", "year"]
# A cycle must have come round about twice before a model can tell it from a trend.
SHORTEST_SPAN: dict[Cycle, str] = {"day": "2D", "week": "14D", "year": "550D"}


def cycles_for(step: str, span: pd.Timedelta) -> list[Cycle]:
    offered = set(time_feature.time_features_from_frequency_str(step))
    shown_by: dict[Cycle, set[object]] = {
        "day": {time_feature.hour_of_day},
        "week": {time_feature.day_of_week},
        "year": {time_feature.day_of_year, time_feature.week_of_year, time_feature.month_of_year},
    }
    return [cycle for cycle in shown_by if shown_by[cycle] & offered and span >= pd.Timedelta(SHORTEST_SPAN[cycle])]


def waves(turns: np.ndarray, harmonics: int) -> np.ndarray:
    angles = 2 * np.pi * np.outer(turns, np.arange(1, harmonics + 1))
    return np.hstack([np.cos(angles), np.sin(angles)])


def calendar_features(clock: pd.DatetimeIndex, cycles: list[Cycle]) -> np.ndarray:
    features = [np.zeros((len(clock), 0))]
    if "day" in cycles:
        hours = time_feature.hour_of_day_index(clock) + time_feature.minute_of_hour_index(clock) / 60
        features.append(waves(hours / 24, 6))
    if "week" in cycles:
        features.append(2 * np.eye(7)[time_feature.day_of_week_index(clock)])
    if "year" in cycles:
        features.append(waves(time_feature.day_of_year_index(clock) / 365.25, 2))
    return np.hstack(features)
