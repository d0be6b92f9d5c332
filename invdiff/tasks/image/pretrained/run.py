"""A run of a pretrained pipeline, which stays where it is and is loaded when first needed."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import Field
from safetensors.torch import load_file
from torch import Tensor

from invdiff.backbones.pretrained.attachment import Attachment, attach
from invdiff.backbones.pretrained.families import network_of
from invdiff.backbones.pretrained.model import Pretrained
from invdiff.backbones.pretrained.pipelines import load_pipeline, matches
from invdiff.backbones.pretrained.sources import own_copy
from invdiff.data import Dataset
from invdiff.data.examples import NO_PROMPT, Examples, label_columns
from invdiff.data.pixels import check_images, is_blank
from invdiff.denoiser import Denoiser
from invdiff.encoders.words.phrases import spelt
from invdiff.encoders.words.scope import Ruling, Scope
from invdiff.engine.journal import Journal
from invdiff.errors import InvdiffError, reading
from invdiff.evaluation.figures import Evaluation, Metric
from invdiff.evaluation.measuring import draw
from invdiff.method.guidance import LEFT_ALONE, GuideConfig, Shares
from invdiff.method.made import Made
from invdiff.method.sampling import Sampler
from invdiff.readers.text import tidy
from invdiff.runs.folder import BASE_SAMPLES, EXCEPTIONS_FILE, check_unchanged
from invdiff.runs.run import read_record
from invdiff.runs.weights import load_base, load_guidance
from invdiff.settings.backbones import IN_MEMORY, is_pipeline
from invdiff.settings.images import ImageSettings
from invdiff.settings.requests import AttachRequest, Balancing, SampleRequest
from invdiff.tasks.image.image_set import list_data
from invdiff.tasks.image.picture_run import PictureManifest, PictureRun
from invdiff.tasks.image.pretrained.base import as_base, explaining_memory, freeze
from invdiff.tasks.image.pretrained.blind_lora import as_exported
from invdiff.tasks.image.pretrained.examples import captions_of, encoded, unencoded
from invdiff.tasks.image.pretrained.scoping import scope_of

log = logging.getLogger(__name__)


class PretrainedManifest(PictureManifest):
    task: Literal["pretrained"] = "pretrained"
    original: list[float]
    """The signature of the UNet as it was loaded."""
    signature: list[float]
    """That of the UNet that the guide was trained for, which differs after fine-tuning."""
    export_scale: float | None = None
    reads_words: bool = True
    stating: list[int] = Field(default_factory=list)
    """Prompts that the fit left out because they state a value themselves."""
    guide_files: list[str] = Field(default_factory=list)


class PretrainedRun(PictureRun[PretrainedManifest]):
    def __init__(
        self, path: Path, manifest: PretrainedManifest, base: Pretrained | None = None, source: Any = None
    ) -> None:
        super().__init__(path, manifest)
        self.source: Any = source if is_pipeline(source) else str(source or manifest.settings.backbone)
        if base is not None:
            self.base = base

    @classmethod
    def load(cls, folder: Path, source: Any = None) -> PretrainedRun:
        run = cls(folder, read_record(folder, PretrainedManifest), source=source)
        run.factors = run._read_factors()
        return run

    def _check_base(self, network: Any, expected: Sequence[float], advice: str) -> None:
        if not matches(network, expected):
            raise InvdiffError(f"This is not the model that the guide in {self.path} was trained for. {advice}")

    def _load_pipeline(self, **options: Any) -> Any:
        check_unchanged(self.path, self.stamp)
        if self.source == IN_MEMORY:
            raise InvdiffError(f"{self.path} was fitted on a pipeline in memory. Pass it as invdiff.load's backbone.")
        pipeline = own_copy(self.source) if is_pipeline(self.source) else load_pipeline(self.source, **options)
        self._check_base(network_of(pipeline), self.manifest.original, f"That was {self.manifest.settings.backbone}.")
        if self.manifest.settings.base_steps:
            load_base(self.path, network_of(pipeline))
        return pipeline

    @cached_property
    def base(self) -> Pretrained:
        base = as_base(self._load_pipeline(), self.manifest.settings)
        freeze(base, self.manifest.settings)
        return self._knowing_subjects(base)

    def _knowing_subjects(self, base: Pretrained) -> Pretrained:
        if self.scope:
            base.texts.subject_of = self.scope.subject
        return base

    @cached_property
    def sampler(self) -> Sampler:  # type: ignore[override]  # A cached property can be set.
        return self._saved_sampler(self.base, self.base.shape)

    def _conditions(self, base: Denoiser, texts: Sequence[str]) -> Tensor:
        return self.base.texts.number(texts)

    def _prepare(self, request: SampleRequest) -> tuple[Sampler, list[str]]:
        if request.prompts and not self.base.texts.conditional and request.prompts != self.prompts:
            raise InvdiffError("This model takes no prompts.")
        return super()._prepare(request)

    @contextmanager
    def writing(self, out: Path, *command: object, data: Path | None = None) -> Iterator[tuple[Path, Journal]]:
        with explaining_memory(), super().writing(out, *command, data=data) as opened:
            yield opened

    @property
    def inputs(self) -> list[Path]:
        named = [] if is_pipeline(self.source) else [Path(self.source)]
        return [*super().inputs, *filter(Path.is_absolute, named)]

    def decode(self, samples: Tensor) -> Tensor:
        return self.base.decode(samples)

    def shown(self, samples: Tensor) -> Tensor:
        images = self.base.screened(self.decode(samples))
        if blanks := int(is_blank(images).sum()):
            log.warning(f"The model's safety checker blanked {blanks} image(s).")
        return images

    def read_examples(self, settings: ImageSettings) -> Examples:
        listing = list_data(Path(settings.data or self.path / BASE_SAMPLES), settings, self.base.texts.conditional)
        blank = check_images(listing.paths)
        if self.manifest.left_out:
            listing = listing.without(blank.tolist())
        captions, columns = (
            captions_of(self.base, listing, settings.caption_column),
            label_columns(listing, settings.attributes),
        )
        return encoded(self.base, listing, unencoded(self.base, listing, captions, columns, self.prompts))

    def _made(self) -> Made | None:
        if EXCEPTIONS_FILE not in self.manifest.guide_files:
            return None
        with reading(self.path / EXCEPTIONS_FILE) as path:
            saved = load_file(path)
            return Made(saved["samples"], saved["prompts"], saved["labels"])

    def _unblanked(self, drawn: Dataset) -> Dataset:
        if not self.base.has_safety_checker:
            return drawn
        batches = drawn.samples.split(self.base.budget.sampling_batch)
        blank = torch.cat([is_blank(self.base.screened(self.decode(batch))) for batch in batches])
        if blank.all():
            raise InvdiffError("The model's safety checker blanked every image, so there is nothing to measure.")
        return drawn[~blank]

    @explaining_memory()
    def _score(self, sampler: Sampler, drawn: Sequence[Dataset], examples: Examples, *further: Any) -> Evaluation:
        seen = [self._unblanked(one) for one in drawn]
        evaluation = super()._score(sampler, seen, examples, *further)
        if self.base.has_safety_checker:
            before, after = (len(whole) - len(part) for whole, part in zip(drawn, seen, strict=True))
            evaluation.metrics["blanks"] = Metric(title="Safety-checker blanks, left out", before=before, after=after)
        if self.manifest.export_scale:
            with as_exported(sampler, self.manifest.export_scale) as plain:
                exported = self._unblanked(draw(plain, drawn[0].prompts, self.manifest.settings.seed))
            for key, metric in super()._score(sampler, [seen[0], exported], examples).metrics.items():
                if metric.after_by_prompt or key == "prompt_fidelity":
                    metric.title = f"Exported LoRA: {metric.title[0].lower()}{metric.title[1:]}"
                    evaluation.metrics[f"exported_{key}"] = metric
        return evaluation

    def attach(
        self, pipeline: Any, delta: float | None = None, balance: Balancing | Mapping[str, Balancing] = "auto"
    ) -> Attachment:
        """Put the guide on a diffusers pipeline, until `invdiff.detach` or the end of a `with` block.

        `balance` overrides what `explain` says: for all prompts, or for those of a mapping.
        """
        check_unchanged(self.path, self.stamp)
        settings, request = self.manifest.settings, AttachRequest.parse({"delta": delta, "balance": balance})
        advice = (
            "Its base was fine-tuned: use run.pipeline()." if settings.base_steps else f"That was {settings.backbone}."
        )
        self._check_base(network_of(pipeline), self.manifest.signature, advice)
        if self.manifest.guide is None:
            raise InvdiffError(f"{self.path} holds no guide. {self.findings[0]}")
        config: GuideConfig = self.manifest.guide.model_copy(
            update=request.model_dump(include={"delta"}, exclude_none=True)
        )
        # A view of the user's pipeline, from which the guide takes its shape. Nothing in it is moved or frozen.
        base = Pretrained(pipeline, balanced=settings.rules.balances, side=self.manifest.side)
        guidance = load_guidance(self.path, self._knowing_subjects(base), config)
        assert guidance
        given = request.balance
        by_prompt = {} if isinstance(given, str) else {spelt(text): one for text, one in given.items()}
        otherwise: Balancing = given if isinstance(given, str) else "auto"
        for one in (otherwise, *by_prompt.values()):
            self.shares_for(None, one)  # What cannot be done is refused now, and not inside a pipeline's call.
        if self.scope and otherwise == "auto":
            self.scope.prepare()

        def shares_for(text: str | None) -> Shares:
            return self.shares_for(text, by_prompt.get(spelt(text or ""), otherwise))

        return attach(guidance, shares_for, self.prompts)

    @cached_property
    def scope(self) -> Scope | None:
        """None where prompts are no words."""
        manifest, guide = self.manifest, self.manifest.guide
        if not (guide and guide.shares and manifest.reads_words) or self.prompts == [NO_PROMPT]:
            return None
        kept = [self.prompts[one] for one in guide.kept if one not in manifest.stating]
        return scope_of(manifest.settings, {one.source: one.names for one in manifest.factors}, self.prompts, kept)

    def explain(self, prompt: str) -> dict[str, Ruling]:
        """What the guide does with `prompt`, and why, for each attribute that it balances."""
        if self.manifest.guide is None:
            raise InvdiffError(f"{self.path} holds no guide. {self.findings[0]}")
        if not isinstance(prompt, str):
            raise InvdiffError(f"explain takes one prompt, as text, and not {prompt!r}.")
        if not self.manifest.guide.shares:
            ruling = Ruling("balance", "the paper's recipes act on every prompt")
        elif self.scope:
            rulings = zip(self.manifest.factors, self.scope.read(tidy(prompt)), strict=True)
            return {one.source: ruling for one, ruling in rulings}
        elif self.prompts == [NO_PROMPT]:
            ruling = Ruling("balance", "the model takes no prompts, and the guide acts on every picture")
        elif (number := self._find_prompt(prompt)) is None:
            ruling = Ruling("unrelated", "the guide was not fitted on it")
        elif number in self.manifest.guide.kept:
            ruling = Ruling("kept", "it is one of the kept prompts")
        else:
            ruling = Ruling("balance", "the guide was fitted on it")
        return {one.source: ruling for one in self.manifest.factors}

    def reworded(self, prompt: str) -> list[str]:
        """What a guide of words gives the model in the place of `prompt`. Any other guide gives the prompt itself."""
        guide, prompt = self.manifest.guide, tidy(prompt)
        if not (guide and guide.wordings and self.scope):
            return [prompt]
        asked = product(*(range(len(one)) if one else [LEFT_ALONE] for one in self.shares_for(prompt)))
        return [guide.reworded(prompt, environments, self.scope.subject(prompt)) for environments in asked]

    def shares_for(self, text: str | None, balance: Balancing = "auto") -> Shares:
        if balance != "auto" or text is None or not self.manifest.settings.rules.balances:
            return super().shares_for(text, balance)
        pairs = zip(super().shares_for(text, "always"), self.explain(text).values(), strict=True)
        return [shares if ruling.action == "balance" else None for shares, ruling in pairs]

    def pipeline(self, **options: Any) -> Any:
        """A new diffusers pipeline with the guide on it. `options` go to `from_pretrained`."""
        pipeline = self._load_pipeline(**options)
        if self.has_guide:
            self.attach(pipeline)
        return pipeline
