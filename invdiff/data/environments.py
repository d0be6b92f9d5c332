"""What every grouper returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from invdiff.settings.options import Validated

Verdict = Literal["found", "none", "inconclusive"]
Status = Literal["tied", "open", "even"]
Doubt = Literal["too few", "unfit", "wordings", "no exceptions", "borderline", "mislabelled"] | None


@dataclass(frozen=True)
class Factor:
    """One way of dividing the samples, such as by background. `membership` is the paper's W [N, E].

    Among labels that a user supplies, a sample without one has a row of zeros.
    """

    source: str
    names: list[str]
    membership: Tensor

    @classmethod
    def from_labels(cls, source: str, labels: Tensor) -> Factor:
        """Number the environments by size, the largest first."""
        _, labels, sizes = labels.unique(return_inverse=True, return_counts=True)
        ranks = sizes.argsort(descending=True, stable=True).argsort()
        return cls(source, [str(index) for index in range(len(sizes))], F.one_hot(ranks[labels]).float())

    @classmethod
    def from_values(cls, source: str, values: Sequence[object]) -> Factor:
        """Environments that the user supplies: for each sample, a value or ""."""
        names, labels = np.unique(["", *map(str, values)], return_inverse=True)
        return cls(source, names[1:].tolist(), F.one_hot(torch.from_numpy(labels))[1:, 1:].float())

    @property
    def known(self) -> Tensor:
        return self.membership.any(1)

    @property
    def labels(self) -> Tensor:
        return self.membership.argmax(1)


class Finding(Validated):
    """What the samples say of one attribute."""

    name: str
    """The attribute, or the view in which unnamed groups showed."""
    values: list[str]
    origin: Literal["words", "labels", "groups"]
    counts: list[list[int]]
    """[prompt][value], of the samples that the attribute applies to."""
    status: Status
    """`open` may be tied, and `doubt` says why that is not known. `even` is not tied by enough to matter."""
    doubt: Doubt = None
    chance: float
    """Of a tie this strong under shuffled prompts."""
    clarity: float
    """From 0 to 1: how far the values can be told apart, and from what the prompts ask for."""
    strength: float
    """How much the prompts say about the values, from 0 to 1, times `clarity`. Findings are ranked by it."""
    lean: int | None = None
    """The value that all prompts favour."""
    free: list[int]
    """The prompts that can take every value."""
    of_people: bool = False
    requested: bool = False
    unheeded: bool = False
    """Whether the model was asked for other values in words, and did not draw them."""
    guesses: list[str] = Field(default_factory=list)
    """The nearest words for each unnamed group."""

    @property
    def subject(self) -> str:
        return f"perceived {self.name}" if self.of_people else self.name


@dataclass(frozen=True)
class Candidate:
    finding: Finding
    membership: Tensor
    """[N, values]."""
    counted: Tensor
    """[N]: the samples that the attribute applies to."""

    @property
    def labels(self) -> Tensor:
        return self.membership.argmax(1)

    @property
    def factor(self) -> Factor:
        return Factor(self.finding.subject, self.finding.values, self.membership)


@dataclass(frozen=True)
class Environments:
    """No factor, or one for each shortcut. `objection` says why there is nothing to balance."""

    factors: tuple[Factor, ...]
    objection: str | None = None
    verdict: Verdict | None = None
    """None where no tie was tested for."""
    candidates: tuple[Candidate, ...] = ()
    """All that was looked at, the strongest tie first."""
    fixed: tuple[int, ...] = ()
    """Prompts that cannot take every environment."""
    listed: tuple[Factor, ...] = ()
    """`factors`, and those as strong that cannot be balanced."""

    @property
    def findings(self) -> list[Finding]:
        return [candidate.finding for candidate in self.candidates]


def labels_of(factors: Sequence[Factor], count: int) -> Tensor:
    """Each of `count` samples' environment in each factor: [count, factors]."""
    return torch.stack([factor.labels for factor in factors], dim=1) if factors else torch.zeros(count, 0).long()
