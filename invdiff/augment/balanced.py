"""The `sample` method: ask the debiased model for the environments that each class lacks."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from invdiff.augment.quotas import fill
from invdiff.data import cross_table
from invdiff.data.environments import Factor
from invdiff.method.sampling import Sampler


def aimed(sampler: Sampler, prompts: Tensor, factors: Sequence[Factor], num: int) -> tuple[Sampler, Tensor]:
    """A sampler whose shares are each prompt's shortfalls, and the `num` prompt numbers to ask it for."""
    assert sampler.guidance
    config, numbers = sampler.guidance.config, torch.arange(len(sampler.bank))
    if not config.shares:
        # The guides of `paper` and `released` cannot be asked for an environment.
        return sampler, numbers.repeat_interleave(fill(torch.zeros(len(numbers)), torch.ones(1), num))
    tables = [cross_table(prompts, factor.labels, len(factor.names)) for factor in factors]
    targets = [torch.tensor(config.target(table.shape[1])) for table in tables]
    free = torch.tensor([prompt not in config.kept for prompt in numbers.tolist()])
    totals = fill(tables[0], free[:, None] * targets[0], num).sum(1)
    shares = [
        [(fill(row, target, total) / max(total, 1)).tolist() for row, total in zip(table, totals.tolist(), strict=True)]
        for table, target in zip(tables, targets, strict=True)
    ]
    return replace(sampler, guidance=sampler.guidance.adjusted(shares=shares)), numbers.repeat_interleave(totals)


def sample_shortfalls(
    sampler: Sampler, prompts: Tensor, factors: Sequence[Factor], num: int, seed: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of samples, with their prompt numbers."""
    sampler, asked = aimed(sampler, prompts, factors, num)
    start = 0
    for batch in sampler.batches(asked, seed):
        yield batch, asked[start : start + len(batch)]
        start += len(batch)
