"""The options of the pretrained judges of images."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from invdiff.settings.options import Converted, Flag, OneOrMore, Seed, Validated, from_user, option
from invdiff.settings.paths import Folder, OptionalFolder, StrPath, located

NETWORKS = ("inception", "vgg16", "dinov2")
SUMMARIES = "summaries"
LARGEST_JUDGED = 512


JUDGES = "Pretrained judges of images"

Weights = Annotated[str, Field(min_length=1), from_user(lambda name: located(name, *NETWORKS, SUMMARIES))]


class Judging(Validated):
    """The pretrained judges that an evaluation is to use."""

    fid: Annotated[
        Converted[StrPath | None, Weights | None],
        Flag("Add FID, KID, precision and recall.", JUDGES, "inception|vgg16|dinov2|MODEL"),
    ] = option(None)
    reference: Annotated[
        OptionalFolder, Flag("Real images for --fid. Default: an even draw from the run's data.", JUDGES, "FOLDER")
    ] = option(None)
    clip_t: Annotated[bool, Flag("Add the samples' similarity to their prompts.", JUDGES)] = False
    zero_shot: Annotated[
        Converted[str | Sequence[str] | Mapping[str, Sequence[str]], dict[str, list[str]]],
        Flag("Measure bias by text labels.", JUDGES, "NAME=TEXT|TEXT...", repeatable=True),
    ] = option({})
    clip_model: Annotated[Converted[StrPath, Weights], Flag("A CLIP or SigLIP.", JUDGES, "MODEL")] = option(
        "openai/clip-vit-base-patch16"
    )
    classifier: Annotated[OptionalFolder, Flag("Measure bias with what train-classifier wrote.", JUDGES, "FOLDER")] = (
        option(None)
    )
    classifier_features: Annotated[
        Converted[StrPath | None, Weights | None],
        Flag("Where the classifier's network is, if it has moved.", JUDGES, "FOLDER"),
    ] = option(None)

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
    data: Annotated[Folder, Flag("Labelled images, in any layout that fit reads.", form="FOLDER")]
    attributes: Annotated[
        OneOrMore, Field(min_length=1), Flag("Labels to learn.", form="COLUMN", name="--attribute", repeatable=True)
    ]
    out: Annotated[Folder, Flag("A new folder for the classifier.", form="FOLDER")]
    features: Annotated[
        Converted[StrPath, Weights], Flag("What it sees.", form="dinov2|inception|vgg16|summaries|MODEL")
    ] = option("dinov2")
    caption_column: Annotated[str | None, Flag("The prompts, which it must not go by.", form="COLUMN")] = None
    resolution: Annotated[int | None, Field(ge=8, le=LARGEST_JUDGED), Flag("Default: the images' own, up to 224.")] = (
        None
    )
    num: Annotated[int, Field(ge=100), Flag("The most images to use. Those with rare labels come first.")] = 20_000
    seed: Seed = 0
