"""A run, as the terminal shows it."""

from collections.abc import Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

MOST_ROWS = 20


def table_of(rows: Sequence[Sequence[str]], title: str) -> Table:
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, min_width=len(title))
    for index, heading in enumerate(rows[0]):
        table.add_column(heading, justify="right" if index else "left")
    for row in rows[1 : MOST_ROWS + 1]:
        table.add_row(*row)
    if len(rows) > MOST_ROWS + 1:
        table.add_row("(more in the report)")
    return table


def show_run(run: Any) -> None:
    # Prompts are the user's text, so nothing in them counts as markup.
    console = Console(markup=False, emoji=False, highlight=False)
    console.print("", *run.findings, "", sep="\n")
    for title, rows in run.tables().items():
        console.print(table_of(rows, title))
    for label, path in (run.pictures | {"Report": run.path / "report.html"}).items():
        console.print(f"{label + ':':<14}{path}", soft_wrap=True)
