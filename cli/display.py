"""A run, as the terminal shows it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from rich import box
from rich.console import Console
from rich.table import Table

from invdiff.engine.processes import process_number

if TYPE_CHECKING:
    from invdiff.runs.run import Run

MOST_ROWS = 20


def table_of(rows: Sequence[Sequence[str]], title: str) -> Table:
    table = Table(title=title, title_justify="left", box=box.SIMPLE_HEAD, min_width=len(title))
    for index, heading in enumerate(rows[0]):
        table.add_column(heading, justify="right" if index and not heading.startswith("Shares") else "left")
    for row in rows[1 : MOST_ROWS + 1]:
        table.add_row(*row)
    if len(rows) > MOST_ROWS + 1:
        table.add_row("(more in the report)")
    return table


def nearby(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def show_written(what: str, out: Path | str, as_json: bool, **counts: int) -> None:
    if process_number() == 0:
        typer.echo(json.dumps({"out": str(out), **counts}) if as_json else f"Wrote {what} to {out}")


def show_run(run: "Run[Any]", as_json: bool) -> None:
    if process_number():
        return
    if as_json:
        metrics = json.loads((run.path / "metrics.json").read_bytes())
        words = {"run": nearby(run.path), "headline": run.headline(), "findings": run.findings}
        typer.echo(json.dumps(words | {"evaluation": metrics, "verdict": run.verdict}, indent=2))
        return
    # Prompts are the user's text, so nothing in them counts as markup.
    console = Console(markup=False, emoji=False, highlight=False)
    console.print("", *dict.fromkeys([*run.headline(), *run.findings]), "", sep="\n", soft_wrap=True)
    for title, rows in run.tables().items():
        console.print(table_of(rows, title))
    if lines := run.next_step():
        console.print(*lines, "", sep="\n", soft_wrap=True)
    for label, path in (run.pictures | {"Report": run.path / "report.html"}).items():
        console.print(f"{label + ':':<14}{nearby(path)}", soft_wrap=True)
