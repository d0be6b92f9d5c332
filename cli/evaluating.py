"""The commands that measure a run."""

from typing import Annotated

import typer
from typer import Option

from .display import show_run
from .options import (
    Attributes,
    Json,
    Moved,
    Run,
    load_for,
)

app = typer.Typer()


@app.command()
def evaluate(
    run: Run,
    num: Annotated[int | None, Option(help="Samples a prompt (default: 2,000 in all) or forecast (100).")] = None,
    attributes: Attributes = None,
    data: Annotated[str | None, Option(metavar="PATH", help="Where the run's data is, if it has moved.")] = None,
    backbone: Moved = None,
    json: Json = False,
) -> None:
    """Measure a run with and without its guide."""
    loaded = load_for(run, "evaluate", backbone)
    if attributes and not hasattr(loaded, "prompts"):
        raise typer.BadParameter("--attribute is for images and tables.")
    loaded.evaluate(num=num, data=data, **({"attributes": attributes} if attributes else {}))
    show_run(loaded, json)
