"""The `restyle` method: give real images the colours or the grain of another environment, with no generator."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.augment.safeguards import loses_labels
from invdiff.augment.styles import learn_styles, styles_of
from invdiff.augment.survey import Survey
from invdiff.data.pixels import PIXELS_AT_ONCE, as_saved
from invdiff.data.shares import even_weights
from invdiff.denoiser import Translator
from invdiff.encoders.summaries import FAINTEST, IMAGES_FOR_COLOUR_STATISTICS, fit_recolouring
from invdiff.engine.hardware import seeded
from invdiff.engine.progress import track

TRIED = 500
# Grain with more than this share of the coarse picture's variance draws the shapes, and would bring its class along.
LOUDEST_GRAIN = 0.2
# A bolder change must convince the judge this much more often.
LEAST_GAIN = 0.1


def coarse(images: Tensor) -> Tensor:
    """The images without their finest octave, which is their grain."""
    side = images.shape[-1]
    return F.interpolate(F.interpolate(images, side // 2, mode="bilinear", antialias=True), side, mode="bicubic")


def toned(images: Tensor, donors: Tensor) -> Tensor:
    """The images with their donors' brightness, contrast and saturation. Hues stay, since they can show the class."""

    def parts(batch: Tensor) -> tuple[Tensor, Tensor]:
        grey = batch.mean(1, keepdim=True)
        return grey - batch.mean((1, 2, 3), keepdim=True), batch - grey

    def strength(part: Tensor) -> Tensor:
        return part.square().mean((1, 2, 3), keepdim=True).sqrt() + 2 * FAINTEST

    pairs = zip(parts(images), parts(donors), strict=True)
    return donors.mean((1, 2, 3), keepdim=True) + sum(own * strength(given) / strength(own) for own, given in pairs)


def grain_is_faint(images: Tensor) -> bool:
    shapes = coarse(images)
    grain, picture = ((part.var((2, 3)).mean(1) + FAINTEST**2) for part in (images - shapes, shapes))
    return float((grain / picture).median()) < LOUDEST_GRAIN


def draw_members(environments: Tensor, wanted: Tensor) -> Tensor:
    """A random row from each of the `wanted` environments."""
    sizes = environments.bincount()
    places = (sizes.cumsum(0) - sizes)[wanted] + torch.randint(2**62, wanted.shape) % sizes[wanted]
    return environments.argsort(stable=True)[places]


@dataclass(frozen=True)
class Restyler:
    """A donor is a real image in the wanted environment."""

    survey: Survey
    recolour: Translator | None
    takes_grain: bool

    def __call__(self, rows: Tensor, donors: Tensor) -> Tensor:
        samples, environments = self.survey.data.samples, self.survey.conflicts.environments
        images = samples[rows]
        if self.recolour:
            images = self.recolour(images, environments[rows], environments[donors])
        if self.takes_grain:
            shapes, given = coarse(images), coarse(samples[donors])
            images = (shapes if self.recolour else toned(shapes, given)) + samples[donors] - given
        return as_saved(images)

    def batches(self, num: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Batches of images, with their prompt numbers."""
        data = self.survey.data
        with seeded(self.survey.seed):
            rows, wanted = self.survey.plan(num, slice(None), uses=1)
            donors = draw_members(self.survey.conflicts.environments, wanted)
        size = max(1, PIXELS_AT_ONCE // data.samples.shape[-1] ** 2)
        for start in track(range(0, num, size), "Restyling"):
            part = slice(start, start + size)
            yield self(rows[part], donors[part]), data.prompts[rows[part]]


def candidates(survey: Survey) -> list[Restyler]:
    """From the mildest change to the boldest."""
    samples, environments = survey.data.samples, survey.conflicts.environments
    # An environment's classes count alike, or its usual class would lend its own colours to the others.
    weights = even_weights(environments, survey.data.prompts[:, None])
    rows = torch.multinomial(weights, IMAGES_FOR_COLOUR_STATISTICS * survey.conflicts.environment_count, True)
    recolour = fit_recolouring(samples[rows], environments[rows])
    changes: list[tuple[Translator | None, bool]] = [(recolour, False)]
    if grain_is_faint(samples[torch.randperm(len(samples))[:TRIED]]):
        changes += [(None, True), (recolour, True)]
    return [Restyler(survey, *change) for change in changes]


def best_restyler(survey: Survey, least: float) -> Restyler | None:
    """None unless a judge of style sees the wanted environment in the share `least` of its images, and labels hold."""
    environments, count = survey.conflicts.environments, survey.conflicts.environment_count
    with seeded(survey.seed):
        judge = learn_styles(survey.styles, environments, F.cross_entropy, "Training a judge of style")
        rows = torch.multinomial(survey.conflicts.aligned.float(), TRIED, replacement=True)
        wanted = (environments[rows] + torch.randint(1, count, rows.shape)) % count
        donors, tried = draw_members(environments, wanted), candidates(survey)
    shares = [float((judge(styles_of(one(rows, donors))).argmax(1) == wanted).float().mean()) for one in tried]
    best, share = next(pair for pair in zip(tried, shares, strict=True) if pair[1] >= max(shares) - LEAST_GAIN)
    return None if share < least or loses_labels(survey, best(rows, donors), survey.data.prompts[rows]) else best
