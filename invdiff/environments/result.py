"""What every grouper returns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Factor:
    """One way of dividing the samples, such as by background. `membership` is the paper's W [N, E]."""

    source: str
    names: list[str]
    membership: Tensor

    @classmethod
    def from_labels(cls, source: str, labels: Tensor) -> "Factor":
        """Number the environments by size, the largest first."""
        _, labels, sizes = labels.unique(return_inverse=True, return_counts=True)
        ranks = sizes.argsort(descending=True, stable=True).argsort()
        return cls(source, [str(index) for index in range(len(sizes))], F.one_hot(ranks[labels]).float())

    @classmethod
    def from_values(cls, source: str, values: Sequence[object]) -> "Factor":
        """Environments that the user supplies: one value for each sample."""
        names, labels = np.unique([str(value) for value in values], return_inverse=True)
        return cls(source, names.tolist(), F.one_hot(torch.from_numpy(labels)).float())

    @property
    def labels(self) -> Tensor:
        return self.membership.argmax(1)


@dataclass(frozen=True)
class Environments:
    """No factor, or one for each shortcut. `objection` says why there is nothing to balance."""

    factors: tuple[Factor, ...]
    objection: str | None = None


def labels_of(factors: Sequence[Factor], count: int) -> Tensor:
    """Each of `count` samples' environment in each factor: [count, factors]."""
    return torch.stack([factor.labels for factor in factors], dim=1) if factors else torch.zeros(count, 0).long()
