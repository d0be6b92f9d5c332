"""What people leave in a table that is not data: rows of units and totals, codes for gaps, and slips in names."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from invdiff.errors import InvdiffError, some_of
from invdiff.readers.series.panel import Panel

# With fewer distinct values, a lone negative one may be a level of a scale.
FEWEST_LEVELS = 10
FEWEST_CODES = 3


def without_margins(table: pd.DataFrame, time: str) -> tuple[pd.DataFrame, list[str]]:
    """The table without a first or last row that has no time, and a sentence for each."""
    ends = table[time].iloc[[0, -1]] if len(table) > 3 else table[time][:0]
    rows = [row for row, cell in ends.items() if not re.search(r"\d", str(cell))]
    return table.drop(index=rows), [
        f"Row {row} has no time, like one of units or totals, and is left out." for row in rows
    ]


def codes_in(column: pd.Series) -> list[float]:
    """Values such as -200 or 9999 that lie apart from all others, as no measurement would."""
    counts = column.value_counts().sort_index()
    if len(counts) <= FEWEST_LEVELS:
        return []
    low, next_low, next_high, high = counts.index[[0, 1, -2, -1]]
    codes = []
    for value, gap, span in ((low, next_low - low, high - next_low), (high, high - next_high, next_high - low)):
        nines = re.fullmatch(r"-?9{2,}(\.9+)?", f"{value:.10g}") and gap > span
        lone_negative = (
            value < 0 and value.is_integer() and (gap > span or (next_low >= 0 and gap >= 2 and value == low))
        )
        if nines or (lone_negative and counts[value] >= FEWEST_CODES):
            codes.append(float(value))
    return codes


def codes_shown(panel: Panel) -> list[float]:
    """The codes in any column of the table that `panel` was read from."""
    targets = panel.values if panel.wide else [panel.values]
    columns = [*targets, *(one[0] if panel.wide else one for one in panel.covariates.values())]
    return sorted({code for column in columns for code in codes_in(pd.Series(column.ravel()))})


def without_codes(panel: Panel, codes: list[float], within: np.ndarray | bool = True) -> Panel:
    """With `codes` missing, at the steps `within` [series, time]."""
    if not codes:
        return panel
    arrays = [panel.values, *panel.covariates.values()]
    coded = [np.isin(array, codes) & within for array in arrays]
    count = coded[0].sum() + sum((one[0] if panel.wide else one).sum() for one in coded[1:])
    values, *covariates = (np.where(gaps, np.nan, array) for gaps, array in zip(coded, arrays, strict=True))
    note = f"{count:,} value(s) of {' or '.join(f'{code:g}' for code in codes)} are read as missing (see --missing)."
    return replace(
        panel,
        values=values,
        covariates=dict(zip(panel.covariates, covariates, strict=True)),
        notes=(*panel.notes, *[note] * bool(count)),
        codes=(*panel.codes, *codes),
    )


def check_spellings(names: pd.Series, times: pd.Series) -> None:
    """Names that differ only in case or punctuation, and never share a time, are one series mistyped."""
    distinct = pd.Series(names.unique())
    plain = distinct.str.normalize("NFKC").str.casefold().str.replace(r"^\W+|[\s.,;:]+$", "", regex=True)
    for _, alike in distinct[plain.duplicated(keep=False)].groupby(plain):
        if not times[names.isin(alike)].duplicated().any():
            found = [f"{name!r} (row {(names == name).idxmax()})" for name in alike]
            raise InvdiffError(f"these seem to be one series, spelt in several ways: {some_of(found)}. Correct them")
