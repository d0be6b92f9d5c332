"""`invdiff augment`: choose a method, and write what it makes as an image folder."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from PIL import Image
from torch import Tensor

from invdiff.backbones.vgg import Vgg16
from invdiff.errors import InvdiffError
from invdiff.run_folder import StrPath
from invdiff.tasks.image.augmentation.balanced import sample_shortfalls
from invdiff.tasks.image.augmentation.conflicts import STYLE_VIEWS
from invdiff.tasks.image.augmentation.request import Request
from invdiff.tasks.image.augmentation.translation import translate
from invdiff.tasks.image.picture_run import PictureRun
from invdiff.tasks.image.pixels import is_blank, to_pictures, write_captioned
from invdiff.tasks.prompted.run import check_sample_count

Method = Literal["sample", "a2"]


@dataclass(frozen=True)
class Augmentation:
    path: Path
    method: Method
    count: int
    """The images written. A safety checker can make them fewer than were asked for."""


def choose(run: PictureRun[Any], request: Request) -> Method:
    if request.method == "sample" and not run.has_guide:
        raise InvdiffError(f"{run.path} holds no guide, so its samples would repeat the bias. Use --method a2.")
    if request.method != "auto":
        return request.method
    # A² has measured better wherever it applies, but it moves only colour and texture.
    in_style = all(factor.source.startswith(STYLE_VIEWS) for factor in run.factors)
    return "sample" if run.has_guide and run.manifest.guide.shares and not in_style else "a2"


def captioned(run: PictureRun[Any], batches: Iterable[tuple[Tensor, Tensor]]) -> Iterator[tuple[Image.Image, str]]:
    screened = getattr(run.sampler.base, "has_safety_checker", False)
    for samples, prompts in batches:
        images = run.shown(samples)
        kept = ~(is_blank(images) & screened)
        yield from zip(to_pictures(images[kept]), (run.prompts[one] for one in prompts[kept]), strict=True)


def augment(run: PictureRun[Any], num: int, out: StrPath, data: StrPath | None = None, **options: Any) -> Augmentation:
    """`data` is where the run's images are, if they have moved."""
    request = Request.parse({"num": num, **options})
    check_sample_count(request.num, 1)
    method, path, settings = choose(run, request), Path(out).expanduser(), run.manifest.settings
    if (images := data or settings.data) and path.resolve().is_relative_to(Path(images).expanduser().resolve()):
        raise InvdiffError(f"{path} would lie among the training images. Give an --out outside them.")
    if method == "sample" and (unused := request.model_fields_set & {"steps", "iterations", "vgg"}):
        raise InvdiffError(f"{min(unused)} is an option of the a2 method. Add --method a2, or leave it out.")
    with run.writing(out, "augment", method, request) as scratch:
        if method == "sample":
            prompts = run.examples(data=data).data.prompts
            batches = sample_shortfalls(run.sampler, prompts, run.factors, request.num, request.seed)
        else:
            vgg = Vgg16(request.vgg)
            batches = translate(run, run.examples(data=data).data, vgg, request)
        count = write_captioned(scratch, captioned(run, batches))
    return Augmentation(path, method, count)
