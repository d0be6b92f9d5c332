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
    method: Annotated[
        str | None,
        Option(
            metavar="auto|sample|a2|restyle",
            help="Sample the debiased model, or translate or restyle real images. Default: auto.",
        ),
    ] = None,
    steps: Annotated[int | None, Option(help="a2: steps of adapting to the conflict samples. Default: 300.")] = None,
    iterations: Annotated[int | None, Option(help="a2: steps of projecting each image. Default: 3.")] = None,
    vgg: Annotated[str | None, Option(metavar="FOLDER", help="a2: a local copy of timm/vgg16.tv_in1k.")] = None,
    data: Annotated[Path | None, Option(help="Where the run's images are, if they have moved.")] = None,
    seed: Seed = None,
    backbone: Moved = None,
    json: Json = False,
) -> None:
    """Write labelled images that fill the rare environments."""
    options = given(context)
    made = load_for(options.pop("run"), "augment", options.pop("backbone", None)).augment(**options)
    show_written(f"{made.count} images, by {made.method},", out, json, samples=made.count)
