"""What every command that makes a run takes."""

import os
from collections.abc import Callable
from typing import Annotated, Any, cast

from pydantic import Field, ValidationInfo, field_validator

from invdiff.settings.backbones import checked_name
from invdiff.settings.method import TRAINING, GroupingSettings, Settings, Steps
from invdiff.settings.options import Converted, Flag, OneOrMore, Validated, option
from invdiff.settings.paths import OptionalFolder, StrPath, absolute

RUN = "The run"


class Destination(Validated):
    """Where a run goes. That is no setting of the run, so none of it is saved."""

    out: Annotated[OptionalFolder, Flag("The run folder. Default: a new one under runs/.", RUN, "FOLDER")] = option(
        None, exclude=True, repr=False
    )
    overwrite: Annotated[bool, Flag("Replace the run that --out holds.", RUN)] = option(False, exclude=True, repr=False)
    log_with: Annotated[OneOrMore, Flag("Such as tensorboard.", RUN, "TRACKER", repeatable=True)] = option(
        [], exclude=True, repr=False
    )


class DataSettings(Destination, GroupingSettings):
    task: Annotated[str, Flag("What the data is.", RUN, "image|timeseries|table")] = option(
        "image", exclude=True, repr=False
    )
    data: Annotated[
        Converted[Any, str | None],
        Flag("An image folder, or a table. For series: a file, auselec, or by default a built-in sample.", RUN, "PATH"),
    ] = Field(default=cast(Any, None), kw_only=False)
    """None if it came from memory."""

    @field_validator("data", mode="before")
    @classmethod
    def _locate_data(cls, data: object, info: ValidationInfo) -> object:
        return cls.recorded_data(data) if info.context else data

    @property
    def kind(self) -> str:
        """What run.json calls such a run."""
        return self.task

    @classmethod
    def recorded_data(cls, data: object) -> str | None:
        return absolute(data) if isinstance(data, str | os.PathLike) else None


class FitSettings(DataSettings, Settings):
    backbone: Annotated[
        Converted[StrPath | Callable[..., Any], str],
        Flag(
            "For images: sd14, a hub id, a folder or mini. For series: timegrad, horizon or pytorch-ts. Or a plug-in.",
            RUN,
            "MODEL",
        ),
    ]
    base_steps: Annotated[
        Steps | None, Flag("Training steps for the base. Default: by the data; none if it is trained.", TRAINING)
    ] = None

    @field_validator("backbone", mode="before")
    @classmethod
    def _name_backbone(cls, backbone: object, info: ValidationInfo) -> object:
        return checked_name(backbone, info.data["task"]) if info.context else backbone
