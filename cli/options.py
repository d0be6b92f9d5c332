"""The library's option models as command-line options, grouped in --help, and as a TOML file."""

import tomllib
from collections import defaultdict
from collections.abc import Mapping
from datetime import date
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, get_args

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer.core import TyperCommand

from invdiff.settings.commands import RUN
from invdiff.settings.options import OPTIONS, Flag


def fields_of(*models: type[BaseModel]) -> dict[str, tuple[FieldInfo, Flag]]:
    """The first model to give a field its flag describes it."""
    fields: dict[str, tuple[FieldInfo, Flag]] = {}
    for model in models:
        for name, one in model.model_fields.items():
            for flag in one.metadata:
                if isinstance(flag, Flag):
                    fields.setdefault(name, (one, flag))
    return fields


def kind_of(annotation: Any) -> type:
    """The number or switch that an annotation comes to. All else is text, which the library reads."""
    if annotation in (bool, int, float):
        return annotation
    return next((kind for part in get_args(annotation) if (kind := kind_of(part)) is not str), str)


def parameter_for(name: str, one: FieldInfo, flag: Flag, default: Any, hidden: bool) -> Parameter:
    """`default` is `Parameter.empty` if the option is required, and None if the library has it."""
    kind: Any = list[str] if flag.repeatable else str if flag.form else kind_of(one.annotation)
    shown = one.default if default is None and not (one.is_required() or one.exclude) else default
    stated = "Default" in flag.help or shown in (None, [], {}, Parameter.empty) or shown is False
    words = flag.help + " Repeatable." * flag.repeatable + ("" if stated else f" Default: {shown}.")
    option = typer.Option(
        flag.name or f"--{name.replace('_', '-')}",
        help=words,
        metavar=flag.form,
        rich_help_panel=flag.group,
        hidden=hidden,
        show_default=False,
    )
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind | None, option])


class GroupedHelp(TyperCommand):
    """Typer groups options only in boxes, which take longer to import than all the rest."""

    def format_options(self, context: Any, formatter: Any) -> None:
        groups: dict[str, list[tuple[str, str]]] = defaultdict(list, {"Arguments": [], RUN: []})
        for parameter in self.get_params(context):
            if record := parameter.get_help_record(context):
                heading = getattr(parameter, "rich_help_panel", None) or OPTIONS
                groups["Arguments" if parameter.param_type_name == "argument" else heading].append(record)
        if groups[RUN]:
            groups[OPTIONS] = groups.pop(OPTIONS)
        for heading in filter(groups.get, groups):
            with formatter.section(heading):
                formatter.write_dl(groups[heading])


def read_config(path: Path, fields: Mapping[str, tuple[FieldInfo, Flag]]) -> dict[str, Any]:
    """Settings from a TOML file, whose keys are the options' names or those of their Python arguments."""
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise typer.BadParameter(f"{path} is not a TOML file in UTF-8: {error}.") from None
    names = {
        key.lstrip("-").replace("-", "_"): name
        for name, (_, flag) in fields.items()
        for key in (name, flag.name or name)
        if name != "overwrite"
    }
    if unknown := [key for key in values if key.replace("-", "_") not in names]:
        raise typer.BadParameter(f"{path}: '{unknown[0]}' is not a setting.")
    settings = {
        names[key.replace("-", "_")]: str(value) if isinstance(value, date) else value for key, value in values.items()
    }
    if len(settings) < len(values):
        raise typer.BadParameter(f"{path} gives one setting under two spellings.")
    for name, value in settings.items():
        flag = fields[name][1]
        several = isinstance(value, list) and (flag.repeatable or name == "prompts")
        if flag.form in ("PATH", "MODEL", "FILE") and not (several or isinstance(value, str)):
            raise typer.BadParameter(f"{path}: '{name}' must be text, in quotes.")
    return settings
