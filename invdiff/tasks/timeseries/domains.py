"""Domains: the parts of the data that are scored apart, and that can be held out."""

import calendar
from dataclasses import dataclass

import numpy as np
import pandas as pd

from invdiff.errors import InvdiffError, some_of
from invdiff.readers.series.panel import Panel
from invdiff.settings.method import MOST_ENVIRONMENTS
from invdiff.settings.series import NAMED_DATA, SeriesSettings
from invdiff.tasks.timeseries.inputs import is_holiday

WOODS_NAMES = ["Holidays", *calendar.month_name[1:]]


def holiday_country(panel: Panel, settings: SeriesSettings) -> str | None:
    """A week or a month is not a holiday, whichever day it is stamped with."""
    daily = (panel.times[1:3] - panel.times[:-1][:2]).min() <= pd.Timedelta(days=1)
    country = settings.holidays or ("AU" if settings.data in NAMED_DATA else "none")
    return country if daily and country.lower() != "none" else None


@dataclass(frozen=True)
class Domains:
    names: list[str]
    labels: np.ndarray
    """[series, time]. It is -1 where the data has no row."""

    @classmethod
    def of(cls, panel: Panel, settings: SeriesSettings) -> Domains:
        """The user's column, or else WOODS's thirteen: holidays, then each month without its holidays."""
        if settings.domain_column:
            return cls.from_column(panel, settings.domain_column)
        country = holiday_country(panel, settings)
        labels = np.where(country is not None and is_holiday(panel.clock, country), 0, panel.clock.month)
        return cls(WOODS_NAMES, np.broadcast_to(labels, panel.values.shape))

    @classmethod
    def from_column(cls, panel: Panel, column: str) -> Domains:
        values = panel.labels[column]
        blank = np.argwhere((values == "") & panel.observed)
        if len(blank):
            raise InvdiffError(f"The column '{column}' is empty at {some_of(list(panel.stamps(blank[:200, 1])))}.")
        names = sorted(pd.unique(values[panel.observed]))
        if not 2 <= len(names) <= MOST_ENVIRONMENTS:
            raise InvdiffError(f"The column '{column}' needs 2 to {MOST_ENVIRONMENTS} values, and has {len(names)}.")
        return cls(names, pd.Index(names).get_indexer(values.ravel()).reshape(values.shape))

    def number_of(self, wanted: str) -> int:
        spellings = {name: number for number, name in enumerate(self.names)}
        if self.names == WOODS_NAMES:
            for number, name in enumerate(self.names):
                spellings |= dict.fromkeys(
                    (str(number), name.lower(), name.lower()[:3], name.lower().rstrip("s")), number
                )
            wanted = wanted.lower()
        if wanted not in spellings:
            hint = (
                "0 (holidays) to 12 (December), or their names"
                if self.names == WOODS_NAMES
                else some_of(self.names, 12)
            )
            raise InvdiffError(f"There is no domain '{wanted}'. The domains are: {hint}.")
        return spellings[wanted]
