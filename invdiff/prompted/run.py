"""What the runs of all tasks with prompts share: their record, sampling, measuring and files."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from pydantic import Field
from safetensors.torch import load_file
from torch import Tensor

from invdiff.data import Dataset
from invdiff.data.examples import Examples
from invdiff.denoiser import Denoiser
from invdiff.engine.journal import Journal
from invdiff.environments import Factor, Verdict
from invdiff.errors import InvdiffError, reading, some_of
from invdiff.evaluation import reporting
from invdiff.evaluation.figures import Evaluation, Metric
from invdiff.evaluation.measuring import before_and_after, evaluate
from invdiff.findings.account import Account, Reported
from invdiff.findings.commands import fix_command, needs_fixing
from invdiff.findings.sections import finding_sections
from invdiff.method.guidance import GuideConfig, Shares
from invdiff.method.made import Made
from invdiff.method.sampling import Sampler
from invdiff.readers.text import tidy
from invdiff.runs.export import export_run
from invdiff.runs.folder import check_unchanged, stamp, write_manifest
from invdiff.runs.overlaps import check_apart
from invdiff.runs.report import Section, write_report
from invdiff.runs.run import Run, RunRecord
from invdiff.runs.weights import load_guidance, save_networks, save_weights
from invdiff.runs.workspace import Workspace, new_folder, working
from invdiff.settings.options import Validated
from invdiff.settings.paths import StrPath, absolute
from invdiff.settings.prompted import PromptedSettings
from invdiff.settings.requests import Balancing, EvaluateRequest, SampleRequest, check_sample_count


class FactorRecord(Validated):
    source: str
    names: list[str]
    cells: list[list[str]]


class Manifest(RunRecord):
    settings: PromptedSettings
    prompts: list[str]
    data_fingerprint: str
    shortcut_found: bool | None
    factors: list[FactorRecord]
    guide: GuideConfig | None
    headline: list[str] = Field(default_factory=list)
    """The first of `findings`."""
    account: Account | None = None
    left_out: int = 0
    contents_fingerprint: str | None = None
    exported: bool = False


# Further metrics, from the samples drawn before and after and from the run's examples.
FurtherMetrics = Callable[[Sequence[Dataset], Examples], dict[str, Metric]]


class PromptedRun[Recorded: Manifest](Run[Recorded]):
    sampler: Sampler

    def __init__(self, path: Path, manifest: Recorded) -> None:
        super().__init__(path, manifest)
        self.factors: Sequence[Factor] = ()

    @abstractmethod
    def read_examples(self, settings: Any) -> Examples:
        """What the run was fitted on, with the labels that `settings` name as attributes."""

    @abstractmethod
    def draw_pictures(self, folder: Path, examples: Examples, journal: Journal) -> None:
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
    def shortcut_found(self) -> bool | None:
        return self.manifest.shortcut_found

    @property
    def verdict(self) -> Verdict | None:
        return self.manifest.account.verdict if self.manifest.account else None

    @property
    def has_guide(self) -> bool:
        return self.manifest.guide is not None

    def tables(self, evaluation: Evaluation | None = None) -> dict[str, list[list[str]]]:
        evaluation = evaluation or self.evaluation
        cells = {f"Training samples in each environment, by {one.source}": one.cells for one in self.manifest.factors}
        title = f"Metrics, from {evaluation.samples_per_prompt} samples a prompt"
        return cells | {title: evaluation.rows(self.has_guide)}

    def headline(self, evaluation: Evaluation | None = None) -> list[str]:
        paragraphs = reporting.headline(evaluation or self.evaluation, self.prompts, self.has_guide)
        return (self.manifest.headline or (self.findings[:1] if self.shortcut_found is False else [])) + paragraphs

    def _fix(self, finding: Reported) -> str:
        """The command that would balance a finding, unless this run has."""
        manifest = self.manifest
        if not (manifest.account and manifest.settings.data and needs_fixing(finding)):
            return ""
        if finding.environment and self.has_guide:
            return ""
        options = {"task": manifest.settings.task, "backbone": manifest.settings.backbone}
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

    def shares_for(self, text: str | None, balance: Balancing = "auto") -> Shares:
        """What the guide is asked for under a prompt, which is None where its text is not known."""
        config, prompt = self.manifest.guide, None if text is None else self._find_prompt(text)
        assert config
        if balance == "never" and not config.shares:
            raise InvdiffError("A guide of the paper's recipes acts on every prompt. Use delta=0 for the base model.")
        shares = config.shares_of([None if balance == "always" and prompt in config.kept else prompt])
        return [factor[0] if balance != "never" and any(factor[0]) else None for factor in shares]

    def _prepare(self, request: SampleRequest) -> tuple[Sampler, list[str]]:
        """A sampler whose prompts are those asked for, and their texts."""
        texts = [tidy(text) for text in request.prompts or self.prompts]
        check_sample_count(request.num * len(texts))
        sampler = replace(self.sampler, bank=self._conditions(self.sampler.base, texts))
        if request.guidance_scale is not None:
            sampler = replace(sampler, guidance_scale=request.guidance_scale)
        if guidance := sampler.guidance:
            factors = zip(*(self.shares_for(text, request.balance) for text in texts), strict=True)
            counts = guidance.config.environment_counts
            shares = [[one or [0.0] * count for one in factor] for factor, count in zip(factors, counts, strict=True)]
            delta = guidance.config.delta if request.delta is None else request.delta
            sampler = replace(sampler, guidance=guidance.adjusted(shares=shares, delta=delta))
        return sampler, texts

    @contextmanager
    def writing(self, out: Path, *command: object, data: Path | None = None) -> Iterator[tuple[Path, Journal]]:
        """`new_folder`, for a command that samples this model. `data` is where its data is, if that has moved."""
        check_apart(out, [*self.inputs, *filter(None, [data])])
        with new_folder(out, command) as (scratch, journal):
            journal.depend_on(*self._identity())
            yield scratch, journal

    def _identity(self) -> tuple[object, ...]:
        return self.manifest, self.sampler.base, self.sampler.guidance and self.sampler.guidance.guide

    def export(self, out: StrPath) -> Path:
        """Write the guide and a model card to the new folder `out`, with nothing of the training data."""
        return export_run(self, out)

    def examples(self, attributes: str | Sequence[str] = (), data: StrPath | None = None) -> Examples:
        """What the run was fitted on. It remembers further `attributes`, and `data` if that has moved."""
        check_unchanged(self.path, self.stamp)
        if self.manifest.exported:
            raise InvdiffError(f"{self.path} is an export, which knows no data. Use the run that it came from.")
        settings = self.manifest.settings.model_copy()
        added = [attributes] if isinstance(attributes, str) else attributes
        settings.attributes = list(dict.fromkeys([*settings.attributes, *added]))
        if data is not None:
            settings.data = absolute(data)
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

    def _evaluate(self, request: EvaluateRequest, data: StrPath | None, *further: FurtherMetrics) -> Evaluation:
        check_sample_count((request.num or 0) * len(self.prompts))
        with working(self.path, ("evaluate", request.num)) as workspace:
            examples = self.examples(request.attributes, data)
            workspace.journal.depend_on(*self._identity(), examples.data.samples)
            return self.measure(examples, workspace, request.num, *further)

    def _made(self) -> Made | None:
        return None

    def _score(
        self, sampler: Sampler, drawn: Sequence[Dataset], examples: Examples, *further: FurtherMetrics
    ) -> Evaluation:
        settings = self.manifest.settings
        attributes = [examples.factor(name) for name in settings.attributes]
        evaluation = evaluate(sampler, drawn, examples.data, self.factors, attributes, settings.seed, self._made())
        for metrics in further:
            evaluation.metrics |= metrics(drawn, examples)
        return evaluation

    def measure(
        self, examples: Examples, workspace: Workspace, num: int | None = None, *further: FurtherMetrics
    ) -> Evaluation:
        settings, self.stamp = self.manifest.settings, stamp(self.path)
        sampler = replace(self.sampler, journal=workspace.journal)
        evaluation = self._score(sampler, before_and_after(sampler, settings.seed, num), examples, *further)
        with suppress(InvdiffError):
            evaluation.keep(self.evaluation)
        workspace.journal.log({f"metrics/{key}": metric.after for key, metric in evaluation.metrics.items()})
        with workspace.staged(replace=True) as scratch:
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
