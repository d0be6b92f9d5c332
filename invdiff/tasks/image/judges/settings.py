import os
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from invdiff.settings import Names, Validated

NETWORKS = ("inception", "vgg16", "dinov2")
SUMMARIES = "summaries"
LARGEST_SIDE = 512


def located(name: object) -> object:
    """A model's folder as an absolute path. A network's name wins over a folder of that name."""
    if not isinstance(name, str | os.PathLike) or name in (*NETWORKS, SUMMARIES, ""):
        return name
    folder = Path(name).expanduser()
    return str(folder.resolve()) if folder.exists() else os.fspath(name)


Model = Annotated[str, BeforeValidator(located), Field(min_length=1)]


class Judging(Validated):
    """The pretrained judges that an evaluation is to use."""

    fid: Model | None = None
    """One of `NETWORKS`, or a hub id or folder with other weights for one."""
    reference: Path | None = None
    clip_t: bool = False
    zero_shot: dict[str, list[str]] = Field(default_factory=dict)
    clip_model: Model = "openai/clip-vit-base-patch16"
    classifier: Path | None = None
    classifier_features: Model | None = None
    """Where the classifier's network is, if it has moved."""

    @field_validator("zero_shot", mode="before")
    @classmethod
    def _read_labels(cls, value: object) -> object:
        if not isinstance(value, str | list | tuple):
            return value
        parts = [str(one).partition("=") for one in ([value] if isinstance(value, str) else value)]
        labels = {name.strip(): [text.strip() for text in texts.split("|")] for name, _, texts in parts}
        if len(labels) < len(parts):
            raise ValueError("give each attribute a name of its own")
        return labels

    @model_validator(mode="after")
    def _refuse_unusable(self) -> Self:
        for name, texts in self.zero_shot.items():
            if len(set(texts)) < max(2, len(texts)) or not all([name, *texts]):
                raise ValueError("zero_shot takes a name and distinct texts, as in 'place=on land|on water'")
        if self.reference and not self.fid:
            raise ValueError("reference goes with fid")
        if self.classifier_features and not self.classifier:
            raise ValueError("classifier_features goes with classifier")
        if "clip_model" in self.model_fields_set and not (self.clip_t or self.zero_shot):
            raise ValueError("clip_model goes with clip_t or zero_shot")
        return self


class ClassifierSettings(Validated):
    data: Path
    attributes: Names = Field(min_length=1)
    features: Model = "dinov2"
    caption_column: str | None = None
    resolution: int | None = Field(None, ge=8, le=LARGEST_SIDE)
    num: int = Field(20_000, ge=100)
    """The most images to use. Those with rare labels come first."""
    seed: int = Field(0, ge=0, lt=2**32)
