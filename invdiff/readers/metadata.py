"""A table with a row for each file, read as text."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from invdiff.errors import InvdiffError, some_of
from invdiff.readers.delimited import sniff

CAPTION_COLUMNS = ("text", "caption", "prompt")


class NoSuchColumn(InvdiffError):
    def __init__(self, path: Path, key: str) -> None:
        super().__init__(f"{path} has no {key} column.")
        self.path = path


def parse_csv(lines: list[str], keys: Sequence[str]) -> pd.DataFrame:
    def find_header(rows: list[list[str]]) -> int | None:
        return next(
            (number for number, row in enumerate(rows) if any(one.strip().lower() in keys for one in row)), None
        )

    if (found := sniff(lines, find_header)) is None:
        return pd.DataFrame()
    delimiter, start = found
    # pandas would let a stray quote swallow rows in silence.
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    header, rows = next(reader), []
    for row in reader:
        if any(cell.strip() for cell in row[len(header) :]):
            raise ValueError(
                f"line {start + reader.line_num} has more fields than the header; "
                f"put quotes around text that contains {delimiter!r}"
            )
        rows.append((row + [""] * len(header))[: len(header)])
    table = pd.DataFrame(rows, columns=header)
    table.attrs["delimiter"] = delimiter
    return table


def parse_jsonl(lines: list[str]) -> pd.DataFrame:
    rows = []
    for number, line in enumerate(lines, start=1):
        try:
            rows.append(dict(json.loads(line.strip() or "{}")))
        except ValueError, TypeError:
            raise ValueError(f"line {number} is not a JSON object") from None
    return pd.DataFrame(rows, dtype=object)


def as_text(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def as_texts(table: pd.DataFrame, origin: object) -> pd.DataFrame:
    """Every cell as text and every column name in lower case, without empty rows or nameless columns.

    `attrs["spellings"]` keeps each name as it was written.
    """
    names, attributes = [str(name).strip() for name in table.columns], table.attrs
    table = table.reset_index(drop=True).astype(object)
    table = table.where(table.notna(), "").map(as_text)
    table.columns = [name.lower() for name in names]
    table = table.loc[(table != "").any(axis=1), table.columns != ""]
    if table.columns.has_duplicates:
        raise InvdiffError(f"{origin} has two columns named '{table.columns[table.columns.duplicated()][0]}'.")
    table.attrs = attributes | {"spellings": {name.lower(): name for name in names}}
    return table


def read_metadata(path: Path, key: str = "file_name", *others: str) -> pd.DataFrame:
    """`key`, or else one of `others`, is a column that every row must fill."""
    try:
        if path.suffix.lower() == ".parquet":
            table = pd.read_parquet(path)
        else:
            with path.open(encoding="utf-8-sig") as file:
                lines = file.readlines()
            table = parse_jsonl(lines) if path.suffix.lower() == ".jsonl" else parse_csv(lines, [key, *others])
    except UnicodeDecodeError:
        raise InvdiffError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, TypeError, csv.Error) as error:
        raise InvdiffError(f"{path} cannot be read: {error}.") from None
    table = as_texts(table, path)
    found = next((name for name in (key, *others) if name in table), None)
    if found is None:
        raise NoSuchColumn(path, key)
    if table.empty:
        raise InvdiffError(f"{path} needs at least one row.")
    if (table[found] == "").any():
        raise InvdiffError(f"{path} has no {found} in data row {some_of(list(table.index[table[found] == ''] + 1))}.")
    return table
