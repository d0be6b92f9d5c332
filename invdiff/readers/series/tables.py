"""Files and Python objects, as tables. The index holds the row numbers that messages cite."""

import csv
import gzip
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import xarray as xr
from gluonts.dataset.repository._tsf_reader import TSFReader, frequency_converter
from gluonts.exceptions import GluonTSDataError

from invdiff.errors import InvdiffError, some_of
from invdiff.readers.delimited import HEAD_LINES, sniff
from invdiff.readers.series.times import LOOKS_LIKE_TIME

KNOWN_FIELD, PAST_FIELD = "feat_dynamic_real", "past_feat_dynamic_real"


def find_header(cells: list[list[str]]) -> int | None:
    """The fullest row above the first two that hold a time."""
    rows = [[cell for cell in row if cell.strip()] for row in cells]
    filled = [number for number, row in enumerate(rows) if row]
    if len(filled) < 2:
        raise InvdiffError("it holds no rows")
    timed = [any(map(LOOKS_LIKE_TIME.match, rows[number])) for number in filled]
    if all(timed):
        return None
    start = next((row for row in range(1, len(timed)) if not timed[row - 1] and all(timed[row : row + 2])), 1)
    return max(reversed(filled[:start]), key=lambda number: len(rows[number]))


def read_text_table(path: Path) -> pd.DataFrame:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        if (found := sniff(file, find_header)) is None:
            raise InvdiffError("it needs a header row that names the columns")
        delimiter, header = found
        file.seek(0)
        options = {"dtype": str, "na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
        cells = pd.read_csv(file, sep=delimiter, header=None, skiprows=header, **options)
    cells.attrs["delimiter"] = delimiter
    return under_header(cells, header)


def read_workbook(path: Path) -> pd.DataFrame:
    sheets = {
        name: cells
        for name, cells in pd.read_excel(path, None, header=None, dtype=str, na_filter=False).items()
        if len(cells)
    }
    if len(sheets) != 1:
        raise InvdiffError(f"it needs one sheet with data, and has {len(sheets)}: {some_of(list(sheets))}")
    (cells,) = sheets.values()
    if (header := find_header(cells.head(HEAD_LINES).to_numpy().tolist())) is None:
        raise InvdiffError("it needs a header row that names the columns")
    return under_header(cells[header:].reset_index(drop=True), header)


def under_header(cells: pd.DataFrame, rows_above: int) -> pd.DataFrame:
    """From texts whose first row is the header."""
    table = cells[1:].set_axis(cells.iloc[0], axis=1).set_axis(cells.index[1:] + rows_above + 1)
    # Spreadsheets leave empty rows and columns, and a data frame's row numbers have no heading.
    table = table[(table != "").any(axis=1)]
    counts = [name == "" and column.str.fullmatch(r"\d*").all() for name, column in table.items()]
    return table.loc[:, ~np.array(counts)]


def from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    if frame.columns.nlevels > 1:
        frame = frame.set_axis([" ".join(map(str, names)) for names in frame.columns], axis=1)
    unnamed = frame.index.names == [None] and pd.api.types.is_integer_dtype(frame.index)
    table = frame.reset_index(drop=unnamed or all(name in frame for name in frame.index.names))
    return table.set_axis(table.index + 1)


def from_entries(
    entries: Iterable[Mapping[str, Any]], known: Sequence[str] = (), past: Sequence[str] = ()
) -> pd.DataFrame:
    """A GluonTS data set as a long table. `known` and `past` name the rows of its dynamic features."""
    frames = []
    for number, entry in enumerate(entries):
        columns = {}
        for field, names in ((KNOWN_FIELD, known), (PAST_FIELD, past)):
            for row, values in enumerate(entry.get(field, ())):
                columns[names[row] if row < len(names) else f"{field}_{row}"] = pd.Series(values)
        target = np.asarray(entry["target"], float)
        for row, values in enumerate(np.atleast_2d(target)):
            frame = pd.DataFrame({"target": pd.Series(values), **columns})
            frame["time"] = pd.period_range(entry["start"], periods=len(frame)).to_timestamp()
            frames.append(frame.assign(item_id=str(entry.get("item_id", number)) if target.ndim == 1 else str(row)))
    if not frames:
        raise InvdiffError("it holds no series")
    return from_frame(pd.concat(frames, ignore_index=True))


def read_tsf(path: Path) -> pd.DataFrame:
    try:
        meta, records = TSFReader(path).read()
        step = frequency_converter(meta.frequency)
        step = {"W": "7D", "M": "MS", "Q": "3MS", "Y": "12MS"}.get(step, step)
        frames = []
        for record in records:
            start = record["start_timestamp"].replace(day=1) if step.endswith("MS") else record["start_timestamp"]
            times = pd.date_range(start, periods=len(record["target"]), freq=step)
            name = str(next(value for key, value in record.items() if key != "target"))
            frames.append(pd.DataFrame({"item_id": name, "time": times, "target": record["target"]}))
    except (AssertionError, AttributeError, KeyError, GluonTSDataError) as error:
        raise InvdiffError(f"it is not a .tsf file with a frequency and start times ({error})") from None
    return from_frame(pd.concat(frames, ignore_index=True))


def read_netcdf(path: Path) -> pd.DataFrame:
    with xr.open_dataset(path) as dataset:
        dataset = dataset.drop_vars([one.attrs.get("bounds") for one in dataset.coords.values()], errors="ignore")
        others = [name for name in dataset.dims if dataset[name].dtype.kind != "M"]
        for name, coordinate in list(dataset.coords.items()):
            if name not in dataset.dims and set(coordinate.dims) <= set(others):
                # It never changes within a series, so it is no covariate. If it is text, it may be their names.
                names = (
                    coordinate.ndim == 1 and coordinate.dtype.kind in "OSU" and coordinate.dims[0] not in dataset.coords
                )
                dataset = dataset.drop_vars([name]).assign_coords(
                    {coordinate.dims[0]: coordinate.values.astype(str)} if names else {}
                )
        table = from_frame(dataset.to_dataframe())
    return table.astype(dict.fromkeys(others, str)).rename(columns=dict(zip(others, ["series"], strict=False)))


def read_table(path: Path) -> pd.DataFrame:
    if not path.is_file():
        raise InvdiffError("there is no such file")
    readers = {
        ".parquet": lambda path: from_frame(pd.read_parquet(path)),
        ".nc": read_netcdf,
        ".tsf": read_tsf,
        ".xlsx": read_workbook,
    }
    try:
        return readers.get(path.suffix.lower(), read_text_table)(path)
    except UnicodeDecodeError:
        raise InvdiffError("it is not UTF-8 text. Save it as a UTF-8 CSV file") from None
    except (ValueError, OSError, EOFError, csv.Error, BadZipFile) as error:
        raise InvdiffError(f"it cannot be read: {str(error).strip().splitlines()[0].rstrip('.')}") from None
