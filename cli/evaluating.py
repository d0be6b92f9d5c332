"""The commands that measure a run."""

from json import dumps
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from typer import Option

from .display import show_run, show_written, table_of
from .options import Attributes, Json, Moved, Run, Seed, given, load_for

app = typer.Typer()


@app.command()
def evaluate(
    context: typer.Context,
    run: Run,
    num: Annotated[int | None, Option(help="Samples a prompt (default: 2,000 in all) or forecast (100).")] = None,
    attributes: Attributes = None,
    data: Annotated[str | None, Option(metavar="PATH", help="Where the run's data is, if it has moved.")] = None,
    backbone: Moved = None,
    fid: Annotated[
        str | None, Option(metavar="inception|vgg16|dinov2|MODEL", help="Images: add FID, KID, precision and recall.")
    ] = None,
    reference: Annotated[
        Path | None, Option(metavar="FOLDER", help="Real images for --fid. Default: an even draw from the run's data.")
    ] = None,
    clip_t: Annotated[bool, Option("--clip-t", help="Images: add their similarity to their prompts.")] = False,
    zero_shot: Annotated[
        list[str] | None, Option(metavar="NAME=TEXT|TEXT...", help="Images: measure bias by text labels. Repeatable.")
    ] = None,
    clip_model: Annotated[
        str | None, Option(metavar="MODEL", help="A CLIP or SigLIP hub id or folder. Default: CLIP ViT-B/16.")
    ] = None,
    classifier: Annotated[
        Path | None, Option(metavar="FOLDER", help="Images: measure bias with what train-classifier wrote.")
    ] = None,
    classifier_features: Annotated[
        str | None, Option(metavar="FOLDER", help="Where the classifier's network is, if it has moved.")
    ] = None,
    json: Json = False,
) -> None:
    """Measure a run with and without its guide."""
    loaded, options = load_for(run, "evaluate", backbone), given(context)
    if attributes and not hasattr(loaded, "prompts"):
        raise typer.BadParameter("--attribute is for images and tables.")
    judging = [name for name in options if name not in ("run", "backbone", "num", "attributes", "data")]
    if judging and not hasattr(loaded, "decode"):
        raise typer.BadParameter(f"--{judging[0].replace('_', '-')} is for images.")
    loaded.evaluate(**{name: value for name, value in options.items() if name not in ("run", "backbone")})
    show_run(loaded, json)


@app.command()
def train_classifier(
    context: typer.Context,
    data: Annotated[Path, Option(metavar="FOLDER", help="Labelled images, in any layout that fit reads.")],
    attributes: Annotated[list[str], Option("--attribute", metavar="COLUMN", help="Labels to learn. Repeatable.")],
    out: Annotated[Path, Option(metavar="FOLDER", help="A new folder for the classifier.")],
    features: Annotated[
        str | None, Option(metavar="dinov2|inception|vgg16|summaries|MODEL", help="What it sees. Default: dinov2.")
    ] = None,
    caption_column: Annotated[str | None, Option(help="The prompts, which it must not go by.")] = None,
    resolution: Annotated[int | None, Option(help="Default: the images' own, up to 224.")] = None,
    num: Annotated[int | None, Option(help="The most images to use. Default: 20,000.")] = None,
    seed: Seed = None,
    json: Json = False,
) -> None:
    """Train a classifier of image attributes, for evaluate --classifier."""
    from invdiff.processes import process_number
    from invdiff.tasks.image.judges.training import train_classifier

    classifier = train_classifier(**given(context))
    if process_number():
        return
    if json:
        typer.echo(dumps({"out": str(out), **classifier.record.model_dump()}, indent=2))
    else:
        Console(markup=False, emoji=False, highlight=False).print(table_of(classifier.rows(), "The classifier"))
        show_written("the classifier", out, as_json=False)
