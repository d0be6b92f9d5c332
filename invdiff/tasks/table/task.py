"""A table of numbers, for a plug-in model of its rows."""

from typing import Any

import pandas as pd
import torch
from torch import Tensor

from invdiff.backbones import plugins
from invdiff.data.environments import Environments
from invdiff.errors import InvdiffError
from invdiff.method.balance import Outcome
from invdiff.pipeline import Job
from invdiff.prompted.aim import Aim
from invdiff.prompted.task import PromptedTask
from invdiff.settings.tables import TableSettings
from invdiff.tasks.table.portraits import contrasts
from invdiff.tasks.table.rows import Rows
from invdiff.tasks.table.run import Columns, TableManifest, TableRun

BASE_STEPS = 2000


def scaling_of(rows: Rows, names: list[str], values: Tensor, as_they_are: bool) -> Columns:
    if as_they_are:
        centres, scales = torch.zeros(len(names)), torch.ones(len(names))
    elif fixed := [name for name, column in zip(names, values.T, strict=True) if column.min() == column.max()]:
        raise InvdiffError(f"{rows.origin}: the column '{fixed[0]}' never changes. Leave it out with --ignore.")
    else:
        centres, scales = values.mean(0), values.std(0, correction=0)
    return Columns.model_construct(
        prompt=rows.prompt_column, names=names, centres=centres.tolist(), scales=scales.tolist()
    )


class TableTask(PromptedTask[TableRun]):
    def __init__(self, settings: TableSettings, backbone: plugins.Backbone, data: object) -> None:
        self.settings, self.frame = settings, data if isinstance(data, pd.DataFrame) else None
        if self.frame is None and settings.data is None:
            raise InvdiffError("The table task needs --data: a CSV, JSONL or Parquet file, or a DataFrame.")
        rows = Rows.read(settings.data or self.frame, settings.caption_column)
        names = rows.value_columns(settings)
        values, trained = rows.values(names, settings.decimal), plugins.is_trained(backbone)
        # The user's own model has learnt the numbers unscaled.
        self.columns = scaling_of(rows, names, values, as_they_are=trained)
        self.examples = rows.examples(self.columns.encode(values), settings.label_columns)
        self.aim = Aim.of(settings, self.examples)
        self.base = plugins.build(backbone, [len(names)], len(self.examples.prompts), settings.seed)
        self.base_steps = 0 if trained else BASE_STEPS

    def make_run(self, record: dict[str, Any], environments: Environments, outcome: Outcome, job: Job) -> TableRun:
        run = TableRun(job.folder, TableManifest(columns=self.columns, **record))
        run.frame = self.frame
        after = max(1, len(run.manifest.headline))
        run.findings[after:after] = contrasts(run.training_rows(self.examples), environments)
        return run
