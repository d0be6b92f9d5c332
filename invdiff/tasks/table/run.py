"""A run of a plug-in model of table rows."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Literal

import pandas as pd
import torch
from torch import Tensor

from invdiff.errors import InvdiffError
from invdiff.evaluation import Evaluation
from invdiff.report import Section, as_cell
from invdiff.run_folder import StrPath
from invdiff.settings import Validated
from invdiff.tasks.prompted import plugins
from invdiff.tasks.prompted.examples import Examples
from invdiff.tasks.prompted.run import Manifest, PromptedRun, SampleRequest, read_record
from invdiff.tasks.table.charts import draw_distributions
from invdiff.tasks.table.portraits import mean_rows
from invdiff.tasks.table.rows import Rows
from invdiff.tasks.table.settings import TableSettings
from invdiff.weights import load_base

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
    def load(cls, folder: Path, backbone: "plugins.Backbone | None" = None) -> "TableRun":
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

    def draw_pictures(self, folder: Path, examples: Examples) -> None:
        prompts, seed = self.prompts[:PROMPTS_CHARTED], self.manifest.settings.seed
        tables = {"Data": self.training_rows(examples)}
        tables["Before"] = self.sample(prompts, SAMPLES_CHARTED, delta=0, seed=seed)
        if self.has_guide:
            tables["After"] = self.sample(prompts, SAMPLES_CHARTED, seed=seed)
        draw_distributions(tables, prompts).savefig(folder / self.PICTURES["Samples"])

    def sample(
        self,
        prompts: str | Sequence[str] | None = None,
        num: int = 1,
        *,
        out: StrPath | None = None,
        delta: float | None = None,
        guidance_scale: float | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """`num` rows for each prompt in turn. With `out`, they are also saved there as samples.csv."""
        request = SampleRequest.parse({"num": num, "seed": seed, "delta": delta, "guidance_scale": guidance_scale})
        sampler, texts = self._prepare(prompts, request)
        numbers, columns = sampler.each_prompt(request.num), self.manifest.columns

        def generate() -> pd.DataFrame:
            return columns.decode(sampler.sample(numbers, request.seed), [texts[one] for one in numbers.tolist()])

        if out is None:
            return generate()
        with self.writing(out, "sample", texts, request) as scratch:
            table = generate()
            cells = table.assign(**{columns.prompt: table[columns.prompt].map(as_cell)})
            cells.rename(columns=as_cell).to_csv(scratch / "samples.csv", index=False)
        return table

    def evaluate(
        self,
        *,
        num: int | None = None,
        attributes: str | Sequence[str] = (),
        data: StrPath | pd.DataFrame | None = None,
    ) -> Evaluation:
        """Measure again with `num` samples a prompt. The run remembers `attributes` and a path in `data`."""
        if data is not None:
            self.frame, data = (data, None) if isinstance(data, pd.DataFrame) else (None, data)
        return self._evaluate(num, attributes, data)
