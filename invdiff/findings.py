"""What was found, in words and tables."""

from collections.abc import Sequence

import pandas as pd
from torch import Tensor

from invdiff.data import cross_table
from invdiff.environments import Environments, Factor, labels_of
from invdiff.errors import some_of
from invdiff.rebalancing import even_weights


def describe(environments: Environments, prompts: Tensor, prompt_names: Sequence[str]) -> list[str]:
    if environments.objection:
        return [f"No shortcut found: {environments.objection}."]
    sentences = []
    for factor in environments.factors:
        table = cross_table(prompts, factor.labels, len(factor.names))
        commonest = (table.amax(1) / table.sum(1)).mean()
        sentences.append(
            f"The data falls into {len(factor.names)} environments by {factor.source}. On average a prompt takes "
            f"{commonest:.0%} of its samples from one of them; an even mix would be {1 / len(factor.names):.0%}."
        )
        empty = [f"'{prompt_names[row]}' in {factor.names[column]}" for row, column in (table == 0).nonzero()]
        if empty:
            sentences.append(f"{len(empty)} of {table.numel()} prompt × environment cells are empty: {some_of(empty)}.")
    return sentences


def cell_rows(factor: Factor, prompts: Tensor, prompt_names: Sequence[str]) -> list[list[str]]:
    """The prompt × environment counts as text, the header first."""
    table = cross_table(prompts, factor.labels, len(factor.names)).tolist()
    return [
        ["Prompt", *factor.names],
        *([name, *map(str, row)] for name, row in zip(prompt_names, table, strict=True)),
    ]


def environment_table(environments: Environments, prompts: Tensor) -> pd.DataFrame:
    """Each sample's environment, and the weight that would make its prompt's environments even."""
    labels = labels_of(environments.factors, len(prompts))
    names = [
        "/".join(factor.names[label] for factor, label in zip(environments.factors, row, strict=True)) or "0"
        for row in labels.tolist()
    ]
    weights = 1.0 if environments.objection else (even_weights(prompts, labels) * len(prompts)).numpy()
    return pd.DataFrame({"environment": names, "weight": weights})
