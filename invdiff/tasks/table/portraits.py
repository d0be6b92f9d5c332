"""What sets a table's environments apart. Each table here has the prompt in its first column."""

import pandas as pd

from invdiff.data.examples import SAMPLES_PER_VALUE
from invdiff.environments import Environments, Factor
from invdiff.errors import some_of

MOST_NAMED = 3
LEAST_VARIANCE_EXPLAINED = 0.1


def figure(value: float) -> str:
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e15 else f"{value:.3g}"


def telling_columns(table: pd.DataFrame, factor: Factor) -> list[str]:
    """The columns in which one prompt's rows differ by environment, the most telling first."""
    values, prompts = table.iloc[:, 1:], table.iloc[:, 0]
    centred = values - values.groupby(prompts).transform("mean")
    explained = (centred.groupby([prompts, factor.labels.numpy()]).transform("mean").var() / centred.var()).dropna()
    return list(explained[explained >= max(LEAST_VARIANCE_EXPLAINED, explained.max() / 2)].nlargest(MOST_NAMED).index)


def contrasts(table: pd.DataFrame, environments: Environments) -> list[str]:
    sentences = []
    for factor in () if environments.objection else environments.factors:
        means = table.iloc[:, 1:].groupby(factor.labels.numpy()).mean()
        parts = []
        for name, column in means[telling_columns(table, factor)].items():
            averages = [f"{figure(mean)} in environment {factor.names[label]}" for label, mean in column.items()]
            parts.append(f"{name} (on average {some_of(averages)})")
        if parts:
            sentences.append(f"The environments by {factor.source} differ most in {' and '.join(parts)}.")
    return sentences


def mean_rows(table: pd.DataFrame, factor: Factor) -> list[list[str]]:
    """Each environment's size and means, the header first. A report gets passed around, so it holds no real row."""
    values = table[list(dict.fromkeys([*telling_columns(table, factor), *table.columns[1:]]))]
    rows = [
        [factor.names[label], str(len(members)), *map(figure, members.mean())]
        for label, members in values.groupby(factor.labels.numpy())
        if len(members) >= SAMPLES_PER_VALUE
    ]
    return [["Environment", "Rows", *values.columns], *rows]
