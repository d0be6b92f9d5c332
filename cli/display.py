"""A run, as the terminal shows it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from invdiff.tasks.image.run import ImageRun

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


def show_run(run: "ImageRun") -> None:
    # Prompts are the user's text, so nothing in them counts as markup.
    console = Console(markup=False, emoji=False, highlight=False)
    console.print("", *run.findings, "", sep="\n")
    for factor in run.manifest.factors:
        console.print(table_of(factor.cells, f"Training images in each environment, by {factor.source}"))
    console.print(table_of(run.evaluation.rows(), f"{run.evaluation.samples_per_prompt} samples a prompt"))
    for label, name in (
        ("Samples", "samples.png"),
        ("Environments", "environments.png"),
        ("Report", "report.html"),
    ):
        console.print(f"{label + ':':<14}{run.path / name}", soft_wrap=True)
