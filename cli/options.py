"""Options that several commands take."""

import tomllib
from datetime import date
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

Run = Annotated[Path, Argument(help="A run folder.")]
Out = Annotated[Path | None, Option(help="The run folder. Default: a new one under runs/.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run that --out holds.")]
Seed = Annotated[int | None, Option(help="The same seed gives the same result on the same machine. Default: 0.")]
Attributes = Annotated[
    list[str] | None,
    Option("--attribute", metavar="COLUMN", help="True labels to measure bias in, never used to fit. Repeatable."),
]
Delta = Annotated[float | None, Option(help="The guide's strength; 0 gives the base model.")]
TimeColumn = Annotated[str | None, Option(metavar="COLUMN", help="Series: the column of times.")]
SeriesColumn = Annotated[str | None, Option(metavar="COLUMN", help="Series: the column that names each row's series.")]
Target = Annotated[str | None, Option(metavar="COLUMN", help="Series: the column to forecast.")]
Ignore = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="Series, tables: a column to leave out. Repeatable.")
]
Timezone = Annotated[str | None, Option(metavar="ZONE", help="Series: the local clock, such as Europe/Paris.")]
DateOrder = Annotated[str | None, Option(metavar="dmy|mdy", help="Series: for dates that could be either.")]
Decimal = Annotated[str | None, Option(metavar=".|,", help="Series, tables: the decimal mark, if it is unclear.")]


Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Moved = Annotated[
    str | None, Option("--backbone", metavar="FOLDER", help="Where the pretrained model is, if it has moved.")
]
# The library checks the types of the other settings.
TEXT_SETTINGS = {"task", "backbone", "data", "out", "weights", "prompts", "log_with"}


def given(context: typer.Context) -> dict[str, Any]:
    """The options that were set. The others take the library's defaults."""
    values = context.params.items()
    return {name: value for name, value in values if value not in (None, ()) and value is not False and name != "json"}


def read_config(path: Path, context: typer.Context) -> dict[str, Any]:
    """Settings from a TOML file, whose keys are the options' names or those of their Python arguments."""
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise typer.BadParameter(f"{path} is not a TOML file in UTF-8: {error}.") from None
    options = [
        option for option in context.command.params if option.name not in ("config", "folder", "json", "overwrite")
    ]
    names = {str(key).lstrip("-").replace("-", "_"): str(one.name) for one in options for key in (one.name, *one.opts)}
    if unknown := [key for key in values if key.replace("-", "_") not in names]:
        raise typer.BadParameter(f"{path}: '{unknown[0]}' is not a setting.")
    settings = {
        names[key.replace("-", "_")]: str(value) if isinstance(value, date) else value for key, value in values.items()
    }
    if len(settings) < len(values):
        raise typer.BadParameter(f"{path} gives one setting under two spellings.")
    for name in settings.keys() & TEXT_SETTINGS:
        several = name in ("log_with", "prompts") and isinstance(settings[name], list)
        if not all(isinstance(one, str) for one in (settings[name] if several else [settings[name]])):
            raise typer.BadParameter(f"{path}: '{name}' must be text, in quotes.")
    return settings


def load_for(run: Path, action: str, backbone: str | None = None) -> Any:
    import invdiff

    loaded = invdiff.load(run, backbone)
    if not hasattr(loaded, action):
        raise invdiff.InvdiffError(f"{run} is a run of another task, and cannot {action}.")
    return loaded
