"""The command that writes training data for a classifier."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from .display import show_written
from .options import Json, Moved, Run, Seed, given, load_for


def augment(
    context: typer.Context,
    run: Run,
    num: Annotated[int, Option(help="Images in all.")],
    out: Annotated[Path, Option(help="A new folder for the PNGs and metadata.csv.")],
    seed: Seed = None,
    backbone: Moved = None,
    json: Json = False,
) -> None:
    """Write labelled images that fill the rare environments."""
    options = given(context)
    load_for(options.pop("run"), "augment", options.pop("backbone", None)).augment(**options)
    show_written(f"{num} images", out, json, samples=num)
