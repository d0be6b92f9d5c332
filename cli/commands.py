"""What each command does: parse, call the library, print."""

from collections.abc import Callable, Collection
from dataclasses import asdict
from inspect import Parameter, signature
from json import dumps
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic import BaseModel
from rich.console import Console
from typer import Argument, Option

import invdiff
from invdiff.engine.processes import process_number
from invdiff.settings.commands import RUN, FitSettings
from invdiff.settings.images import AuditSettings, DemoSettings, ImageSettings
from invdiff.settings.judging import ClassifierSettings
from invdiff.settings.requests import AugmentRequest, EvaluateRequest, ForecastRequest, SampleRequest
from invdiff.settings.series import SeriesSettings
from invdiff.settings.tables import TableSettings

from .display import show_run, show_written, table_of
from .options import GroupedHelp, fields_of, parameter_for, read_config

RunFolder = Annotated[Path, Argument(help="A run folder.")]
DataFolder = Annotated[str | None, Argument(metavar="FOLDER", help="The same as --data.")]
Config = Annotated[
    Path | None, Option(metavar="FILE.toml", help="Settings, which these options override.", rich_help_panel=RUN)
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Moved = Annotated[
    str | None, Option("--backbone", metavar="FOLDER", help="Where the pretrained model is, if it has moved.")
]
# FitSettings comes first for the flags of what the tasks declare again.
FIT = (FitSettings, ImageSettings, TableSettings, SeriesSettings)
REQUIRED = Parameter.empty
COMMANDS: dict[str, Callable[..., None]] = {}


def command(
    *models: type[BaseModel], shown: Collection[str] | None = None, **defaults: Any
) -> Callable[[Callable[..., None]], None]:
    """Give a function the fields of `models` as options, of which its first parameter gets those that were set.

    --help lists those that are `shown`. `defaults` are the command line's own, where the library's differ.
    """

    def register(function: Callable[..., None]) -> None:
        fields = fields_of(*models)

        def call(**values: Any) -> None:
            given = {name: values.pop(name) for name in fields}
            function({name: one for name, one in given.items() if one is not None}, **values)

        options = [
            parameter_for(name, one, flag, defaults.get(name), hidden=shown is not None and name not in shown)
            for name, (one, flag) in fields.items()
        ]
        own = [one.replace(kind=Parameter.KEYWORD_ONLY) for one in signature(function).parameters.values()][1:]
        vars(call)["__signature__"] = signature(call).replace(parameters=[*options, *own])
        COMMANDS[function.__name__.replace("_", "-")] = call

    return register


def build(name: str, summary: str, example: str) -> Any:
    app = typer.Typer(rich_markup_mode=None, add_completion=False)
    app.command(name, cls=GroupedHelp, help=f"{summary}\n\n\b\nExample:\n  invdiff {example}")(COMMANDS[name])
    return typer.main.get_command(app)


def fit_options(options: dict[str, Any], folder: str | None, config: Path | None) -> dict[str, Any]:
    if folder and "data" in options:
        raise typer.BadParameter("Give the data once: as FOLDER, or with --data.")
    return (read_config(config, fields_of(*FIT)) if config else {}) | options | ({"data": folder} if folder else {})


@command(*FIT, shown={*AuditSettings.model_fields, "backbone"} - {"log_with"})
def audit(options: dict[str, Any], folder: DataFolder = None, config: Config = None, json: Json = False) -> None:
    show_run(invdiff.audit(**fit_options(options, folder, config)), json)


@command(*FIT)
def fit(options: dict[str, Any], folder: DataFolder = None, config: Config = None, json: Json = False) -> None:
    options = fit_options(options, folder, config)
    if missing := [name for name in ("task", "backbone") if name not in options]:
        raise typer.BadParameter(f"Missing option '--{missing[0]}'.")
    show_run(invdiff.fit(**options), json)


@command(DemoSettings, shown={"out", "overwrite", "seed"})
def demo(options: dict[str, Any], json: Json = False) -> None:
    show_run(invdiff.demo(**options), json)


@command(SampleRequest, num=16, out=REQUIRED)
def sample(options: dict[str, Any], run: RunFolder, backbone: Moved = None, json: Json = False) -> None:
    loaded = invdiff.load(run, backbone)
    count, noun = len(loaded.sample(**options)), "rows" if loaded.manifest.task == "table" else "images"
    show_written(f"{count} {noun}", options["out"], json, samples=count)


@command()
def explain(
    options: dict[str, Any],
    run: RunFolder,
    prompts: Annotated[list[str], Argument(metavar="PROMPT...", help="Prompts that you would sample with.")],
    json: Json = False,
) -> None:
    loaded = invdiff.load(run)
    rulings = {prompt: loaded.explain(prompt) for prompt in prompts}
    if json:
        typer.echo(dumps(rulings, indent=2, default=asdict))
        return
    for prompt, by_attribute in rulings.items():
        for attribute, ruling in by_attribute.items():
            typer.echo(f"{prompt!r}, {attribute}: {ruling.action}, since {ruling.reason}.")
        if len(texts := loaded.reworded(prompt)) > 1:
            typer.echo(f"  The model is given {' or '.join(map(repr, texts))}.")


@command(ForecastRequest, out=REQUIRED)
def forecast(options: dict[str, Any], run: RunFolder, json: Json = False) -> None:
    sizes = invdiff.load(run).forecast(**options).sizes
    origins, series = sizes["origin"], sizes["series"]
    show_written(f"{origins} forecast(s) of {series} series", options["out"], json, origins=origins, series=series)


@command(EvaluateRequest)
def evaluate(options: dict[str, Any], run: RunFolder, backbone: Moved = None, json: Json = False) -> None:
    loaded = invdiff.load(run, backbone)
    loaded.evaluate(**options)
    show_run(loaded, json)


@command(AugmentRequest, num=REQUIRED, out=REQUIRED)
def augment(options: dict[str, Any], run: RunFolder, backbone: Moved = None, json: Json = False) -> None:
    made = invdiff.load(run, backbone).augment(**options)
    show_written(f"{made.count} images, by {made.method},", options["out"], json, samples=made.count)


@command()
def export(
    options: dict[str, Any],
    run: RunFolder,
    out: Annotated[Path, Option(metavar="FOLDER", help="A new folder for the guide and its model card.")],
    json: Json = False,
) -> None:
    invdiff.load(run).export(out)
    show_written("the guide", out, json)


@command(ClassifierSettings, data=REQUIRED, attributes=REQUIRED, out=REQUIRED)
def train_classifier(options: dict[str, Any], json: Json = False) -> None:
    classifier = invdiff.train_classifier(**options)
    if process_number():
        return
    if json:
        typer.echo(dumps({"out": options["out"], **classifier.record.model_dump()}, indent=2))
    else:
        Console(markup=False, emoji=False, highlight=False).print(table_of(classifier.rows(), "The classifier"))
        show_written("the classifier", options["out"], as_json=False)
