"""A run of a plug-in model of table rows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal

import pandas as pd
import torch
from torch import Tensor

from invdiff.backbones import plugins
from invdiff.data.examples import Examples
from invdiff.engine.journal import NO_JOURNAL, Journal
from invdiff.errors import InvdiffError
from invdiff.evaluation.figures import Evaluation
from invdiff.prompted.run import Manifest, PromptedRun
from invdiff.readers.text import as_cell
from invdiff.runs.report import Section
from invdiff.runs.run import read_record
from invdiff.runs.weights import load_base
from invdiff.settings.options import Validated, takes
from invdiff.settings.requests import EvaluateRequest, SampleRequest
from invdiff.settings.tables import TableSettings
from invdiff.tasks.table.charts import draw_distributions
from invdiff.tasks.table.portraits import mean_rows
from invdiff.tasks.table.rows import Rows

SAMPLES_CHARTED = 300
PROMPTS_CHARTED = 6


class Columns(Validated):
    """The model sees (value − centre) / scale."""

    prompt: str
    names: list[str]
    centres: list[float]
    scales: list[float]

    def encode(self, values: Tensor) -> Tensor:
        return (values - values.new_tensor(self.centres)) / values.new_tensor(self.scales)

    def decode(self, samples: Tensor, texts: Sequence[str]) -> pd.DataFrame:
        table = pd.DataFrame(samples.double().numpy() * self.scales + self.centres, columns=self.names)
        table.insert(0, self.prompt, texts)
        return table


class TableManifest(Manifest):
    task: Literal["table"] = "table"
    settings: TableSettings
    columns: Columns


class TableRun(PromptedRun[TableManifest]):
    PICTURES: ClassVar[dict[str, str]] = {"Samples": "samples.png"}
    frame: pd.DataFrame | None = None
    """The data, if it was not given as a file."""

    @classmethod
    def load(cls, folder: Path, backbone: plugins.Backbone | None = None) -> TableRun:
        manifest = read_record(folder, TableManifest)
        shape = torch.Size([len(manifest.columns.names)])
        base = plugins.build(backbone or manifest.settings.backbone, shape, len(manifest.prompts), seed=0)
        load_base(folder, base)
        run = cls(folder, manifest)
        run.open(base, shape)
        return run

    def read_examples(self, settings: TableSettings) -> Examples:
        source, columns = settings.data if self.frame is None else self.frame, self.manifest.columns
        if source is None:
            raise InvdiffError("The run was fitted on a DataFrame. Give that data again, with --data.")
        rows = Rows.read(source, columns.prompt)
        return rows.examples(columns.encode(rows.values(columns.names, settings.decimal)), settings.attributes)

    def training_rows(self, examples: Examples) -> pd.DataFrame:
        texts = [self.prompts[number] for number in examples.data.prompts.tolist()]
        return self.manifest.columns.decode(examples.data.samples, texts)

    def _example_sections(self, examples: Examples) -> list[Section]:
        table = self.training_rows(examples)
        return [
            Section(f"Means in each environment, by {factor.source}", rows=mean_rows(table, factor))
            for factor in self.factors
        ]

    def draw_pictures(self, folder: Path, examples: Examples, journal: Journal) -> None:
        prompts, seed = self.prompts[:PROMPTS_CHARTED], self.manifest.settings.seed
        tables = {"Data": self.training_rows(examples)}
        tables["Before"] = self.sample(prompts, SAMPLES_CHARTED, delta=0, seed=seed)
        if self.has_guide:
            tables["After"] = self.sample(prompts, SAMPLES_CHARTED, seed=seed)
        draw_distributions(tables, prompts).savefig(folder / self.PICTURES["Samples"])

    @takes(SampleRequest)
    def sample(self, request: SampleRequest) -> pd.DataFrame:
        """`num` rows for each prompt in turn. With `out`, they are also saved there as samples.csv."""
        sampler, texts = self._prepare(request)
        numbers, columns = sampler.each_prompt(request.num), self.manifest.columns

        def generate(journal: Journal) -> pd.DataFrame:
            samples = replace(sampler, journal=journal).sample(numbers, request.seed)
            return columns.decode(samples, [texts[one] for one in numbers.tolist()])

        if request.out is None:
            return generate(NO_JOURNAL)
        with self.writing(request.out, "sample", request) as (scratch, journal):
            table = generate(journal)
            cells = table.assign(**{columns.prompt: table[columns.prompt].map(as_cell)})
            cells.rename(columns=as_cell).to_csv(scratch / "samples.csv", index=False)
        return table

    @takes(EvaluateRequest)
    def evaluate(self, request: EvaluateRequest) -> Evaluation:
        """Measure again with `num` samples a prompt. The run remembers `attributes` and a path in `data`."""
        request.refuse_judges()
        data = request.data
        if data is not None:
            self.frame, data = (data, None) if isinstance(data, pd.DataFrame) else (None, data)
        return self._evaluate(request, data)
