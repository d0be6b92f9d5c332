"""Where series come from: the built-in sample, AusElec, a file, or an object in memory."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from invdiff.errors import InvdiffError, some_of
from invdiff.readers.series.columns import to_panel
from invdiff.readers.series.oddities import codes_shown, without_codes
from invdiff.readers.series.panel import Panel
from invdiff.readers.series.tables import from_entries, from_frame, read_table
from invdiff.settings.series import Reading

type Source = str | os.PathLike[str] | pd.DataFrame | Iterable[Mapping[str, Any]]

SAMPLE_NOTE = (
    "This is the built-in sample: Victoria's electricity demand in MW for 2012-2014, from the Australian Energy "
    "Market Operator. Pass --data for your own series."
)
AUSELEC = "australian_electricity_demand"
# WOODS's split.
AUSELEC_SPLIT = {"validate_from": "2013-01-01", "test_from": "2014-01-01"}
AUSELEC_END = "2015-01-01"


def sample_panel() -> Panel:
    values = np.loadtxt(Path(__file__).with_name("victoria.txt.gz"))
    times = pd.date_range("2012-01-01", periods=len(values), freq="30min")
    return Panel(["Victoria"], times, values[None], notes=(SAMPLE_NOTE,))


def auselec_table() -> pd.DataFrame:
    from gluonts.dataset.repository import datasets

    cache = datasets.default_dataset_path
    try:
        # GluonTS takes the empty folder that a failed download leaves for a cached copy.
        found = datasets.get_dataset(AUSELEC, cache, regenerate=not (cache / AUSELEC / "metadata.json").exists())
    except OSError as error:
        raise InvdiffError(
            f"it cannot be downloaded ({error}). Get the .tsf file from the Monash archive, and pass it as --data"
        ) from None
    table = from_entries(found.test)
    return table[table["time"] < AUSELEC_END]


def table_of(source: Source) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame | pd.Series):
        return from_frame(pd.DataFrame(source))
    if isinstance(source, str | os.PathLike):
        return auselec_table() if source == "auselec" else read_table(Path(source).expanduser())
    try:
        return from_entries(source)
    except TypeError, AttributeError, KeyError, ValueError:
        raise InvdiffError("it is not a path, a DataFrame or a GluonTS data set") from None


def read_panel(
    source: Source,
    reading: Reading,
    labels: Sequence[str] = (),
    unused: Sequence[str] = (),
    spare_labels: Sequence[str] = (),
) -> Panel:
    """`unused` columns are left out, and `spare_labels` are read as labels, if they are there."""
    name = source if isinstance(source, str | os.PathLike) else "The data"
    try:
        if name != "sample":
            table = table_of(source)
            headings = pd.Index([str(one).strip().lower() for one in table])
            labels = [*labels, *(one for one in spare_labels if one.lower() in headings)]
            panel = to_panel(table.loc[:, ~headings.isin([one.lower() for one in unused])], reading, labels)
            named = [float(code) for code in reading.missing if code != "none"]
            panel = without_codes(panel, named if reading.missing else codes_shown(panel))
            if empty := [one for one, row in zip(panel.names, panel.observed, strict=True) if not row.any()]:
                raise InvdiffError(f"these series have no values: {some_of(empty)}")
            return panel
        if labels or reading.covariates:
            raise InvdiffError("the built-in sample has no other columns than the demand")
        return sample_panel()
    except InvdiffError as error:
        raise InvdiffError(f"{name}: {error}.") from None
    except OverflowError, pd.errors.OutOfBoundsDatetime, pd.errors.OutOfBoundsTimedelta:
        raise InvdiffError(f"{name}: times must lie between 1678 and 2261, and span under 290 years.") from None
