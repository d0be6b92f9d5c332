"""What is left out of a panel, or made into flags. Only the values that a fit may see decide what it trains on."""

from dataclasses import replace

import numpy as np
import pandas as pd

from invdiff.errors import InvdiffError, some_of
from invdiff.readers.series.oddities import codes_shown, without_codes
from invdiff.readers.series.panel import Panel
from invdiff.settings.series import SeriesSettings

MOST_CATEGORIES = 12
RAREST_CATEGORY = 0.005


def varies(values: np.ndarray) -> bool:
    return bool(np.fmax.reduce(values, initial=-np.inf) > np.fmin.reduce(values, initial=np.inf))


def cleaned(panel: Panel, seen: np.ndarray, settings: SeriesSettings) -> tuple[Panel, SeriesSettings]:
    """`seen` is [series, time]. The settings remember what was done, for the data that is forecast later."""
    if not settings.missing:
        early = codes_shown(panel.without(~seen))
        # A code that shows only later is no value to be scored on, but may not change what is trained on.
        late = [code for code in codes_shown(panel) if code not in early]
        panel = without_codes(without_codes(panel, early), late, ~seen)
    idle = {name: "numbers the rows" for name in panel.row_numbers if name not in settings.covariates}
    for name, values in panel.covariates.items():
        if not varies(values[seen]):
            idle[name] = "never changes" + " before the test period" * varies(values.ravel())
            if name in settings.covariates:
                raise InvdiffError(f"The covariate '{name}' {idle[name]}. Pass --ignore '{name}'.")
    names = [name for name in panel.covariates if name not in idle]
    notes = [f"The column '{name}' {reason}, so it is not used." for name, reason in idle.items()]
    for column in panel.categories:
        shares = pd.Series(panel.labels[column][panel.observed & seen]).value_counts(normalize=True)
        common = shares[shares.between(RAREST_CATEGORY, 1 - RAREST_CATEGORY)].index[:MOST_CATEGORIES]
        names += [f"{column}={value}" for value in common]
        if common.empty:
            notes.append(f"The column '{column}' has no value that is common and varies, so it is not used.")
    found = {
        "ignore": [*settings.ignore, *idle],
        "missing": settings.missing or [f"{code:.10g}" for code in panel.codes],
        "keep": kept_columns(settings.keep, [*panel.covariates, *panel.categories]),
    }
    return replace(panel.with_covariates(names), notes=(*panel.notes, *notes)), settings.model_copy(update=found)


def kept_columns(keep: list[str], columns: list[str]) -> list[str]:
    spellings = {name.lower(): name for name in columns}
    if unknown := [name for name in keep if name.lower() not in spellings]:
        raise InvdiffError(f"--keep names '{unknown[0]}', and the covariates are: {some_of(columns, 12) or 'none'}.")
    return [spellings[name.lower()] for name in keep]
