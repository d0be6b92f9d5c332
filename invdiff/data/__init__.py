"""What a task hands to the method: encoded samples and their conditions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from invdiff.engine.hardware import seed_for
from invdiff.engine.storage import take


@dataclass(frozen=True)
class Dataset:
    """Samples [N, ...], the backbone's conditions [N, ...] and prompt numbers [N].

    The method never looks inside a condition. It only needs to know which samples answer the same
    request, and `prompts` says so with the numbers 0 to `prompt_count` - 1. Continuous conditions all take 0.
    """

    samples: Tensor
    conditions: Tensor
    prompts: Tensor
    percepts: Tensor | None = None
    """The backbone's `perceive` of each sample, where that is costly."""
    bank: Tensor | None = None
    """The condition that stands for each prompt. Unset, it is that of the prompt's first sample."""

    def __len__(self) -> int:
        return len(self.prompts)

    def __getitem__(self, rows: Tensor | slice) -> Dataset:
        percepts = None if self.percepts is None else take(self.percepts, rows)
        return Dataset(take(self.samples, rows), self.conditions[rows], self.prompts[rows], percepts)

    @property
    def perceived(self) -> Tensor:
        return self.samples if self.percepts is None else self.percepts

    @property
    def prompt_count(self) -> int:
        return int(self.prompts.max()) + 1

    def condition_bank(self) -> Tensor:
        """One condition for each prompt, [prompt_count, ...]."""
        if self.bank is not None:
            return self.bank
        rows = torch.arange(len(self))
        first = rows.new_zeros(self.prompt_count)
        return self.conditions[first.scatter_reduce(0, self.prompts, rows, "amin", include_self=False)]


def hold_out(prompts: Tensor, seed: int, share: float = 0.1) -> Tensor:
    """Mark `share` of each prompt's rows, rounded down, as held out: [N] of bool."""
    order = torch.randperm(len(prompts), generator=torch.Generator().manual_seed(seed_for("holding out", seed)))
    held = torch.zeros(len(prompts), dtype=torch.bool)
    for prompt in prompts.unique():
        rows = order[prompts[order] == prompt]
        held[rows[: int(share * len(rows))]] = True
    return held


def cross_table(rows: Tensor, columns: Tensor, width: int | None = None) -> Tensor:
    """How often each pair of labels occurs: [row labels, column labels]."""
    height, width = int(rows.max()) + 1, width or int(columns.max()) + 1
    return (rows * width + columns).bincount(minlength=height * width).view(height, width)


def combine(labels: Tensor) -> Tensor:
    """One number [N] for each distinct row of labels [N, F], in their sorted order."""
    combined = labels.new_zeros(len(labels))
    for column in labels.T:
        combined = (combined * (column.max() + 1) + column).unique(return_inverse=True)[1]
    return combined
