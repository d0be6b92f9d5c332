from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from invdiff.tasks.prompted.settings import AimSettings, PromptedSettings

# The paper's sizes of G for Stable Diffusion 1.4, as shares of its width.
GUIDE_SIZES = {"15M": 0.125, "56M": 0.25, "220M": 0.5, "551M": 0.75, "860M": 1.0}
DEFAULT_EMBEDDING = "facebook/dinov2-small"
DEFAULT_ENCODER = "google/siglip-base-patch16-224"
# Up to this side, pictures show an encoder too little to repay its download.
LARGEST_TINY = 32
LARGEST_MINI = 64
LARGEST_SIDE = 2048
PRETRAINED_ONLY = ("prompts", "num", "lora_rank", "batch_size", "micro_batch", "sampling_steps", "trial_samples")


def is_pretrained(backbone: str) -> bool:
    return backbone == "sd14" or "/" in backbone or Path(backbone).is_absolute()


class PictureSettings(AimSettings):
    """How a folder of pictures is read, and what is looked for in them."""

    preset: Literal["waterbirds", "celeba", "fairface"] | None = None
    caption_column: str | None = None
    encoder: str | None = Field(None, min_length=1)
    """A CLIP or SigLIP, or `none`."""
    catalogue: str | None = Field(None, min_length=1)
    """A TOML file of further attributes, or `none`."""

    @model_validator(mode="after")
    def _refuse_words_without_encoder(self) -> Self:
        if self.encoder == "none" and self.has_words:
            raise ValueError("attributes in words need an encoder, so they cannot go with --encoder none")
        return self

    @property
    def added_catalogue(self) -> str | None:
        return None if self.catalogue == "none" else self.catalogue

    @property
    def has_words(self) -> bool:
        return bool(self.worded_environments or self.added_catalogue)

    def encoder_for(self, side: int) -> str | None:
        """`side` is the pictures' own."""
        name = self.encoder or (DEFAULT_ENCODER if side > LARGEST_TINY or self.has_words else "none")
        return None if name == "none" else name


class AuditSettings(PictureSettings):
    data: str


class ImageSettings(PictureSettings, PromptedSettings):
    """Without `data`, the images are generated from `prompts` or, for `mini`, are the demo's digits."""

    prompts: list[str] | None = None
    num: int | None = Field(None, ge=10, le=100_000)
    """Images to generate for each of `prompts`."""
    resolution: int | None = Field(None, ge=8, le=LARGEST_SIDE)
    embedding: str | None = None
    batch_size: int | None = Field(None, ge=1, le=4096)
    micro_batch: int | None = Field(None, ge=1, le=4096)
    sampling_steps: int | None = Field(None, ge=1, le=1000)
    trial_samples: int | None = Field(None, ge=20, le=100_000)

    @field_validator("guide_size", mode="before")
    @classmethod
    def _read_size(cls, value: object) -> object:
        if isinstance(value, str) and value.upper().endswith("M"):
            if value.upper() not in GUIDE_SIZES:
                raise ValueError(f"the named sizes are {', '.join(GUIDE_SIZES)}")
            return GUIDE_SIZES[value.upper()]
        return value

    @model_validator(mode="after")
    def _refuse_mismatched(self) -> Self:
        if not is_pretrained(self.backbone):
            if given := [name for name in PRETRAINED_ONLY if getattr(self, name)]:
                raise ValueError(f"{given[0]} is for pretrained models, and not for {self.backbone}")
            if self.embedding and self.backbone != "mini":
                raise ValueError("a plug-in chooses its own views, so it takes no embedding")
            if self.backbone == "mini" and (self.resolution or 0) > LARGEST_MINI:
                raise ValueError(f"resolution: mini takes at most {LARGEST_MINI}")
        elif self.data and (self.prompts or self.num):
            raise ValueError("prompts and num stand in for data, so give one or the other")
        elif not self.data and (self.preset or self.caption_column or self.base_steps):
            raise ValueError("preset, caption_column and base_steps need data")
        elif not self.data and (self.labelled_environments or self.attributes):
            raise ValueError("labels need data. To label an audit's images, pass its base-samples folder as data")
        return self

    def encoder_for(self, side: int) -> str | None:
        # The paper's recipes group by loss, and --embedding none asks for no download.
        unneeded = self.recipe != "auto" or (self.embedding == "none" and not self.encoder)
        return None if unneeded and not self.has_words else super().encoder_for(side)

    @property
    def embedding_model(self) -> str | None:
        named = self.embedding or ("dinov2" if is_pretrained(self.backbone) else "none")
        return {"none": None, "dinov2": DEFAULT_EMBEDDING}.get(named, named)
