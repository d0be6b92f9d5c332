"""The options of the table task."""

from typing import Literal, Self

from pydantic import model_validator

from invdiff.settings.options import option
from invdiff.settings.prompted import PromptedSettings
from invdiff.settings.series import NumberReading


class TableSettings(PromptedSettings, NumberReading):
    task: Literal["table"] = option("table", exclude=True, repr=False)

    @model_validator(mode="after")
    def _refuse_image_options(self) -> Self:
        if self.lora_rank:
            raise ValueError("lora_rank is for pretrained image models")
        if self.worded_environments:
            raise ValueError("environments in words are for images: name a column")
        return self
