"""From a table to a run folder."""

from pathlib import Path

import pandas as pd
import torch

from invdiff.errors import InvdiffError
from invdiff.tasks.prompted import plugins
from invdiff.tasks.prompted.aim import Aim
from invdiff.tasks.prompted.fitting import fit_prompted, prepare_base
from invdiff.tasks.table.portraits import contrasts
from invdiff.tasks.table.rows import Rows
from invdiff.tasks.table.run import Columns, TableManifest, TableRun
from invdiff.tasks.table.settings import TableSettings
from invdiff.workspace import staged

BASE_STEPS = 2000


def fit_table(
    data: object, backbone: plugins.Backbone, settings: TableSettings, folder: Path, overwrite: bool, train_guide: bool
) -> TableRun:
    frame = data if isinstance(data, pd.DataFrame) else None
    if frame is None and settings.data is None:
        raise InvdiffError("The table task needs --data: a CSV, JSONL or Parquet file, or a DataFrame.")
    rows = Rows.read(settings.data or frame, settings.caption_column)
    names = rows.value_columns(settings)
    values = rows.values(names, settings.decimal)
    if plugins.is_trained(backbone):
        # The user's model has learnt the numbers as they are.
        centres, scales = torch.zeros(len(names)), torch.ones(len(names))
    elif fixed := [name for name, column in zip(names, values.T, strict=True) if column.min() == column.max()]:
        raise InvdiffError(f"{rows.origin}: the column '{fixed[0]}' never changes. Leave it out with --ignore.")
    else:
        centres, scales = values.mean(0), values.std(0, correction=0)
    columns = Columns.model_construct(
        prompt=rows.prompt_column, names=names, centres=centres.tolist(), scales=scales.tolist()
    )
    examples = rows.examples(columns.encode(values), settings.label_columns)
    aim = Aim.of(settings, examples)
    base = plugins.build(backbone, [len(names)], len(examples.prompts), settings.seed)
    prepare_base(base, backbone, examples, settings, BASE_STEPS)
    fitted = fit_prompted(base, examples, aim, settings, train_guide)
    run = TableRun(folder, TableManifest(columns=columns, **fitted.record))
    run.frame = frame
    after = max(1, len(run.manifest.headline))
    run.findings[after:after] = contrasts(run.training_rows(examples), fitted.environments)
    with staged(folder, replace=overwrite, new_run=True) as scratch:
        fitted.write(run, scratch, examples, base)
    run.measure(examples)
    return run
