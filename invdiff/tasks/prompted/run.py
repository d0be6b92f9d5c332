"""What the runs of all tasks with prompts share: their record, sampling, measuring and files."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import torch
from pydantic import Field
from safetensors.torch import load_file
from torch import Tensor

from invdiff.data import Dataset
from invdiff.denoiser import Denoiser
from invdiff.environments import Factor, Verdict
from invdiff.errors import InvdiffError, some_of
from invdiff.evaluation import Evaluation, Metric, before_and_after, evaluate
from invdiff.guidance import GuideConfig
from invdiff.journal import note
from invdiff.overlaps import check_apart, inputs_of
from invdiff.report import Section, write_report
from invdiff.run_folder import MANIFEST, StrPath, check_unchanged, read_manifest, reading, stamp, write_manifest
from invdiff.sampling import Sampler
from invdiff.settings import Validated
from invdiff.tasks.export import export_run
from invdiff.tasks.prompted import reporting
from invdiff.tasks.prompted.account import Account, Reported
from invdiff.tasks.prompted.commands import fix_command, needs_fixing
from invdiff.tasks.prompted.examples import Examples, tidy
from invdiff.tasks.prompted.finding_sections import finding_sections
from invdiff.tasks.prompted.settings import PromptedSettings
from invdiff.tracking import record
from invdiff.weights import load_guidance, save_networks, save_weights
from invdiff.workspace import claim_empty, staged, working

MOST_SAMPLES = 200_000

log = logging.getLogger(__name__)


class FactorRecord(Validated):
    source: str
    names: list[str]
    cells: list[list[str]]


class Manifest(Validated):
    task: str
    settings: PromptedSettings
    prompts: list[str]
    data_fingerprint: str
    findings: list[str]
    shortcut_found: bool | None
    factors: list[FactorRecord]
    guide: GuideConfig | None
    headline: list[str] = Field(default_factory=list)
    """The first of `findings`."""
    account: Account | None = None
    left_out: int = 0
    contents_fingerprint: str | None = None
    exported: bool = False


class SampleRequest(Validated):
    num: int = Field(ge=1)
    seed: int = Field(0, ge=0, lt=2**32)
    delta: float | None = Field(None, ge=0)
    guidance_scale: float | None = Field(None, ge=0, le=30)


def check_sample_count(num: int, prompt_count: int) -> None:
    if SampleRequest.parse({"num": num}).num * prompt_count > MOST_SAMPLES:
        raise InvdiffError(f"That makes {num * prompt_count:,} samples, and the limit is {MOST_SAMPLES:,} at a time.")


Record = TypeVar("Record", bound=Manifest)
Saved = TypeVar("Saved", bound=Validated)
# Further metrics, from the samples drawn before and after and from the run's examples.
Judge = Callable[[Sequence[Dataset], Examples], dict[str, Metric]]


def read_record(folder: Path, kind: type[Saved]) -> Saved:
    with reading(folder / MANIFEST):
        return kind.model_validate(read_manifest(folder))


class PromptedRun(ABC, Generic[Record]):
    PICTURES: ClassVar[dict[str, str]] = {}
    sampler: Sampler

    def __init__(self, path: Path, manifest: Record) -> None:
        self.path = path
        self.manifest = manifest
        self.factors: Sequence[Factor] = ()
        self.stamp = stamp(path)

    @abstractmethod
    def read_examples(self, settings: Any) -> Examples:
        """What the run was fitted on, with the labels that `settings` name as attributes."""

    @abstractmethod
    def draw_pictures(self, folder: Path, examples: Examples) -> None:
        """Write the files of `PICTURES`."""

    def _conditions(self, base: Denoiser, texts: Sequence[str]) -> Tensor:
        for text in texts:
            if text not in self.prompts:
                name, known = self.manifest.settings.backbone, some_of(list(map(repr, self.prompts)), 12)
                raise InvdiffError(f"{name} knows only the prompts it was trained on, and not {text!r}: {known}.")
        return torch.tensor([self.prompts.index(text) for text in texts])

    def _saved_sampler(self, base: Denoiser, shape: torch.Size) -> Sampler:
        check_unchanged(self.path, self.stamp)
        guidance, bank = load_guidance(self.path, base, self.manifest.guide), self._conditions(base, self.prompts)
        return Sampler(base, shape, bank, self.manifest.settings.guidance_scale, guidance)

    def open(self, base: Denoiser, shape: torch.Size) -> None:
        """Put the saved guide on `base`, whose samples have this shape."""
        self.sampler, self.factors = self._saved_sampler(base, shape), self._read_factors()

    def _read_factors(self) -> Sequence[Factor]:
        if self.manifest.exported:
            return ()
        with reading(self.path / "environments.safetensors") as path:
            memberships, records = load_file(path), self.manifest.factors
            return [Factor(one.source, one.names, memberships[str(index)]) for index, one in enumerate(records)]

    @property
    def evaluation(self) -> Evaluation:
        check_unchanged(self.path, self.stamp)
        with reading(self.path / "metrics.json", "Evaluate the run to write it again.") as path:
            return Evaluation.model_validate_json(path.read_bytes())

    @property
    def prompts(self) -> list[str]:
        return self.manifest.prompts

    @property
    def findings(self) -> list[str]:
        return self.manifest.findings

    @property
    def shortcut_found(self) -> bool | None:
        """None under the `paper` and `released` recipes, which do not test for one."""
        return self.manifest.shortcut_found

    @property
    def verdict(self) -> Verdict | None:
        """None under those recipes too, and for a run of format 1 or 2."""
        return self.manifest.account.verdict if self.manifest.account else None

    @property
    def has_guide(self) -> bool:
        return self.manifest.guide is not None

    @property
    def pictures(self) -> dict[str, Path]:
        return {heading: self.path / name for heading, name in self.PICTURES.items()}

    def tables(self, evaluation: Evaluation | None = None) -> dict[str, list[list[str]]]:
        evaluation = evaluation or self.evaluation
        cells = {f"Training samples in each environment, by {one.source}": one.cells for one in self.manifest.factors}
        title = f"Metrics, from {evaluation.samples_per_prompt} samples a prompt"
        return cells | {title: evaluation.rows(self.has_guide)}

    def headline(self, evaluation: Evaluation | None = None) -> list[str]:
        """The result in plain words, in a few paragraphs."""
        paragraphs = reporting.headline(evaluation or self.evaluation, self.prompts, self.has_guide)
        return (self.manifest.headline or (self.findings[:1] if self.shortcut_found is False else [])) + paragraphs

    def _fix(self, finding: Reported) -> str:
        """The command that would balance a finding, unless this run has."""
        manifest = self.manifest
        if not (manifest.account and manifest.settings.data and needs_fixing(finding)):
            return ""
        if finding.environment and self.has_guide:
            return ""
        options = {"task": "table" if manifest.task == "table" else "image", "backbone": manifest.settings.backbone}
        options |= manifest.settings.model_dump(exclude_defaults=True)
        return fix_command(finding, options, bool(manifest.account.fixed), private=True)

    def _pictures_of(self, examples: Examples) -> Callable[[int], bytes] | None:
        """From a sample's row to a JPEG of it, if the samples are pictures."""
        return None

    def _picture_section(self, name: str, heading: str, note: str) -> list[Section]:
        path = self.pictures[name]
        return [Section(heading, note, picture=path.read_bytes())] if path.exists() else []

    def _example_sections(self, examples: Examples) -> list[Section]:
        heading = "Examples from each environment" if self.factors else "Examples of the data"
        return self._picture_section("Environments", heading, "Training samples, from each prompt in turn.")

    def _sections(self, evaluation: Evaluation, examples: Examples) -> list[Section]:
        *cells, (title, metrics) = self.tables(evaluation).items()
        gaps = "A shortcut shows as a lopsided row. In an empty cell, a guide has no real sample to learn from."
        samples = ("Samples before and after", "Both start from the same noise.") if self.has_guide else ("Samples", "")
        account, picture = self.manifest.account, self._pictures_of(examples)
        found = finding_sections(account, self.prompts, self._fix, picture) if account else []
        return [
            *found,
            *([] if found and picture else self._example_sections(examples)),
            *(Section(heading, gaps, rows=rows, counts=True) for heading, rows in cells),
            *self._picture_section("Samples", *samples),
            Section(title, reporting.METRICS_NOTE, rows=metrics),
            *reporting.by_prompt_sections(evaluation, self.prompts, self.has_guide),
        ]

    def _find_prompt(self, text: str) -> int | None:
        return self.prompts.index(tidy(text)) if tidy(text) in self.prompts else None

    def _prepare(self, prompts: str | Sequence[str] | None, request: SampleRequest) -> tuple[Sampler, list[str]]:
        """A sampler whose prompts are those asked for, and their texts."""
        texts = [tidy(text) for text in ([prompts] if isinstance(prompts, str) else prompts or self.prompts)]
        check_sample_count(request.num, len(texts))
        sampler = replace(self.sampler, bank=self._conditions(self.sampler.base, texts))
        if request.guidance_scale is not None:
            sampler = replace(sampler, guidance_scale=request.guidance_scale)
        if guidance := sampler.guidance:
            shares = guidance.config.shares_of([self._find_prompt(text) for text in texts])
            delta = guidance.config.delta if request.delta is None else request.delta
            sampler = replace(sampler, guidance=guidance.adjusted(shares=shares, delta=delta))
        return sampler, texts

    @contextmanager
    def writing(self, out: StrPath, *command: object, data: StrPath | None = None) -> Iterator[Path]:
        """A scratch folder whose files become the new folder `out`. The same `command` resumes after a kill."""
        check_apart(out, [*inputs_of(self.path, self.manifest.settings), *self._other_inputs(), *filter(None, [data])])
        folder = claim_empty(out, command)
        with working(folder, command), staged(folder, replace=False) as scratch:
            self._note_model()
            yield scratch

    def _other_inputs(self) -> list[StrPath]:
        return []

    def export(self, out: StrPath) -> Path:
        """Write the guide and a model card to the new folder `out`, with nothing of the training data."""
        return export_run(self, out, self._other_inputs())

    def _note_model(self) -> None:
        note(self.manifest, self.sampler.base, self.sampler.guidance and self.sampler.guidance.guide)

    def examples(self, attributes: str | Sequence[str] = (), data: StrPath | None = None) -> Examples:
        """What the run was fitted on. It remembers further `attributes`, and `data` if that has moved."""
        check_unchanged(self.path, self.stamp)
        if self.manifest.exported:
            raise InvdiffError(f"{self.path} is an export, which knows no data. Use the run that it came from.")
        settings = self.manifest.settings.model_copy()
        added = [attributes] if isinstance(attributes, str) else attributes
        settings.attributes = list(dict.fromkeys([*settings.attributes, *added]))
        if data is not None:
            settings.data = str(Path(data).expanduser().resolve())
        elif settings.data and not Path(settings.data).exists():
            raise InvdiffError(f"The run's data is no longer in {settings.data}. Point at it with --data.")
        examples = self.read_examples(settings)
        if examples.fingerprint() != self.manifest.data_fingerprint:
            raise InvdiffError("The data's file names or prompts are not those that the run was fitted on.")
        if self.manifest.contents_fingerprint not in (None, examples.contents):
            raise InvdiffError("The data has changed since the run was fitted on it. Restore it, or fit again.")
        for name in settings.attributes:
            examples.factor(name)
        self.manifest.settings = settings
        return examples

    def _evaluate(
        self, num: int | None, attributes: str | Sequence[str], data: StrPath | None, *judges: Judge
    ) -> Evaluation:
        if num is not None:
            check_sample_count(num, len(self.prompts))
        with working(self.path, ("evaluate", num)):
            examples = self.examples(attributes, data)
            self._note_model()
            note(examples.data.samples)
            return self.measure(examples, num, *judges)

    def _score(self, drawn: Sequence[Dataset], examples: Examples, *judges: Judge) -> Evaluation:
        settings = self.manifest.settings
        attributes = [examples.factor(name) for name in settings.attributes]
        note(*(factor.membership for factor in attributes))
        evaluation = evaluate(self.sampler, drawn, examples.data, self.factors, attributes, settings.seed)
        for judge in judges:
            evaluation.metrics |= judge(drawn, examples)
        return evaluation

    def measure(self, examples: Examples, num: int | None = None, *judges: Judge) -> Evaluation:
        log.info("Measuring.")
        settings, self.stamp = self.manifest.settings, stamp(self.path)
        evaluation = self._score(before_and_after(self.sampler, settings.seed, num), examples, *judges)
        with suppress(InvdiffError):
            evaluation.keep(self.evaluation)
        record({f"metrics/{key}": metric.after for key, metric in evaluation.metrics.items()})
        with staged(self.path, replace=True) as scratch:
            (scratch / "metrics.json").write_text(evaluation.model_dump_json(indent=2) + "\n", encoding="utf-8")
            sections = self._sections(evaluation, examples)
            shows = "pictures" if self._pictures_of(examples) else ""
            write_report(scratch / "report.html", self.headline(evaluation), self.findings, sections, settings, shows)
            write_manifest(scratch, self.manifest.model_dump(), self.path)
        return evaluation

    def write_model(self, folder: Path, base: torch.nn.Module | None) -> None:
        """`base` is the part of the base that lives in the run."""
        save_networks(folder, base, self.sampler.guidance)
        memberships = {str(index): factor.membership for index, factor in enumerate(self.factors)}
        save_weights(folder / "environments.safetensors", memberships)
        write_manifest(folder, self.manifest.model_dump(), self.path)
