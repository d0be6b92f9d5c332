"""Where the table in a text file starts, and what separates its fields."""

import csv
from collections.abc import Callable, Iterable
from itertools import islice

HEAD_LINES = 60
# The comma comes last, as it is also a decimal mark.
DELIMITERS = ";\t|,"


def sniff(lines: Iterable[str], find_header: Callable[[list[list[str]]], int | None]) -> tuple[str, int] | None:
    """The delimiter, and the number of lines above the header. `find_header` picks it from the first rows."""
    head = list(islice(lines, HEAD_LINES))
    for delimiter in DELIMITERS:
        rows = [next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []) for line in head]
        if (header := find_header(rows)) is not None:
            split = [len(row) > 1 for row in rows[header:] if any(map(str.strip, row))]
            # Titles and captions hold these marks too, but not the header and most rows under it.
            if delimiter == "," or (split[0] and 2 * sum(split) > len(split)):
                return delimiter, header
    return None
