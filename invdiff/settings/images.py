"""The options of the image task."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationInfo, model_validator

from invdiff.errors import InvdiffError
from invdiff.settings.backbones import is_pretrained
from invdiff.settings.method import PRETRAINED
from invdiff.settings.options import Converted, Flag, from_user, option
from invdiff.settings.paths import StrPath, absolute, located
from invdiff.settings.prompted import AimSettings, Attributes, PromptedSettings

DEFAULT_EMBEDDING = "facebook/dinov2-small"
DEFAULT_ENCODER = "google/siglip-base-patch16-224"
# Up to this side, pictures show an encoder too little to repay its download.
LARGEST_TINY = 32
LARGEST_MINI = 64
LARGEST_SIDE = 2048
PRETRAINED_ONLY = (
    "prompts",
    "num",
    "lora_rank",
    "batch_size",
    "micro_batch",
    "sampling_steps",
    "trial_samples",
    "guide",
    "text_model",
)


PICTURES = "Images"


def model_named(*reserved: str) -> BeforeValidator:
    return from_user(lambda name: located(name, *reserved))


class PictureSettings(AimSettings):
    """How a folder of pictures is read, and what is looked for in them."""

    task: Literal["image"] = option("image", exclude=True, repr=False)
    preset: Annotated[
        Literal["waterbirds", "celeba", "fairface"] | None,
        Flag("The paper's subset of --data.", PICTURES, "waterbirds|celeba|fairface"),
    ] = None
    encoder: Annotated[
        Converted[StrPath | None, Annotated[str | None, Field(min_length=1), model_named("none")]],
        Flag("The CLIP or SigLIP that names things. Default: SigLIP.", PICTURES, "MODEL|none"),
    ] = option(None)
    catalogue: Annotated[
        Converted[StrPath | None, Annotated[str | None, Field(min_length=1)]],
        from_user(lambda file: file if file in ("none", "") else absolute(file)),
        Flag("Further attributes to look for, or none at all.", PICTURES, "FILE.toml|none"),
    ] = option(None)

    @classmethod
    def recorded_data(cls, data: object) -> str | None:
        folder = super().recorded_data(data)
        if data is not None and folder is None:
            raise InvdiffError("For images, data is the path of a folder.")
        return folder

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
    """An audit with no model."""

    @property
    def kind(self) -> str:
        return "audit"

    @model_validator(mode="before")
    @classmethod
    def _refuse_model_options(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("data") is None:
            raise InvdiffError("Give the folder of pictures: invdiff audit FOLDER.")
        if given := [name for name in values if name in ImageSettings.model_fields and name not in cls.model_fields]:
            raise InvdiffError(
                f"{given[0]} is for a model, and this audit has none. Leave it out, or give a --backbone."
            )
        return values


class ImageSettings(PictureSettings, PromptedSettings):
    """Without `data`, the images are generated from `prompts` or, for `mini`, are the demo's digits."""

    prompts: Annotated[
        Converted[StrPath | Sequence[str] | None, list[str] | None],
        Flag("Prompts to generate the data from, one a line.", PRETRAINED, "FILE"),
    ] = option(None)
    num: Annotated[
        int | None, Field(ge=8, le=100_000), Flag("Images for each of --prompts. Default: as needed.", PRETRAINED)
    ] = None
    guide: Annotated[
        Literal["words", "trained"] | None,
        Flag("Default: words, unless they fail the check.", PRETRAINED, "words|trained"),
    ] = None
    text_model: Annotated[
        Converted[StrPath | None, Annotated[str | None, Field(min_length=1), model_named("none")]],
        Flag("Reads which prompts the guide is for. Default: MiniLM.", PRETRAINED, "MODEL|none"),
    ] = option(None)
    resolution: Annotated[
        int | None,
        Field(ge=8, le=LARGEST_SIDE),
        Flag("Default: the model's own; for mini, the images' own up to 32.", PICTURES),
    ] = None
    embedding: Annotated[
        Converted[StrPath | None, Annotated[str | None, model_named("none", "dinov2")]],
        Flag("A further view for photos. Default: dinov2, but none for mini.", PICTURES, "dinov2|none|MODEL"),
    ] = option(None)
    batch_size: Annotated[int | None, Field(ge=1, le=4096), Flag("Samples in a training step.", PRETRAINED)] = None
    micro_batch: Annotated[int | None, Field(ge=1, le=4096), Flag("Samples in memory at once.", PRETRAINED)] = None
    sampling_steps: Annotated[int | None, Field(ge=1, le=1000), Flag("Default: 20, or 4 if turbo.", PRETRAINED)] = None
    trial_samples: Annotated[
        int | None, Field(ge=20, le=100_000), Flag("Samples for each trial of calibration.", PRETRAINED)
    ] = None

    @model_validator(mode="after")
    def _refuse_mismatched(self, info: ValidationInfo) -> Self:
        if not is_pretrained(self.backbone):
            if given := [name for name in PRETRAINED_ONLY if getattr(self, name)]:
                raise ValueError(f"{given[0]} is for pretrained models, and not for {self.backbone}")
            if self.embedding and self.backbone != "mini":
                raise ValueError("a plug-in chooses its own views, so it takes no embedding")
            if self.backbone == "mini" and (self.resolution or 0) > LARGEST_MINI:
                raise ValueError(f"resolution: mini takes at most {LARGEST_MINI}")
        elif self.guide == "words" and not self.tries_words:
            raise ValueError("--guide words takes no --recipe, --guide-size, --lora-rank, --delta or --full")
        elif self.data and (self.prompts or self.num) and info.context:
            # A saved run may have both, once it has been told where its generated pictures went.
            raise ValueError("prompts and num stand in for data, so give one or the other")
        elif not self.data and (self.preset or self.caption_column or self.base_steps):
            raise ValueError("preset, caption_column and base_steps need data")
        elif not self.data and (self.labelled_environments or self.attributes):
            raise ValueError("labels need data. To label an audit's images, pass its base-samples folder as data")
        return self

    @property
    def learns_condition(self) -> bool:
        chosen = self.guide_size or self.lora_rank or self.full
        return is_pretrained(self.backbone) and self.rules.balances and not chosen

    @property
    def tries_words(self) -> bool:
        return self.guide != "trained" and self.learns_condition and not self.delta

    def encoder_for(self, side: int) -> str | None:
        # The paper's recipes group by loss, and --embedding none asks for no download.
        unneeded = not self.rules.balances or (self.embedding == "none" and not self.encoder)
        return None if unneeded and not self.has_words else super().encoder_for(side)

    @property
    def kind(self) -> str:
        return "pretrained" if is_pretrained(self.backbone) else "image"

    @property
    def embedding_model(self) -> str | None:
        named = self.embedding or ("dinov2" if is_pretrained(self.backbone) else "none")
        return {"none": None, "dinov2": DEFAULT_EMBEDDING}.get(named, named)


class DemoSettings(ImageSettings):
    backbone: Converted[StrPath | Callable[..., Any], str] = option("mini")
    attributes: Attributes = option(["background"])
