"""The environments as tables."""

from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor

from invdiff.data import cross_table
from invdiff.data.shares import even_weights
from invdiff.environments import Environments, Factor, labels_of


def cell_rows(factor: Factor, prompts: Tensor, prompt_names: Sequence[str]) -> list[list[str]]:
    """The prompt × environment counts as text, the header first."""
    table = cross_table(prompts, factor.labels, len(factor.names)).tolist()
    return [
        ["Prompt", *factor.names],
        *([name, *map(str, row)] for name, row in zip(prompt_names, table, strict=True)),
    ]


def balancing_weights(prompts: Tensor, labels: Tensor, wanted: list[float] | None, kept: Sequence[int]) -> Tensor:
    """[N], 1 on average: they make the prompts even, and give each that is not `kept` an even or the `wanted` mix."""
    weights = even_weights(prompts, labels) * (torch.tensor(wanted)[labels[:, 0]] if wanted else 1)
    weights = torch.where(torch.isin(prompts, torch.tensor(kept).long()), 1, weights)
    weights = weights / prompts.bincount(weights).clamp(min=1e-12)[prompts]
    return weights / weights.mean().clamp(min=1e-12)


def environment_table(
    environments: Environments, prompts: Tensor, wanted: list[float] | None = None, kept: Sequence[int] = ()
) -> pd.DataFrame:
    """Each sample's environment and weight."""
    listed = environments.listed or environments.factors
    names = [
        "/".join(factor.names[label] for factor, label in zip(listed, row, strict=True)) or "0"
        for row in labels_of(listed, len(prompts)).tolist()
    ]
    labels, kept = labels_of(environments.factors, len(prompts)), [*kept, *environments.fixed]
    weights = 1.0 if environments.objection else balancing_weights(prompts, labels, wanted, kept).numpy()
    return pd.DataFrame({"environment": names, "weight": weights})
