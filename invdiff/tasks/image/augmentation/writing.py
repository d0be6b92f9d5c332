"""`invdiff augment`: choose a method, and write what it makes as an image folder."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from PIL import Image
from torch import Tensor

from invdiff.backbones.pretrained.model import Pretrained
from invdiff.backbones.vgg import Vgg16
from invdiff.errors import InvdiffError
from invdiff.run_folder import StrPath
from invdiff.tasks.image.augmentation.balanced import sample_shortfalls
from invdiff.tasks.image.augmentation.request import Request
from invdiff.tasks.image.augmentation.restyling import best_restyler
from invdiff.tasks.image.augmentation.survey import Survey
from invdiff.tasks.image.augmentation.translation import translate
from invdiff.tasks.image.picture_run import PictureRun
from invdiff.tasks.image.pixels import is_blank, to_pictures, write_captioned
from invdiff.tasks.prompted.run import check_sample_count
from invdiff.tasks.prompted.sentences import opening, option, subject

Method = Literal["sample", "a2", "restyle"]
Batches = Iterable[tuple[Tensor, Tensor]]
A2_OPTIONS = {"steps", "iterations", "vgg"}
# Restyling has measured best wherever most of its images convince the judge of style.
CONVINCING = 0.5
WORTH_WRITING = 0.1


class CannotRestyle(InvdiffError):
    pass


@dataclass(frozen=True)
class Augmentation:
    path: Path
    method: Method
    count: int
    """The images written. A safety checker can make them fewer than were asked for."""


def has_pixels(run: PictureRun[Any]) -> bool:
    return not isinstance(run.sampler.base, Pretrained) or run.sampler.base.vae is None


def check_method(run: PictureRun[Any], request: Request) -> None:
    ties = [one for one in run.manifest.account.findings if one.status == "tied"] if run.manifest.account else []
    if request.method == "auto" and ties and ties[0].origin == "words" and not run.factors:
        raise InvdiffError(
            f"{opening(subject(ties[0]))} follows the prompts, but nothing shows that each can take every value, so "
            f"new images could be impossible ones. To force it, fit with {shlex.join(option(ties[0]))}"
        )
    if request.method == "sample" and not run.has_guide:
        raise InvdiffError(f"{run.path} holds no guide, so its samples would repeat the bias. Use --method a2.")
    if request.method == "restyle" and not has_pixels(run):
        raise CannotRestyle("The restyle method changes pixels, and this run holds latents. Use --method a2.")
    if request.method not in ("auto", "a2") and (unused := request.model_fields_set & A2_OPTIONS):
        raise InvdiffError(f"{min(unused)} is an option of the a2 method. Use --method a2, or leave it out.")


def choose(survey: Survey, request: Request) -> tuple[Method, Batches]:
    run, method = survey.run, "a2" if request.model_fields_set & A2_OPTIONS else request.method
    if method == "auto" and not (survey.named or (run.factors and run.shortcut_found)):
        raise InvdiffError(
            "The run found no shortcut to undo, and new colours or textures could make the labels false. If you know "
            "that they are a shortcut, pass --method restyle or --method a2."
        )
    if method == "restyle" or (method == "auto" and has_pixels(run) and survey.shortcut_is_style()):
        if restyler := best_restyler(survey, CONVINCING if method == "auto" else WORTH_WRITING):
            return "restyle", restyler.batches(request.num)
        if method == "restyle":
            raise CannotRestyle(
                "Neither colours nor grain move these images between environments with their labels intact. "
                "Use --method auto."
            )
    # A² moves only colour and texture.
    if method == "sample" or (
        method == "auto" and run.has_guide and run.manifest.guide.shares and not survey.found_by_style
    ):
        return "sample", sample_shortfalls(run.sampler, survey.data.prompts, run.factors, request.num, request.seed)
    return "a2", translate(survey, Vgg16(request.vgg), request)


def captioned(run: PictureRun[Any], batches: Batches) -> Iterator[tuple[Image.Image, str]]:
    screened = getattr(run.sampler.base, "has_safety_checker", False)
    for samples, prompts in batches:
        images = run.shown(samples)
        kept = ~(is_blank(images) & screened)
        yield from zip(to_pictures(images[kept]), (run.prompts[one] for one in prompts[kept]), strict=True)


def augment(run: PictureRun[Any], num: int, out: StrPath, data: StrPath | None = None, **options: Any) -> Augmentation:
    """`data` is where the run's images are, if they have moved."""
    request = Request.parse({"num": num, **options})
    check_sample_count(request.num, 1)
    check_method(run, request)
    with run.writing(out, "augment", request, sorted(request.model_fields_set & A2_OPTIONS), data=data) as scratch:
        method, batches = choose(Survey(run, run.examples(data=data).data, request.seed), request)
        count = write_captioned(scratch, captioned(run, batches))
    return Augmentation(Path(out).expanduser(), method, count)
