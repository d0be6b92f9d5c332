"""The options of the forecasting task."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, Self
from zoneinfo import available_timezones

from pydantic import Field, field_validator, model_validator

from invdiff.settings.commands import FitSettings
from invdiff.settings.options import Converted, Flag, OneOrMore, Validated, from_user, option
from invdiff.settings.paths import File

NAMED_DATA = ("sample", "auselec")


SERIES, READING = "Time series", "Reading"

Label = Converted[str | int | None, Annotated[str | None, from_user(str)]]


class NumberReading(Validated):
    ignore: Annotated[OneOrMore, Flag("A column to leave out.", READING, "COLUMN", repeatable=True)] = option([])
    decimal: Annotated[Literal[".", ","] | None, Flag("The decimal mark, if it is unclear.", READING, ".|,")] = None


class Reading(NumberReading):
    """How to read a table of series. What is left unset is worked out from the table, or asked for."""

    time_column: Annotated[str | None, Flag("The times.", READING, "COLUMN")] = None
    series_column: Annotated[str | None, Flag("The name of each row's series.", READING, "COLUMN")] = None
    target: Annotated[str | None, Flag("The column to forecast.", READING, "COLUMN")] = None
    covariates: Annotated[
        OneOrMore, Flag("A column whose future is known.", READING, "COLUMN", "--covariate", repeatable=True)
    ] = option([])
    """Other numeric columns are used only up to the forecast's origin."""
    missing: Annotated[
        Converted[str | float | Sequence[str | float], list[str]],
        from_user(lambda codes: list(map(str, codes if isinstance(codes, list | tuple) else [codes]))),
        Flag("A number that stands for a gap. Default: found from the data.", READING, "CODE|none", repeatable=True),
    ] = option([])
    timezone: Annotated[str | None, Flag("The local clock, such as Europe/Paris.", READING, "ZONE")] = None
    date_order: Annotated[Literal["dmy", "mdy"] | None, Flag("For dates that could be either.", READING, "dmy|mdy")] = (
        None
    )

    @field_validator("missing")
    @classmethod
    def _check_codes(cls, codes: list[str]) -> list[str]:
        if not all(re.fullmatch(r"none|[+-]?\d+(\.\d+)?", code) for code in codes):
            raise ValueError("give a number such as -200, or none")
        return codes

    @field_validator("timezone")
    @classmethod
    def _check_zone(cls, name: str | None) -> str | None:
        if name is not None and name not in available_timezones():
            raise ValueError(f"'{name}' is not a zone name such as Australia/Melbourne")
        return name


class SeriesSettings(FitSettings, Reading):
    task: Literal["timeseries"] = option("timeseries", exclude=True, repr=False)
    weights: Annotated[File, Flag("A saved pytorch-ts predictor.", SERIES, "FOLDER")] = option(None)
    horizon: Annotated[
        int | None, Field(ge=1, le=1000), Flag("Steps to forecast. Default: one season, such as a day.", SERIES)
    ] = None
    keep: Annotated[OneOrMore, Flag("A covariate to trust.", SERIES, "COLUMN", repeatable=True)] = option([])
    holdout_domain: Annotated[
        Label, Flag("A domain not to train on. 0 is holidays, 3 is March.", SERIES, "NUMBER|NAME|all")
    ] = option(None)
    domain_column: Annotated[str | None, Flag("Your own domains.", SERIES, "COLUMN")] = None
    holidays: Annotated[
        str | None, Flag("Whose holidays. Default: none, but AU for the built-in data.", SERIES, "COUNTRY|none")
    ] = None
    validate_from: Annotated[Label, Flag("Where validation starts.", SERIES, "TIME")] = option(None)
    test_from: Annotated[Label, Flag("Where the test period starts.", SERIES, "TIME")] = option(None)

    @classmethod
    def recorded_data(cls, data: object) -> str | None:
        return data if isinstance(data, str) and data in NAMED_DATA else super().recorded_data(data)

    @model_validator(mode="after")
    def _refuse_unusable(self) -> Self:
        if self.guidance_scale != 1:
            raise ValueError("forecasts have no classifier-free guidance, so guidance_scale must be 1")
        if self.keep and not self.guards_inputs:
            raise ValueError("keep is for the guide against failing inputs: the auto recipe, with auto environments")
        if self.lora_rank:
            raise ValueError("lora_rank is for pretrained image models")
        if len(self.named_environments) > 1:
            raise ValueError("forecasts take one column of environments")
        if (self.backbone == "pytorch-ts") != (self.weights is not None):
            raise ValueError("--backbone pytorch-ts and --weights FOLDER go together")
        if self.weights and (self.base_steps or self.covariates):
            raise ValueError("a pytorch-ts model is already trained, so it takes neither base_steps nor covariates")
        return self

    @property
    def guards_inputs(self) -> bool:
        """Other settings ask for a guide that evens out environments."""
        return self.rules.balances and self.environments == "auto" and self.holdout_domain != "all"

    @property
    def environment_column(self) -> str | None:
        return next(iter(self.named_environments), None)

    @property
    def label_columns(self) -> list[str]:
        named = (self.domain_column, self.environment_column)
        return list(dict.fromkeys(name for name in named if name not in (None, "domains")))


class StudySettings(SeriesSettings):
    """Each domain is held out in turn."""

    holdout_domain: Literal["all"]

    @property
    def kind(self) -> str:
        return "timeseries-study"
