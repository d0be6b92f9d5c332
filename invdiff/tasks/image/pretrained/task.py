"""A pretrained pipeline, with images or with prompts alone."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from invdiff.backbones.pretrained.model import Pretrained
from invdiff.backbones.pretrained.pipelines import load_pipeline, signature, usual_guidance_scale
from invdiff.backbones.pretrained.sources import own_copy
from invdiff.data import Dataset
from invdiff.data.environments import Environments
from invdiff.data.examples import SAMPLES_PER_PROMPT, label_columns
from invdiff.data.pixels import check_images
from invdiff.encoders.words.meanings import load_meanings
from invdiff.engine.journal import Journal
from invdiff.environments.grouper import ENCODER_VIEW, conclude
from invdiff.errors import InvdiffError, some_of
from invdiff.method.balance import Balance, Outcome
from invdiff.method.worded import WordedBalance, Words
from invdiff.pipeline import Job
from invdiff.prompted.aim import Aim, kept_prompts
from invdiff.prompted.task import PromptedTask
from invdiff.readers.text import tidy
from invdiff.runs.folder import BASE_SAMPLES, EXCEPTIONS_FILE, LORA_FILE
from invdiff.runs.weights import save_weights
from invdiff.settings.backbones import is_pipeline
from invdiff.settings.images import ImageSettings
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
from invdiff.tasks.image.pretrained.blind_lora import best_scale, lora_of
from invdiff.tasks.image.pretrained.by_words import WordsObserver, named_factors, wordings_for
from invdiff.tasks.image.pretrained.drawing import Drawing, first_count, full_count
from invdiff.tasks.image.pretrained.estimate import estimate
from invdiff.tasks.image.pretrained.examples import captions_of, check_truncation, encoded, unencoded
from invdiff.tasks.image.pretrained.portable import write_portable
from invdiff.tasks.image.pretrained.run import PretrainedManifest, PretrainedRun
from invdiff.tasks.image.pretrained.scoping import scope_of, text_model_of

# A large model's batches are small, so a network takes more of them. A learnt condition has far less to learn.
LARGE_MODEL_STEPS = 2000
ONE_PROMPT = (
    "A shortcut shows only across two or more prompts. With one, name the environments: "
    '--environments "NAME=VALUE|VALUE", COLUMN or FILE.csv.'
)
NO_WORDS = (
    "--guide words needs a model that reads text, and environments that words name. It also needs an encoder to see "
    "the pictures, which --encoder none and --embedding none turn off."
)

log = logging.getLogger(__name__)


def with_defaults(settings: ImageSettings, base: Pretrained) -> ImageSettings:
    """The settings that the user left to the model."""
    defaults: dict[str, object] = {"guidance_scale": usual_guidance_scale(base.pipeline)}
    if base.large and not settings.learns_condition:
        defaults["steps"] = LARGE_MODEL_STEPS
    defaults = {name: value for name, value in defaults.items() if name not in settings.model_fields_set}
    if not base.texts.conditional and (settings.prompts or settings.guidance_scale > 1):
        raise InvdiffError("This model takes no prompts and no guidance scale. Give it labelled images with --data.")
    if settings.guidance_scale > 1 and not base.family.has_empty:
        raise InvdiffError("This model has no empty prompt, so its guidance scale must be at most 1.")
    return settings.model_copy(update=defaults)


class PretrainedTask(PromptedTask[PretrainedRun]):
    base: Pretrained
    settings: ImageSettings
    drawing: Drawing | None = None
    found: Environments | None = None
    stating: Sequence[int] = ()
    worded: WordedBalance | None = None
    """It is kept for the pictures that it has drawn."""

    def __init__(self, settings: ImageSettings, backbone: Any) -> None:
        self.source = backbone
        pipeline = own_copy(backbone) if is_pipeline(backbone) else load_pipeline(backbone, must_fit=True)
        self.base = as_base(pipeline, settings)
        self.settings = settings = with_defaults(settings, self.base)
        self.original = signature(self.base.network)
        if not settings.base_steps:
            freeze(self.base, settings)
        self.prompts = sorted(set(map(tidy, settings.prompts or ())))
        if settings.data:
            self._read(Path(settings.data))
            self.vocabulary = vocabulary_for(settings, self.listing.paths, self.aim)
        else:
            kept_prompts(settings.keep, self.prompts)
            check_truncation(self.base, self.prompts)
            if settings.num and settings.num * len(self.prompts) < 2 * SAMPLES_PER_PROMPT:
                raise InvdiffError(f"--num must make {2 * SAMPLES_PER_PROMPT} or more images over all prompts.")
            self.vocabulary = load_vocabulary(settings, self.base.side)
            if self.vocabulary:
                self.vocabulary.encoder.check_prompts(self.prompts)
        if len(self.prompts or self.examples.prompts) < 2 and not (settings.named_environments or self.vocabulary):
            raise InvdiffError(ONE_PROMPT)
        if settings.guide == "words" and not self.has_words:
            raise InvdiffError(NO_WORDS)
        if self.base.texts.takes_words and settings.rules.balances and (model := text_model_of(settings)):
            load_meanings(model)  # One that cannot be had is refused before the long work.

    @property
    def has_words(self) -> bool:
        """Whether exceptions can be asked for, and then recognised."""
        settings = self.settings
        by_words = settings.rules.balances and not (settings.labelled_environments or settings.environment_count)
        return bool(by_words and self.vocabulary and self.base.texts.takes_words)

    def _read(self, folder: Path) -> None:
        base, settings = self.base, self.settings
        listing = list_data(folder, settings, base.texts.conditional)
        captions_of(base, listing, settings.caption_column)
        label_columns(listing, settings.label_columns)
        blank = check_images(listing.paths)
        self.listing = listing = without_blanks(listing, blank)
        self.captions = captions_of(base, listing, settings.caption_column)
        examples = unencoded(base, listing, self.captions, label_columns(listing, settings.label_columns), self.prompts)
        self.examples = replace(examples, left_out=int(blank.sum()))
        check_truncation(base, examples.prompts)
        self.aim = Aim.of(settings, self.examples)

    def _look(self) -> None:
        notes = list[str]()
        if self.vocabulary:
            sight = look_at(self.listing.paths)
            self.clues, notes = read_clues(sight, self.vocabulary, self.settings, self.examples, self.captions)
        self.notes = [*notes, *blank_notes(self.examples)]
        self.examples, self.found = encoded(self.base, self.listing, self.examples), None

    def _draw(self, drawing: Drawing, count: int) -> None:
        drawing.grow_to(count)
        self._read(drawing.folder)
        self._look()
        if drawing.blanked:
            blanks = f"The safety checker blanked {drawing.blanked} of the base's samples, which were left out."
            self.notes = [*self.notes, blanks]

    def _generate(self, job: Job) -> None:
        settings, most = self.settings, self.settings.num or full_count(self.base)

        def drawing_at(scale: float) -> Drawing:
            return Drawing(self.base, self.prompts, scale, settings.seed + 20, job.scratch / BASE_SAMPLES, job.journal)

        if self.has_words:
            self._draw(drawing := drawing_at(settings.guidance_scale), settings.num or first_count(len(self.prompts)))
            while (found := self._findings()).verdict == "inconclusive" and drawing.count < most:
                self._draw(drawing, min(most, 2 * drawing.count))
            if not job.guided or found.objection or named_factors(found) or settings.guide == "words":
                self.drawing = drawing
        if self.drawing is None:
            # Exceptions that cannot be asked for must turn up, and classifier-free guidance suppresses them.
            self._draw(drawing := drawing_at(1.0), most)
        self.settings = settings.model_copy(update={"num": drawing.count})

    def encode(self, job: Job) -> Dataset:
        base, settings, self.job = self.base, self.settings, job
        each = settings.num or (first_count(len(self.prompts) or 1) if self.has_words else full_count(base))
        count = len(self.captions) if settings.data else len(self.prompts) * each
        log.warning(estimate(base, settings, count, job.guided, self.has_words and settings.tries_words))
        job.journal.depend_on(base.encoding_key, base.texts.model_key, dict(base.pipeline.scheduler.config))
        if settings.data:
            self._look()
        else:
            self._generate(job)
        job.journal.depend_on(base.texts.texts)
        return self.examples.data

    def _findings(self) -> Environments:
        self.found = self.found or super().group(self.examples.data)
        return self.found

    def group(self, data: Dataset) -> Environments:
        """An attribute that the base cannot be asked for, such as a uniform's colour, must not hold the others back."""
        first = found = self._findings()
        while self.job.guided and not self.settings.named_environments and (goal := self._worded(data, found)):
            unheeded = [one.source for number, one in enumerate(found.factors) if not goal.is_heeded(number)]
            if not unheeded:
                return found
            for one in found.candidates:
                one.finding.unheeded |= one.finding.subject in unheeded
            others = [one for one in first.candidates if one.finding.free and not one.finding.unheeded]
            found = replace(conclude(others, data.prompts, unsettled=False), candidates=first.candidates)
        return first

    def _stating(self, environments: Environments) -> list[int]:
        """The prompts that ask for a value themselves, and so have nothing to balance."""
        prompts, factors = self.examples.prompts, {one.source: one.names for one in environments.factors}
        if environments.objection or not (self.base.texts.takes_words and self.settings.rules.balances):
            return []
        scope = scope_of(self.settings, factors, prompts)
        self.base.texts.subject_of = scope.subject
        return [row for row, text in enumerate(prompts) if any(one.action == "stated" for one in scope.read(text))]

    def _worded(self, data: Dataset, environments: Environments) -> WordedBalance | None:
        if self.worded and self.worded.factors is environments.factors:
            return self.worded
        settings, prompts = self.settings, self.examples.prompts
        findings = [one.finding for one in named_factors(environments)] if self.has_words else []
        if environments.objection or not (findings and self.vocabulary):
            return None
        words = Words(
            [wordings_for(one, self.vocabulary.catalogue) for one in findings],
            WordsObserver(self.base, self.vocabulary, findings, prompts, self.clues.views[ENCODER_VIEW], data.prompts),
            prompts,
            self.drawing.rounds[0] if self.drawing and prompts == self.prompts else None,
            settings.guide or ("auto" if settings.tries_words else "trained"),
        )
        kept = [*self.aim.kept, *self._stating(environments)]
        goal = WordedBalance(words, self.base, data, environments, settings, self.aim.wanted, kept, self.job.journal)
        self.worded = None if goal.objection else goal
        return self.worded

    def goal(self, data: Dataset, environments: Environments, journal: Journal) -> Balance:
        self.stating = self._stating(environments)
        if named := some_of([repr(self.examples.prompts[row]) for row in self.stating]):
            self.notes = [*self.notes, f"These prompts state a value, which the guide obeys: {named}."]
        if worded := self._worded(data, environments):
            return worded
        kept = [*self.aim.kept, *self.stating]
        goal = Balance(self.base, data, environments, self.settings, self.aim.wanted, kept, journal)
        if self.settings.guide == "words":
            goal.objection = goal.objection or "words do not name what was found"
        return goal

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
            side=base.side,
            original=self.original,
            signature=signature(base.network),
            reads_words=base.texts.takes_words,
            stating=list(self.stating),
            **record,
        )
        run = PretrainedRun(job.folder, manifest, base, self.source)
        if (lora := lora_of(outcome.sampler)) and outcome.observer:
            manifest.export_scale = best_scale(outcome.sampler, outcome.observer, self.settings.seed + 3)
            lora.export_blind(job.scratch / LORA_FILE, manifest.export_scale)
        if guidance := outcome.sampler.guidance:
            names = [one.names for one in manifest.factors]
            manifest.guide_files = write_portable(job.scratch, guidance, run.prompts, names, run.shares_for)
        if made := outcome.made:
            save_weights(
                job.scratch / EXCEPTIONS_FILE, {name: vars(made)[name] for name in ("samples", "prompts", "labels")}
            )
            manifest.guide_files.append(EXCEPTIONS_FILE)
        return run
