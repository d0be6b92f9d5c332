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
    Option("--attribute", metavar="COLUMN", help="True labels to measure bias in, never used to fit. Repeatable."),
]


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
    task: Annotated[str, Option(help="image")],
    backbone: Annotated[str, Option(help="mini: a small model, first trained on --data.")],
    data: Annotated[Path | None, Option(help="A Hugging Face image folder.")] = None,
    out: Out = None,
    overwrite: Overwrite = False,
    seed: Seed = 0,
    recipe: Annotated[str, Option(metavar="auto|paper|released")] = "auto",
    environments: Annotated[str, Option(metavar="auto|COUNT|COLUMN", help="Infer them, or read a column.")] = "auto",
    steps: Annotated[int | None, Option(help="Training steps for the guide. Default: 600.")] = None,
    guidance_scale: Annotated[float, Option(help="The classifier-free scale that you will sample with.")] = 1.0,
    attributes: Attributes = None,
    caption_column: Annotated[str | None, Option(help="Default: text, caption or prompt.")] = None,
    resolution: Annotated[int | None, Option(help="8 to 64 pixels. Default: the images' own, up to 32.")] = None,
    base_steps: Annotated[int | None, Option(help="Training steps for mini. Default: by resolution.")] = None,
    delta: Annotated[float | None, Option(help="Delta, the guide's strength. Default: by recipe.")] = None,
    penalty: Annotated[float | None, Option(help="Lambda, the variance penalty. Default: by recipe.")] = None,
    dispersion: Annotated[float | None, Option(help="Omega, for the paper's groupers. Default: 1.")] = None,
    guide_size: Annotated[float | None, Option(help="G's width against the base's. Default: by recipe.")] = None,
    full: Annotated[bool, Option("--full", help="Fine-tune a copy of the whole model.")] = False,
) -> None:
    import invdiff

    from .display import show_run

    command = invdiff.audit if context.info_name == "audit" else invdiff.fit
    # Options left unset take the library's defaults.
    options: dict[str, Any] = {name: value for name, value in context.params.items() if value not in (None, ())}
    show_run(command(data=options.pop("data", None), **options))


@app.command()
def sample(
    run: Run,
    out: Annotated[Path, Option(help="A new folder for the PNGs and metadata.csv.")],
    prompts: Annotated[list[str] | None, Option("--prompt", help="Repeatable. Default: all of the run's.")] = None,
    num: Annotated[int, Option(help="Images for each prompt.")] = 16,
    delta: Annotated[float | None, Option(help="The guide's strength; 0 gives the base model.")] = None,
    guidance_scale: Annotated[float | None, Option(help="Default: the scale that the run was fitted for.")] = None,
    seed: Seed = 0,
) -> None:
    """Generate images from a run."""
    import invdiff

    images = invdiff.load(run).sample(prompts, num, out=out, delta=delta, guidance_scale=guidance_scale, seed=seed)
    typer.echo(f"Wrote {len(images)} images to {out}")


@app.command()
def evaluate(
    run: Run,
    num: Annotated[int | None, Option(help="Samples for each prompt. Default: 2,000 in all.")] = None,
    attributes: Attributes = None,
    data: Annotated[Path | None, Option(help="Where the run's images are, if they have moved.")] = None,
) -> None:
    """Measure a run with and without its guide."""
    import invdiff

    from .display import show_run

    loaded = invdiff.load(run)
    loaded.evaluate(num=num, attributes=attributes or (), data=data)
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
