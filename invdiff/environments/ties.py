"""How strongly the values of an attribute follow the prompts, from a table of counts [prompts, values]."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch
from scipy.special import chdtrc, entr, ndtri, rel_entr
from scipy.stats import random_table
from torch import Tensor

from invdiff.data import combine, cross_table

# The chance that the grouper finds anything in samples whose prompts are shuffled.
ERROR_RATE = 0.01
# In nats. Two prompts at 60:40 and 40:60 give the first, and at 66:34 and 34:66 the second.
WORTH_REPORTING, MUST_SHOW = 0.02, 0.05
# One prompt among many barely moves the mean. It counts alone if it is as far out as 80:20 is from even.
ONE_PROMPT_APART = 0.2
SHUFFLES = 500
# Two values are one environment when the prompts tell them apart under this share as well as they do all values.
ALIKE = 0.25


def entropy(counts: np.ndarray) -> np.ndarray:
    """In nats, of the last axis."""
    return entr(counts / counts.sum(-1, keepdims=True).clip(min=1e-9)).sum(-1)


def information(tables: np.ndarray) -> np.ndarray:
    """The mutual information of rows and columns, for tables [..., prompts, values]."""
    sizes = tables.sum(-1)
    return entropy(tables.sum(-2)) - (sizes * entropy(tables)).sum(-1) / sizes.sum(-1).clip(min=1e-9)


@dataclass(frozen=True)
class Tie:
    information: float = 0.0
    """Between prompt and value, less what shuffled prompts give."""
    at_most: float = 0.0
    """Its upper confidence bound."""
    explained: float = 0.0
    """`information`, as a share of the most that so many values could hold."""
    chance: float = 1.0
    """Of a tie this strong under shuffled prompts."""
    chance_apart: float = 1.0
    """Of one prompt standing so far apart."""

    @classmethod
    def of(cls, table: Tensor) -> Tie:
        """A G-test. Tables are often sparse, so χ² is scaled to the mean and variance of shuffled ones."""
        counts = table.numpy()
        counts = counts[counts.any(1)][:, counts.any(0)]
        scale, z = 2 * max(1, int(counts.sum())), -ndtri(ERROR_RATE)
        if min(counts.shape) < 2:
            return cls(at_most=z**2 / scale)
        shuffled = random_table(counts.sum(1), counts.sum(0)).rvs(SHUFFLES, random_state=np.random.default_rng(0))
        statistic, null = scale * float(information(counts)), scale * information(shuffled)
        mean, variance = max(float(null.mean()), 1e-9), max(float(null.var()), 1e-9)
        excess = max(0.0, statistic - mean)
        sizes, shares = counts.sum(1), counts.sum(0) / counts.sum()

        def bound(excess: float, scale: float) -> float:
            return (excess + 2 * z**2 + z * (variance + 4 * excess + 4 * z**2) ** 0.5) / scale

        # Weighed by size, a small prompt could hide any tie. Weighed alike, the prompts are worth fewer samples.
        alike_scale = 2 * len(sizes) ** 2 / float((1 / sizes).sum())
        alike_excess = max(0.0, alike_scale * float(information(counts / sizes[:, None])) - mean)
        distances = rel_entr(counts / sizes[:, None], shares).sum(1)
        apart = chdtrc(counts.shape[1] - 1, (2 * sizes * distances)[distances >= ONE_PROMPT_APART])
        return cls(
            information=excess / scale,
            at_most=max(bound(excess, scale), bound(alike_excess, alike_scale)),
            explained=excess / scale / float(np.log(counts.shape[1])),
            chance=float(chdtrc(2 * mean**2 / variance, 2 * mean * statistic / variance)) if excess > 1e-6 else 1.0,
            chance_apart=min(1.0, len(counts) * float(apart.min(initial=1))),
        )

    def holds(self, error_rate: float, least: float = WORTH_REPORTING) -> bool:
        return (self.chance < error_rate / 2 and self.information >= least) or self.chance_apart < error_rate / 2


def displaced_share(table: Tensor) -> float:
    """The share of samples that would have to change value for every prompt to have the same mix."""
    return float((table - table.sum(1, keepdim=True) * table.sum(0) / table.sum()).abs().sum() / 2 / table.sum())


def alike_values(table: Tensor) -> Tensor:
    """A new number [values] for each value, the same for those that the prompts use in like proportions."""

    def explained(counts: np.ndarray) -> np.ndarray:
        by_luck = (counts.any(-1).sum(-1) - 1) * (counts.shape[-1] - 1) / 2 / counts.sum((-1, -2)).clip(min=1)
        return (information(counts) - by_luck) / entropy(counts.sum(-2)).clip(min=1e-9)

    counts, numbers = table.numpy().copy(), torch.arange(table.shape[1])
    while counts.shape[1] > 2:
        pairs = np.array(list(combinations(range(counts.shape[1]), 2)))
        apart = explained(counts[:, pairs].swapaxes(0, 1))
        if apart.min() > ALIKE * explained(counts):
            break
        first, second = map(int, pairs[apart.argmin()])
        counts[:, first] += counts[:, second]
        counts = np.delete(counts, second, axis=1)
        numbers = torch.where(numbers == second, first, numbers - (numbers > second).long())
    return numbers


def overlap(prompts: Tensor, first: Tensor, second: Tensor) -> float:
    """How far two labellings [N] move together within a prompt: 0 for separate attributes, 1 for the same one."""

    def left(given: Tensor, labels: Tensor) -> float:
        table = cross_table(given, labels).numpy()
        return float(table.sum(1) @ entropy(table))

    one, other = left(prompts, first), left(prompts, second)
    return (other - left(combine(torch.column_stack([prompts, first])), second)) / max(1.0, min(one, other))
