"""The `invdiff` command. The library is imported once a command is named, so that --help answers at once."""

import gc
import io
import logging
import sys
from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

INTERRUPTED = 130
# Each command's summary, and an example.
COMMANDS = {
    "audit": (
        "Say what is tied to the prompts in a folder of pictures.\n\n"
        "It needs no model. With --backbone it measures that model too, and takes the options of fit.",
        'audit photos --environments "setting=on land|on water"',
    ),
    "fit": (
        "Find a model's shortcuts, and remove them with a guide.",
        "fit --task image --backbone mini --data photos --out runs/mine",
    ),
    "demo": ("Train a model on biased digits, and debias it.", "demo --out runs/demo"),
    "sample": ("Generate images or rows from a run.", "sample runs/mine --num 16 --out samples"),
    "explain": ("Say what a pretrained model's guide does with a prompt.", 'explain runs/mine "a male nurse"'),
    "forecast": ("Forecast series from a run.", "forecast runs/mine --data history.csv --out tomorrow.csv"),
    "evaluate": ("Measure a run with and without its guide.", "evaluate runs/mine --attribute place"),
    "augment": ("Write labelled images that fill the rare environments.", "augment runs/mine --num 2000 --out more"),
    "export": ("Write a run's guide alone, to hand to others.", "export runs/mine --out guide"),
    "train-classifier": (
        "Train a judge of image attributes, for evaluate.",
        "train-classifier --data photos --attribute place --out judge",
    ),
}


class LazyCommands(TyperGroup):
    """A command gets its options from the library only once it is named."""

    def resolve_command(self, context: Any, arguments: list[str]) -> Any:
        name, _, rest = super().resolve_command(context, arguments)
        from .commands import build

        return name, name and build(name, *COMMANDS[name]), rest


app = typer.Typer(cls=LazyCommands, rich_markup_mode=None, pretty_exceptions_enable=False)
for _name, (_summary, _) in COMMANDS.items():
    app.command(_name, help=_summary)(lambda: None)


def show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"invdiff {version('invdiff')}")
        raise typer.Exit


@app.callback()
def start(
    context: typer.Context,
    version: Annotated[
        bool, Option("--version", callback=show_version, is_eager=True, help="Show the version.")
    ] = False,
    verbose: Annotated[bool, Option("--verbose", help="Name each stage even when not on a terminal.")] = False,
) -> None:
    """Find and remove the shortcuts that a conditional diffusion model has learnt, without bias labels."""
    from invdiff.engine.processes import across_processes, process_number

    context.with_resource(across_processes())
    log = logging.getLogger("invdiff")
    log.handlers = [logging.StreamHandler()]
    log.setLevel(
        logging.ERROR if process_number() else logging.INFO if verbose or sys.stderr.isatty() else logging.WARNING
    )


def main() -> None:
    # The libraries make a million lasting objects, which Python would search for garbage again and again.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A caption that the terminal cannot show must not end a finished run in a traceback.
        sys.stdout.reconfigure(errors="replace")
    try:
        status = app(sys.argv[1:] or ["--help"], standalone_mode=False)
        if status == INTERRUPTED:
            typer.echo("Interrupted. The same command resumes.", err=True)
        sys.exit(status)
    except typer.TyperException as error:
        message, status = error.format_message(), 2
    except Exception as error:
        from invdiff import InvdiffError

        if not isinstance(error, InvdiffError | OSError):
            raise
        message, status = str(error), 1
    typer.echo("Error: " + " ".join(message.splitlines()), err=True)
    sys.exit(status)
