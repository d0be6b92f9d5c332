"""An option is one field of a model. The command line, the TOML file and the Python keywords all come from it."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import wraps
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Annotated, Any, Concatenate, ParamSpec, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from invdiff.errors import InvdiffError

OPTIONS = "Options"

Given = TypeVar("Given")
Kept = TypeVar("Kept")
Owner = TypeVar("Owner")
Result = TypeVar("Result")
Options = TypeVar("Options", bound="Validated")
Keywords = ParamSpec("Keywords")

if TYPE_CHECKING:

    class Converted[Given, Kept]:
        """For type checkers: a field that is `Given` in any of several forms, and `Kept` in one."""

        def __get__(self, options: object, owner: object) -> Kept: ...
        def __set__(self, options: object, value: Given) -> None: ...
else:

    class Converted:
        def __class_getitem__(cls, types):
            return types[1]


# One name may stand for a list of one.
Names = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
OneOrMore = Converted[str | Sequence[str], Names]


@dataclass(frozen=True)
class Flag:
    """How an option shows on the command line. One with a `form` arrives as text."""

    help: str
    group: str = OPTIONS
    form: str | None = None
    name: str | None = None
    repeatable: bool = False


Seed = Annotated[int, Field(ge=0, lt=2**32), Flag("The same seed gives the same result on the same machine.")]


def option(default: object, **details: Any) -> Any:
    """The default of a `Converted` field, or of one with further `details` for pydantic."""
    return Field(default, **details)


def from_user(convert: Callable[[Any], Any]) -> BeforeValidator:
    """A conversion for what a user gives, which a saved run's settings have had already."""
    return BeforeValidator(lambda value, info: convert(value) if info.context else value)


class Validated(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate a user's `values`, and put the first fault in one line."""
        fields = cls.model_fields
        # None stands for an option's default.
        unset = {name for name, one in fields.items() if not one.is_required() and values.get(name, "") is None}
        try:
            return cls.model_validate({name: values[name] for name in values if name not in unset}, context="a user's")
        except ValidationError as error:
            fault = error.errors()[0]
            if fault["type"] == "extra_forbidden":
                guess = "".join(f" Did you mean {one}?" for one in get_close_matches(str(fault["loc"][0]), fields, 1))
                raise InvdiffError(f"{fault['loc'][0]} is not an option of this task.{guess}") from None
            if fault["type"] in ("string_type", "path_type"):
                raise InvdiffError(f"'{fault['loc'][0]}' must be text.") from None
            subject = f"{fault['loc'][0]}: " if fault["loc"] else ""
            raise InvdiffError(f"{subject}{fault['msg'].removeprefix('Value error, ')}.") from None


def signature_of(*models: Any) -> Signature:
    """The fields of the models as parameters. Those with `kw_only=False` may be given by position."""
    parameters = [
        Parameter(
            name,
            Parameter.POSITIONAL_OR_KEYWORD if one.kw_only is False else Parameter.KEYWORD_ONLY,
            default=Parameter.empty if one.is_required() else one.default,
        )
        for name, one in ChainMap(*(model.model_fields for model in reversed(models))).items()
    ]
    return Signature(sorted(parameters, key=lambda parameter: parameter.kind))


def takes[**Keywords, Options: "Validated"](
    model: Callable[Keywords, Options],
) -> Callable[[Callable[[Owner, Options], Result]], Callable[Concatenate[Owner, Keywords], Result]]:
    """Make a method of one `model` into a method of that model's fields, for callers, editors and `help`."""
    fields = signature_of(model)

    def decorate(method: Callable[[Owner, Options], Result]) -> Any:
        @wraps(method)
        def call(owner: Owner, *arguments: Any, **options: Any) -> Result:
            by_position = fields.bind_partial(*arguments).arguments
            return method(owner, model.parse(dict(**by_position, **options)))  # type: ignore[attr-defined]

        own = Parameter("self", Parameter.POSITIONAL_ONLY)
        vars(call)["__signature__"] = Signature([own, *fields.parameters.values()])
        return call

    return decorate
