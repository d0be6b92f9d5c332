from typing import Literal

from pydantic import Field

from invdiff.backbones.vgg import VGG16
from invdiff.settings import Validated


class Request(Validated):
    num: int = Field(ge=1)
    method: Literal["auto", "sample", "a2", "restyle"] = "auto"
    seed: int = Field(0, ge=0, lt=2**32)
    steps: int = Field(300, ge=1, le=200_000)
    iterations: int = Field(3, ge=0, le=3000)
    vgg: str = VGG16
