"""A pretrained pipeline, with images or with prompts alone."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from invdiff.backbones.pretrained.model import Pretrained
from invdiff.backbones.pretrained.pipelines import load_pipeline, signature, usual_guidance_scale
from invdiff.data import Dataset
from invdiff.data.environments import Environments
from invdiff.data.examples import label_columns
from invdiff.data.pixels import check_images
from invdiff.engine.journal import Journal
from invdiff.errors import InvdiffError
from invdiff.method.balance import Outcome
from invdiff.pipeline import Job
from invdiff.prompted.aim import Aim, kept_prompts
from invdiff.prompted.task import PromptedTask
from invdiff.readers.text import tidy
from invdiff.runs.folder import BASE_SAMPLES, LORA_FILE
from invdiff.settings.images import ImageSettings
from invdiff.settings.method import GUIDE_SIZES
from invdiff.tasks.image.image_set import list_data
from invdiff.tasks.image.looking import (
    blank_notes,
    load_vocabulary,
    look_at,
    read_clues,
    vocabulary_for,
    without_blanks,
)
from invdiff.tasks.image.pretrained.base import as_base, freeze
from invdiff.tasks.image.pretrained.estimate import estimate
from invdiff.tasks.image.pretrained.examples import captions_of, check_truncation, encoded, generate_images, unencoded
from invdiff.tasks.image.pretrained.export import best_scale, lora_of
from invdiff.tasks.image.pretrained.run import PretrainedManifest, PretrainedRun

# A large model's batches are small, so it takes more of them.
LARGE_MODEL_STEPS = 2000
IMAGES_A_PROMPT = {"small": 300, "large": 100}
ONE_PROMPT = (
    "A shortcut shows only across two or more prompts. With one, name the environments: "
    '--environments "NAME=VALUE|VALUE", COLUMN or FILE.csv.'
)

log = logging.getLogger(__name__)


def with_defaults(settings: ImageSettings, base: Pretrained) -> ImageSettings:
    """The settings that the user left to the model."""
    defaults: dict[str, object] = {"guidance_scale": usual_guidance_scale(base.pipeline)}
    if base.large:
        defaults["steps"] = LARGE_MODEL_STEPS
    defaults = {name: value for name, value in defaults.items() if name not in settings.model_fields_set}
    if settings.rules.balances and not (settings.guide_size or settings.lora_rank or settings.full):
        defaults["guide_size"] = GUIDE_SIZES["15M"]
    if settings.prompts and not settings.num:
        defaults["num"] = IMAGES_A_PROMPT["large" if base.large else "small"]
    if not base.texts.conditional and (settings.prompts or settings.guidance_scale > 1):
        raise InvdiffError("This model takes no prompts and no guidance scale. Give it labelled images with --data.")
    return settings.model_copy(update=defaults)


class PretrainedTask(PromptedTask[PretrainedRun]):
    base: Pretrained
    settings: ImageSettings

    def __init__(self, settings: ImageSettings) -> None:
        self.base = as_base(load_pipeline(settings.backbone), settings)
        self.settings = settings = with_defaults(settings, self.base)
        self.original = signature(self.base.network)
        if not settings.base_steps:
            freeze(self.base, settings)
        if settings.data:
            self._read(Path(settings.data))
            return
        self.prompts = sorted(set(map(tidy, settings.prompts or ())))
        kept_prompts(settings.keep, self.prompts)
        check_truncation(self.base, self.prompts)
        if vocabulary := load_vocabulary(settings, self.base.side):
            vocabulary.encoder.check_prompts(self.prompts)

    def _read(self, folder: Path) -> None:
        base, settings = self.base, self.settings
        listing = list_data(folder, settings, base.texts.conditional)
        captions_of(base, listing, settings.caption_column)
        label_columns(listing, settings.label_columns)
        blank = check_images(listing.paths)
        self.listing = listing = without_blanks(listing, blank)
        self.captions = captions_of(base, listing, settings.caption_column)
        examples = unencoded(base, listing, self.captions, label_columns(listing, settings.label_columns))
        self.examples = replace(examples, left_out=int(blank.sum()))
        check_truncation(base, examples.prompts)
        self.aim = Aim.of(settings, self.examples)
        if len(examples.prompts) < 2 and not settings.named_environments:
            raise InvdiffError(ONE_PROMPT)
        self.vocabulary = vocabulary_for(settings, listing.paths, self.aim)

    def _generate(self, job: Job) -> list[str]:
        """With prompts alone, the base draws its own data. It gives sentences for the findings."""
        settings, folder = self.settings, job.scratch / BASE_SAMPLES
        assert settings.num
        log.info(f"Generating {settings.num} images for each of {len(self.prompts)} prompts.")
        blanks = generate_images(self.base, self.prompts, settings.num, settings.seed + 20, folder, job.journal)
        self._read(folder)
        return [f"The safety checker blanked {blanks} of the base's samples, which were left out."] if blanks else []

    def encode(self, job: Job) -> Dataset:
        base, settings = self.base, self.settings
        count = len(self.captions) if settings.data else len(self.prompts) * (settings.num or 0)
        log.warning(estimate(base, settings, count, job.guided))
        job.journal.depend_on(base.encoding_key, base.texts.model_key, dict(base.pipeline.scheduler.config))
        blanked, notes = [] if settings.data else self._generate(job), list[str]()
        if self.vocabulary:
            sight = look_at(self.listing.paths)
            self.clues, notes = read_clues(sight, self.vocabulary, settings, self.examples, self.captions)
        self.notes = [*notes, *blank_notes(self.examples), *blanked]
        self.examples = encoded(base, self.listing, self.examples)
        job.journal.depend_on(base.texts.texts)
        return self.examples.data

    def train_base(self, data: Dataset, journal: Journal) -> None:
        if self.settings.base_steps:
            self.base.requires_grad_(True)
            super().train_base(data, journal)
            freeze(self.base, self.settings)

    @property
    def stored_base(self) -> nn.Module | None:
        return self.base.network if self.settings.base_steps else None

    def make_run(self, record: dict[str, Any], environments: Environments, outcome: Outcome, job: Job) -> PretrainedRun:
        base = self.base
        manifest = PretrainedManifest(
            side=base.side, original=self.original, signature=signature(base.network), **record
        )
        if (lora := lora_of(outcome.sampler)) and outcome.judge:
            manifest.export_scale = best_scale(outcome.sampler, outcome.judge, self.settings.seed + 3)
            lora.export_blind(job.scratch / LORA_FILE, manifest.export_scale)
        return PretrainedRun(job.folder, manifest, base)
