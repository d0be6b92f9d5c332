"""From a pretrained pipeline, with images or with prompts alone, to a run folder."""

import logging
from dataclasses import replace
from pathlib import Path

from invdiff.backbones.pretrained.model import Pretrained
from invdiff.backbones.pretrained.pipelines import load_pipeline, signature, usual_guidance_scale
from invdiff.environments import Clues
from invdiff.errors import InvdiffError
from invdiff.journal import note
from invdiff.method import pretrain
from invdiff.run_folder import BASE_SAMPLES, LORA_FILE
from invdiff.tasks.image.image_set import label_columns, list_data
from invdiff.tasks.image.looking import (
    blank_notes,
    load_vocabulary,
    look_at,
    read_clues,
    vocabulary_for,
    without_blanks,
)
from invdiff.tasks.image.pixels import check_images
from invdiff.tasks.image.settings import GUIDE_SIZES, ImageSettings
from invdiff.tasks.pretrained.base import as_base, explaining_memory, freeze
from invdiff.tasks.pretrained.estimate import estimate
from invdiff.tasks.pretrained.examples import captions_of, check_truncation, encoded, generate_images, unencoded
from invdiff.tasks.pretrained.export import best_scale, lora_of
from invdiff.tasks.pretrained.run import PretrainedManifest, PretrainedRun
from invdiff.tasks.prompted.aim import Aim, kept_prompts
from invdiff.tasks.prompted.examples import Examples, tidy
from invdiff.tasks.prompted.fitting import fit_prompted
from invdiff.workspace import staged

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
    if settings.recipe == "auto" and not (settings.guide_size or settings.lora_rank or settings.full):
        defaults["guide_size"] = GUIDE_SIZES["15M"]
    if settings.prompts and not settings.num:
        defaults["num"] = IMAGES_A_PROMPT["large" if base.large else "small"]
    if not base.texts.conditional and (settings.prompts or settings.guidance_scale > 1):
        raise InvdiffError("This model takes no prompts and no guidance scale. Give it labelled images with --data.")
    return settings.model_copy(update=defaults)


def from_data(
    base: Pretrained, folder: Path, settings: ImageSettings, train_guide: bool
) -> tuple[Examples, Aim, Clues, list[str]]:
    """The last is sentences for the findings."""
    listing = list_data(folder, settings, base.texts.conditional)
    captions_of(base, listing, settings.caption_column)
    label_columns(listing, settings.label_columns)
    blank = check_images(listing.paths)
    listing = without_blanks(listing, blank)
    captions = captions_of(base, listing, settings.caption_column)
    examples = unencoded(base, listing, captions, label_columns(listing, settings.label_columns))
    examples = replace(examples, left_out=int(blank.sum()))
    check_truncation(base, examples.prompts)
    aim = Aim.of(settings, examples)
    if len(examples.prompts) < 2 and not settings.named_environments:
        raise InvdiffError(ONE_PROMPT)
    vocabulary = vocabulary_for(settings, listing.paths, aim)
    if settings.data:
        log.warning(estimate(base, settings, len(captions), train_guide))
    clues, notes = Clues(), list[str]()
    if vocabulary:
        clues, notes = read_clues(look_at(listing.paths), vocabulary, settings, examples, captions)
    return encoded(base, listing, examples), aim, clues, [*notes, *blank_notes(examples)]


def generate_data(base: Pretrained, folder: Path, settings: ImageSettings, train_guide: bool) -> int:
    assert settings.prompts and settings.num
    prompts = sorted(set(map(tidy, settings.prompts)))
    kept_prompts(settings.keep, prompts)
    check_truncation(base, prompts)
    if vocabulary := load_vocabulary(settings, base.side):
        vocabulary.encoder.check_prompts(prompts)
    log.warning(estimate(base, settings, len(prompts) * settings.num, train_guide))
    log.info(f"Generating {settings.num} images for each of {len(prompts)} prompts.")
    return generate_images(base, prompts, settings.num, settings.seed + 20, folder)


@explaining_memory()
def fit_pretrained(settings: ImageSettings, folder: Path, overwrite: bool, train_guide: bool) -> PretrainedRun:
    base = as_base(load_pipeline(settings.backbone), settings)
    settings = with_defaults(settings, base)
    original = signature(base.unet)
    note(base.unet, base.encoding_key, base.texts.model_key, dict(base.pipeline.scheduler.config), settings.prompts)
    if not settings.base_steps:
        freeze(base, settings)

    with staged(folder, replace=overwrite, new_run=True) as scratch:
        images = Path(settings.data or scratch / BASE_SAMPLES)
        blanks = 0 if settings.data else generate_data(base, images, settings, train_guide)
        examples, aim, clues, notes = from_data(base, images, settings, train_guide)
        note(examples.data.samples, examples.data.percepts, examples.data.conditions, base.texts.texts)
        if settings.base_steps:
            log.info("Fine-tuning the base.")
            pretrain(base.requires_grad_(True), examples.data, settings.base_steps, settings.seed)
            freeze(base, settings)

        fitted = fit_prompted(base, examples, aim, settings, train_guide, clues, notes)
        manifest = PretrainedManifest(
            side=base.side, original=original, signature=signature(base.unet), **fitted.record
        )
        if blanks:
            manifest.findings.append(f"The safety checker blanked {blanks} of the base's samples, which were left out.")
        sampler, judge = fitted.outcome.sampler, fitted.outcome.judge
        if (lora := lora_of(sampler)) and judge:
            manifest.export_scale = best_scale(sampler, judge, settings.seed + 3)
            lora.export(scratch / LORA_FILE, manifest.export_scale)
        run = PretrainedRun(folder, manifest, base)
        fitted.write(run, scratch, examples, base.unet if settings.base_steps else None)
    run.measure(examples)
    return run
