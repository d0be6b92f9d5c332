"""The `invdiff` command. The library is imported inside each command, so that --help answers at once."""

import io
import logging
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

app = typer.Typer(
    help="Find and remove the shortcuts that a conditional diffusion model has learnt, without bias labels.",
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    add_completion=False,
)

Run = Annotated[Path, Argument(help="A run folder.")]
Out = Annotated[Path | None, Option(help="The run folder. Default: a new one under runs/.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run that --out holds.")]
Seed = Annotated[int, Option(help="The same seed gives the same result on the same machine.")]
Attributes = Annotated[
    list[str] | None,
    Option(
        "--attribute", metavar="COLUMN", help="Images: true labels to measure bias in, never used to fit. Repeatable."
    ),
]
Delta = Annotated[float | None, Option(help="The guide's strength; 0 gives the base model.")]
TimeColumn = Annotated[str | None, Option(metavar="COLUMN", help="Series: the column of times.")]
SeriesColumn = Annotated[str | None, Option(metavar="COLUMN", help="Series: the column that names each row's series.")]
Target = Annotated[str | None, Option(metavar="COLUMN", help="Series: the column to forecast.")]
Ignore = Annotated[list[str] | None, Option(metavar="COLUMN", help="Series: a column to leave out. Repeatable.")]
Timezone = Annotated[str | None, Option(metavar="ZONE", help="Series: the local clock, such as Europe/Paris.")]
DateOrder = Annotated[str | None, Option(metavar="dmy|mdy", help="Series: for dates that could be either.")]
Decimal = Annotated[str | None, Option(metavar=".|,", help="Series: the decimal mark, if it is unclear.")]


def given(context: typer.Context) -> dict[str, Any]:
    """The options that were set. The others take the library's defaults."""
    return {name: value for name, value in context.params.items() if value not in (None, ())}


def load_for(run: Path, action: str) -> Any:
    import invdiff

    loaded = invdiff.load(run)
    if not hasattr(loaded, action):
        raise invdiff.InvdiffError(f"{run} is a run of another task, and cannot {action}.")
    return loaded


@app.command()
def demo(out: Out = None, seed: Seed = 0, overwrite: Overwrite = False) -> None:
    """Plant a background shortcut in MNIST, train a model on it, and debias that model."""
    import invdiff

    from .display import show_run

    show_run(invdiff.demo(out=out, seed=seed, overwrite=overwrite))


@app.command("audit", help="Find and report the environments, and train no guide.")
@app.command("fit", help="Find a model's shortcuts, and train a guide that removes them.")
def fit_or_audit(
    context: typer.Context,
    task: Annotated[str, Option(metavar="image|timeseries")],
    backbone: Annotated[str, Option(help="Images: mini. Series: timegrad, horizon, or pytorch-ts with --weights.")],
    data: Annotated[
        str | None,
        Option(metavar="PATH", help="An image folder. Series: a file or auselec; default: a built-in sample."),
    ] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    recipe: Annotated[str, Option(metavar="auto|paper|released")] = "auto",
    environments: Annotated[str, Option(metavar="auto|COUNT|COLUMN", help="Infer them, or read a column.")] = "auto",
    steps: Annotated[int | None, Option(help="Training steps for the guide. Default: by task.")] = None,
    guidance_scale: Annotated[float, Option(help="Images: the classifier-free scale that you will sample with.")] = 1.0,
    attributes: Attributes = None,
    caption_column: Annotated[str | None, Option(help="Images. Default: text, caption or prompt.")] = None,
    resolution: Annotated[
        int | None, Option(help="Images: 8 to 64 pixels. Default: the images' own, up to 32.")
    ] = None,
    base_steps: Annotated[int | None, Option(help="Training steps for the base. Default: by the data.")] = None,
    delta: Annotated[float | None, Option(help="Delta, the guide's strength. Default: by recipe.")] = None,
    penalty: Annotated[float | None, Option(help="Lambda, the variance penalty. Default: by recipe.")] = None,
    dispersion: Annotated[float | None, Option(help="Omega, for the paper's groupers. Default: 1.")] = None,
    guide_size: Annotated[float | None, Option(help="G's width against the base's. Default: by recipe.")] = None,
    full: Annotated[bool, Option("--full", help="Fine-tune a copy of the whole model.")] = False,
    horizon: Annotated[
        int | None, Option(help="Series: steps to forecast. Default: one season, such as a day.")
    ] = None,
    holdout_domain: Annotated[
        str | None,
        Option(metavar="NUMBER|NAME|all", help="Series: a domain not to train on. 0 is holidays, 3 is March."),
    ] = None,
    domain_column: Annotated[str | None, Option(metavar="COLUMN", help="Series: your own domains.")] = None,
    holidays: Annotated[str | None, Option(metavar="COUNTRY|none", help="Series: whose holidays. Default: AU.")] = None,
    covariates: Annotated[
        list[str] | None, Option("--covariate", metavar="COLUMN", help="Series: known in advance. Repeatable.")
    ] = None,
    test_from: Annotated[str | None, Option(metavar="TIME", help="Series: where the test period starts.")] = None,
    validate_from: Annotated[str | None, Option(metavar="TIME", help="Series: where validation starts.")] = None,
    weights: Annotated[Path | None, Option(metavar="FOLDER", help="Series: a saved pytorch-ts predictor.")] = None,
    time_column: TimeColumn = None,
    series_column: SeriesColumn = None,
    target: Target = None,
    ignore: Ignore = None,
    timezone: Timezone = None,
    date_order: DateOrder = None,
    decimal: Decimal = None,
) -> None:
    import invdiff

    from .display import show_run

    command = invdiff.audit if context.info_name == "audit" else invdiff.fit
    show_run(command(**given(context)))


@app.command()
def sample(
    run: Run,
    out: Annotated[Path, Option(help="A new folder for the PNGs and metadata.csv.")],
    prompts: Annotated[list[str] | None, Option("--prompt", help="Repeatable. Default: all of the run's.")] = None,
    num: Annotated[int, Option(help="Images for each prompt.")] = 16,
    delta: Delta = None,
    guidance_scale: Annotated[float | None, Option(help="Default: the scale that the run was fitted for.")] = None,
    seed: Seed = 0,
) -> None:
    """Generate images from a run."""
    loaded = load_for(run, "sample")
    images = loaded.sample(prompts, num, out=out, delta=delta, guidance_scale=guidance_scale, seed=seed)
    typer.echo(f"Wrote {len(images)} images to {out}")


@app.command()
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
    seed: Seed = 0,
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
    typer.echo(f"Wrote {samples.sizes['origin']} forecast(s) of {samples.sizes['series']} series to {out}")


@app.command()
def evaluate(
    run: Run,
    num: Annotated[int | None, Option(help="Samples a prompt (default: 2,000 in all) or forecast (100).")] = None,
    attributes: Attributes = None,
    data: Annotated[str | None, Option(metavar="PATH", help="Where the run's data is, if it has moved.")] = None,
) -> None:
    """Measure a run with and without its guide."""
    from .display import show_run

    loaded = load_for(run, "evaluate")
    if attributes and not hasattr(loaded, "prompts"):
        raise typer.BadParameter("--attribute is for images.")
    loaded.evaluate(num=num, data=data, **({"attributes": attributes} if attributes else {}))
    show_run(loaded)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A caption that the terminal cannot show must not end a finished run in a traceback.
        sys.stdout.reconfigure(errors="replace")
    log = logging.getLogger("invdiff")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], standalone_mode=False))
    except typer.TyperException as error:
        message, status = error.format_message(), 2
    except Exception as error:
        from invdiff import InvdiffError

        if not isinstance(error, InvdiffError | OSError):
            raise
        message, status = str(error), 1
    typer.echo("Error: " + " ".join(message.splitlines()), err=True)
    sys.exit(status)
