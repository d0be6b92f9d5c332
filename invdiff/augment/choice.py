"""Which method suits a run, and whether it can take the one that was asked for."""

import shlex
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from torch import Tensor

from invdiff.augment.balanced import sample_shortfalls
from invdiff.augment.restyling import best_restyler
from invdiff.augment.survey import Survey
from invdiff.augment.translation import translate
from invdiff.backbones.pretrained.model import Pretrained
from invdiff.encoders.vgg import Vgg16
from invdiff.errors import InvdiffError
from invdiff.findings.sentences import forcing_option, opening, subject
from invdiff.prompted.run import PromptedRun
from invdiff.runs.image_folder import Method
from invdiff.settings.requests import AugmentRequest

Batches = Iterable[tuple[Tensor, Tensor]]
A2_OPTIONS = {"steps", "iterations", "vgg"}
# Restyling has measured best wherever most of its images convince the judge of style.
CONVINCING = 0.5
WORTH_WRITING = 0.1


class CannotRestyle(InvdiffError):
    pass


def has_pixels(run: PromptedRun[Any]) -> bool:
    return not isinstance(run.sampler.base, Pretrained) or run.sampler.base.vae is None


def check_method(run: PromptedRun[Any], request: AugmentRequest) -> None:
    ties = [one for one in run.manifest.account.findings if one.status == "tied"] if run.manifest.account else []
    if request.method == "auto" and ties and ties[0].origin == "words" and not run.factors:
        raise InvdiffError(
            f"{opening(subject(ties[0]))} follows the prompts, but nothing shows that each can take every value, so "
            f"new images could be impossible ones. To force it, fit with {shlex.join(forcing_option(ties[0]))}"
        )
    if request.method == "sample" and not run.has_guide:
        raise InvdiffError(f"{run.path} holds no guide, so its samples would repeat the bias. Use --method a2.")
    if request.method == "restyle" and not has_pixels(run):
        raise CannotRestyle("The restyle method changes pixels, and this run holds latents. Use --method a2.")
    if request.method not in ("auto", "a2") and (unused := request.model_fields_set & A2_OPTIONS):
        raise InvdiffError(f"{min(unused)} is an option of the a2 method. Use --method a2, or leave it out.")


def choose(survey: Survey, request: AugmentRequest) -> tuple[Method, Batches]:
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
        sampler = replace(run.sampler, journal=survey.journal)
        return "sample", sample_shortfalls(sampler, survey.data.prompts, run.factors, request.num, request.seed)
    return "a2", translate(survey, Vgg16(request.vgg), request)
