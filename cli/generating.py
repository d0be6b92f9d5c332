"""The commands that generate from a run."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from .display import show_written
from .options import (
    DateOrder,
    Decimal,
    Delta,
    Ignore,
    Json,
    Moved,
    Run,
    Seed,
    SeriesColumn,
    Target,
    TimeColumn,
    Timezone,
    given,
    load_for,
)


def sample(
    context: typer.Context,
    run: Run,
    out: Annotated[Path, Option(help="A new folder for the PNGs and metadata.csv, or for samples.csv.")],
    prompts: Annotated[list[str] | None, Option("--prompt", help="Repeatable. Default: all of the run's.")] = None,
    num: Annotated[int, Option(help="Samples for each prompt.")] = 16,
    delta: Delta = None,
    guidance_scale: Annotated[float | None, Option(help="Default: the scale that the run was fitted for.")] = None,
    seed: Seed = None,
    backbone: Moved = None,
    json: Json = False,
) -> None:
    """Generate images or rows from a run."""
    options = given(context)
    loaded = load_for(options.pop("run"), "sample", options.pop("backbone", None))
    samples = loaded.sample(**options)
    noun = "rows" if loaded.manifest.task == "table" else "images"
    show_written(f"{len(samples)} {noun}", out, json, samples=len(samples))


def export(
    run: Run, out: Annotated[Path, Option(help="A new folder for the guide and its model card.")], json: Json = False
) -> None:
    """Write a run's guide alone, safe to hand to others."""
    load_for(run, "export").export(out)
    show_written("the guide", out, json)


def forecast(
    context: typer.Context,
    run: Run,
    out: Annotated[Path, Option(metavar="FILE", help="FILE.nc for samples, or FILE.csv for quantiles.")],
    data: Annotated[str | None, Option(metavar="PATH", help="The history. Default: the run's own data.")] = None,
    at: Annotated[
        list[str] | None,
        Option(metavar="TIME", help="The first step to forecast. Repeatable. Default: the data's end."),
    ] = None,
    num: Annotated[int, Option(help="Sample paths for each forecast.")] = 100,
    delta: Delta = None,
    seed: Seed = None,
    json: Json = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace --out if it exists.")] = False,
    time_column: TimeColumn = None,
    series_column: SeriesColumn = None,
    target: Target = None,
    ignore: Ignore = None,
    timezone: Timezone = None,
    date_order: DateOrder = None,
    decimal: Decimal = None,
) -> None:
    """Forecast series from a run."""
    options = given(context)
    samples = load_for(options.pop("run"), "forecast").forecast(**options)
    origins, series = samples.sizes["origin"], samples.sizes["series"]
    show_written(f"{origins} forecast(s) of {series} series", out, json, origins=origins, series=series)
