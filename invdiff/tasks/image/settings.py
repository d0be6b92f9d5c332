from typing import Literal

from pydantic import Field

from invdiff.settings import Names, Settings


class ImageSettings(Settings):
    backbone: Literal["mini"]
    data: str | None
    """The image folder, or None for the demo's digits."""
    caption_column: str | None = None
    attributes: Names = Field(default_factory=list)
    """Columns of true attribute labels. Only evaluation reads them."""
    resolution: int | None = Field(None, ge=8, le=64)
    base_steps: int | None = Field(None, ge=1, le=200_000)
