"""The `invdiff` command. The library is imported inside each command, so that --help answers at once."""

import atexit
import gc
import io
import logging
import sys
from typing import Annotated

import typer
from typer import Option

from . import augmenting, evaluating, fitting, generating

INTERRUPTED = 130

app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False)
app.command()(fitting.demo)
app.command("fit", help="Find a model's shortcuts, and train a guide that removes them.")(fitting.fit_or_audit)
app.command("audit", help="Say what is tied to the prompts in a folder of pictures. It needs no model.")(
    fitting.fit_or_audit
)
app.command()(generating.sample)
app.command()(generating.forecast)
app.command()(augmenting.augment)
app.command()(generating.export)
app.add_typer(evaluating.app)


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
    from invdiff.processes import across_processes, process_number

    context.with_resource(across_processes())
    log = logging.getLogger("invdiff")
    log.handlers = [logging.StreamHandler()]
    log.setLevel(
        logging.ERROR if process_number() else logging.INFO if verbose or sys.stderr.isatty() else logging.WARNING
    )


def main() -> None:
    # The libraries make a million lasting objects, which Python would search for garbage again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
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
