from typing import Literal, Self

from pydantic import Field, model_validator

from invdiff.settings import Names
from invdiff.tasks.prompted.settings import PromptedSettings


class TableSettings(PromptedSettings):
    """`data` is None for a DataFrame."""

    caption_column: str | None = None
    ignore: Names = Field(default_factory=list)
    decimal: Literal[".", ","] | None = None

    @model_validator(mode="after")
    def _refuse_image_options(self) -> Self:
        if self.lora_rank:
            raise ValueError("lora_rank is for pretrained image models")
        if self.worded_environments:
            raise ValueError("environments in words are for images: name a column")
        return self
