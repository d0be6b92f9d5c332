from typing import Literal, Self
from zoneinfo import available_timezones

from pydantic import Field, field_validator, model_validator

from invdiff.settings import Names, Settings, Validated

NAMED_DATA = ("sample", "auselec")


class Reading(Validated):
    """How to read a table. What is left unset is worked out from the table, or asked for."""

    time_column: str | None = None
    series_column: str | None = None
    target: str | None = None
    covariates: Names = Field(default_factory=list)
    """Columns whose future is known. Other numeric columns are used only up to the forecast's origin."""
    ignore: Names = Field(default_factory=list)
    timezone: str | None = None
    date_order: Literal["dmy", "mdy"] | None = None
    decimal: Literal[".", ","] | None = None

    @field_validator("timezone")
    @classmethod
    def _check_zone(cls, name: str | None) -> str | None:
        if name is not None and name not in available_timezones():
            raise ValueError(f"'{name}' is not a zone name such as Australia/Melbourne")
        return name


class SeriesSettings(Settings, Reading):
    backbone: Literal["timegrad", "horizon", "pytorch-ts"]
    data: str | None
    """A file, `sample`, `auselec`, or None for data that came from memory."""
    weights: str | None = None
    """The folder of a pytorch-ts predictor."""
    horizon: int | None = Field(None, ge=1, le=1000)
    holdout_domain: str | None = Field(None, coerce_numbers_to_str=True)
    domain_column: str | None = None
    holidays: str | None = None
    """Unset, it is AU for the built-in Australian data, and none for any other."""
    validate_from: str | None = Field(None, coerce_numbers_to_str=True)
    test_from: str | None = Field(None, coerce_numbers_to_str=True)
    base_steps: int | None = Field(None, ge=1, le=200_000)

    @model_validator(mode="after")
    def _refuse_unusable(self) -> Self:
        if self.guidance_scale != 1:
            raise ValueError("forecasts have no classifier-free guidance, so guidance_scale must be 1")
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
    def environment_column(self) -> str | None:
        return next(iter(self.named_environments), None)

    @property
    def label_columns(self) -> list[str]:
        named = (self.domain_column, self.environment_column)
        return list(dict.fromkeys(name for name in named if name not in (None, "domains")))
