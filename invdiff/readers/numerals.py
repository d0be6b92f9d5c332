"""Numbers as people write them."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from invdiff.errors import InvdiffError
from invdiff.readers.text import rows_of

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "?", "-", "--"}
FLAGS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
# 1,234 could be either kind of number, and 1,5 or 1234,567 or 1.234,567 cannot.
CLEAR_DECIMAL = r"[+-]?(?:[\d{0}]*\d{1}(?:\d\d?|\d{{4,}})|(?:0|\d{{4,}}|\d+(?:{0}\d{{3}})+){1}\d{{3}})(?:e[+-]?\d+)?"
GROUPED = r"[+-]?[1-9]\d{{0,2}}(?:{0}\d{{3}})+(?:{1}\d*)?"
MARKS = {".": (",", r"\."), ",": (r"\.", ",")}


def tidied(column: pd.Series) -> pd.Series:
    """The cells that are not missing, as plain text."""
    text = column.dropna().astype(str).str.replace(r"[\s'’]", "", regex=True).str.replace("−", "-").str.lower()
    return text[~text.isin(MISSING)].replace(FLAGS)


def holds_numbers(column: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(column):
        return True
    text = tidied(column[:: 1 + len(column) // 2000])
    return bool(text.empty or text.str.fullmatch(r"[+-]?[\d.,]+(?:e[+-]?\d+)?").mean() > 0.5)


def holds_flags(column: pd.Series) -> bool:
    return bool(column.dropna().head(2000).astype(str).str.lower().isin([*FLAGS, *MISSING]).all())


def shown_mark(texts: pd.Series) -> str | None:
    return next((mark for mark in ",." if texts.str.fullmatch(CLEAR_DECIMAL.format(*MARKS[mark])).any()), None)


def decimal_marks(texts: Mapping[str, pd.Series], semicolons: bool) -> dict[str, str]:
    """Each column's own, or else the one that the others agree on. With semicolons, a dot may mark thousands."""
    shown = {name: shown_mark(column) for name, column in texts.items()}
    agreed, marks = set(filter(None, shown.values())), {}
    for name, column in texts.items():
        doubtful = column[column.str.contains("[,.]" if semicolons or agreed == {","} else ",")]
        if not (shown[name] or doubtful.empty or len(agreed) == 1):
            raise InvdiffError(
                f"the mark in {doubtful.iloc[0]} could be for decimals or thousands. Pass --decimal , or --decimal ."
            )
        marks[name] = shown[name] or ("." if doubtful.empty else min(agreed))
    return marks


def read_numbers(table: pd.DataFrame, decimal: str | None) -> pd.DataFrame:
    """Floats, with NaN where a cell is missing. A `decimal` mark that is given holds for the whole table."""
    texts = {name: tidied(table[name]) for name in table if not pd.api.types.is_numeric_dtype(table[name])}
    marks = dict.fromkeys(texts, decimal) if decimal else decimal_marks(texts, table.attrs.get("delimiter") == ";")
    columns = {}
    for name, column in table.items():
        if name in texts:
            text, mark = texts[name], marks[name]
            thousands = "," if mark == "." else "."
            grouped = text[text.str.contains(thousands, regex=False)]
            text = text.str.replace(thousands, "").str.replace(mark, ".")
            text[grouped.index[~grouped.str.fullmatch(GROUPED.format(*MARKS[mark]))]] = "bad"
            numbers = pd.to_numeric(text, errors="coerce").astype(float)
        else:
            numbers = column.dropna().astype(float)
        if not np.isfinite(numbers).all():
            faulty = column[numbers.index[~np.isfinite(numbers)]]
            raise InvdiffError(f"'{name}' holds something other than a finite number in {rows_of(faulty)}")
        columns[name] = numbers
    return pd.DataFrame(columns, index=table.index)
