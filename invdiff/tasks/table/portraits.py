"""What sets a table's environments apart. Each table here has the prompt in its first column."""

import pandas as pd

from invdiff.environments import Environments, Factor
from invdiff.errors import some_of

ROWS_SHOWN = 3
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


def example_rows(table: pd.DataFrame, factor: Factor) -> list[list[str]]:
    """Each environment's mean and a few of its rows, the header first. Its rarest prompts show the exceptions."""
    prompt = table.columns[0]
    table = table[list(dict.fromkeys([prompt, *telling_columns(table, factor), *table.columns]))]
    rows = [["Environment", *table.columns]]
    for label, members in table.groupby(factor.labels.numpy()):
        rows.append([factor.names[label], "(mean)", *map(figure, members.iloc[:, 1:].mean())])
        commonest, *others = members[prompt].value_counts().index
        for text in [commonest, *others[1 - ROWS_SHOWN :]]:
            rows.append(["", text, *map(figure, members[members[prompt] == text].iloc[0, 1:])])
    return rows
