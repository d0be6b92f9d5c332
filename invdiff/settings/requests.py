"""The options of the commands that use a run."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, cast

from pydantic import Field

from invdiff.errors import InvdiffError
from invdiff.settings.judging import Judging
from invdiff.settings.method import Steps
from invdiff.settings.options import Converted, Flag, Names, Seed, Validated, from_user, option
from invdiff.settings.paths import Folder, OptionalFolder, StrPath, located
from invdiff.settings.prompted import Attributes
from invdiff.settings.series import Reading

MOST_SAMPLES = 200_000
DEFAULT_PATHS = 100
MOST_PATHS = 10_000
VGG16 = "timm/vgg16.tv_in1k"

Balancing = Literal["auto", "always", "never"]
Delta = Annotated[float | None, Field(ge=0), Flag("The guide's strength; 0 gives the base model.")]


def check_sample_count(count: int) -> None:
    if count > MOST_SAMPLES:
        raise InvdiffError(f"That makes {count:,} samples, and the limit is {MOST_SAMPLES:,} at a time.")


class AttachRequest(Validated):
    delta: Delta = None
    balance: Balancing | Mapping[str, Balancing] = "auto"


class SampleRequest(Validated):
    prompts: Annotated[
        Converted[str | Sequence[str] | None, Names | None],
        Flag("Default: all of the run's.", form="TEXT", name="--prompt", repeatable=True),
    ] = Field(default=cast(Any, None), kw_only=False)
    num: Annotated[int, Flag("Samples for each prompt.")] = Field(default=1, ge=1, kw_only=False)
    out: Annotated[
        OptionalFolder, Flag("A new folder for the PNGs and metadata.csv, or for samples.csv.", form="FOLDER")
    ] = option(None, repr=False)
    delta: Delta = None
    balance: Annotated[
        Balancing, Flag("Which prompts the guide acts on: those in its scope, all or none.", form="auto|always|never")
    ] = "auto"
    guidance_scale: Annotated[
        float | None, Field(ge=0, le=30), Flag("Default: the scale that the run was fitted for.")
    ] = None
    seed: Seed = 0


class ForecastRequest(Reading):
    """What it leaves unset of `Reading` is as in the fit."""

    data: Annotated[Any, Flag("The history. Default: the run's own data.", form="PATH")] = Field(
        default=None, kw_only=False
    )
    at: Annotated[Any, Flag("The first step to forecast. Default: the data's end.", form="TIME", repeatable=True)] = (
        Field(default=None, kw_only=False)
    )
    num: Annotated[int, Field(ge=1, le=MOST_PATHS), Flag("Sample paths for each forecast.")] = DEFAULT_PATHS
    out: Annotated[OptionalFolder, Flag("FILE.nc for samples, or FILE.csv for quantiles.", form="FILE")] = option(None)
    overwrite: Annotated[bool, Flag("Replace --out if it exists.")] = False
    delta: Delta = None
    seed: Seed = 0


class EvaluateRequest(Judging):
    num: Annotated[
        int | None, Field(ge=1), Flag("Samples for each prompt or forecast. Default: 2,000 in all, or 100 paths.")
    ] = None
    attributes: Attributes = option([])
    data: Annotated[Any, Flag("Where the run's data is, if it has moved.", form="PATH")] = None

    def refuse_judges(self) -> None:
        if given := sorted(self.model_fields_set.intersection(Judging.model_fields)):
            raise InvdiffError(f"--{given[0].replace('_', '-')} is for images.")


class AugmentRequest(Validated):
    num: Annotated[int, Flag("Images in all.")] = Field(ge=1, kw_only=False)
    out: Annotated[Folder, Flag("A new folder for the PNGs and metadata.csv.", form="FOLDER"), Field(repr=False)]
    method: Annotated[
        Literal["auto", "sample", "a2", "restyle"],
        Flag("Sample the debiased model, or translate or restyle real images.", form="auto|sample|a2|restyle"),
    ] = "auto"
    data: Annotated[OptionalFolder, Flag("Where the run's images are, if they have moved.", form="FOLDER")] = option(
        None, repr=False
    )
    seed: Seed = 0
    steps: Annotated[Steps, Flag("Steps of adapting to the conflict samples.", "For a2")] = 300
    iterations: Annotated[int, Field(ge=0, le=3000), Flag("Steps of projecting each image.", "For a2")] = 3
    vgg: Annotated[
        Converted[StrPath, Annotated[str, from_user(located)]], Flag("A local copy of the weights.", "For a2", "FOLDER")
    ] = option(VGG16)
