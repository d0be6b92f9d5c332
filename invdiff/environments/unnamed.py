"""Groups that no words name: mixtures are fitted to some samples of each view, and judged on the others."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from scipy.cluster.hierarchy import fcluster, linkage
from torch import Tensor
from torch.nn import functional as F

from invdiff.data import cross_table
from invdiff.environments.exceptions import Exceptions
from invdiff.environments.mixture import RIDGE, SMALLEST_GROUP, Axes, Mixture, scattered_start, settle, totals
from invdiff.environments.ties import WORTH_REPORTING, Tie, alike_values, information

MOST_SEARCHED = 2500
STARTING_COUNTS = (2, 3, 5, 12)
MOST_PROMPTS_AS_START = 24
MOST_FAMILIES = 4
# In deviations of the wider group. Cutting one cloud in two gives at most √12, which a flat one reaches.
SEPARATE = 4.0


def folds_of(count: int) -> tuple[slice, slice]:
    """The rows that are searched, and those held out."""
    searched = min(MOST_SEARCHED, count // 2)
    return slice(0, searched), slice(searched, None)


def separations(scores: Tensor) -> Tensor:
    """[K, K]: the gap between each two groups, along the line that parts them, over the larger deviation."""
    labels, width = scores.argmax(1), scores.shape[1]
    margins, sizes = scores.amax(1, keepdim=True) - scores, labels.bincount(minlength=width)[:, None]
    means = totals(margins, labels, width) / sizes.clamp(min=1)
    variances = totals((margins - means[labels]).square(), labels, width) / (sizes - 1).clamp(min=1)
    gaps = (means + means.T) / torch.maximum(variances, variances.T).sqrt().clamp(min=1e-6)
    return (gaps * (torch.minimum(sizes, sizes.T) >= SMALLEST_GROUP)).fill_diagonal_(torch.inf)


def inseparable(gaps: Tensor) -> Tensor:
    """A new number [K] for each group, which joins pairs that are not separate, the closest first."""
    numbers, joined = torch.arange(len(gaps)), set[int]()
    for _, (first, second) in sorted(
        zip(gaps[gaps < SEPARATE].tolist(), (gaps < SEPARATE).nonzero().tolist(), strict=True)
    ):
        if joined.isdisjoint((first, second)):
            numbers[second] = first
            joined |= {first, second}
    return numbers.unique(return_inverse=True)[1]


@dataclass(frozen=True)
class Groups:
    """A mixture of one view, whose components `numbers` [K] gathers into environments."""

    view: str
    axes: Axes
    features: Tensor
    prompts: Tensor
    mixture: Mixture
    numbers: Tensor

    def gathered(self, scores: Tensor) -> Tensor:
        return torch.stack([scores[:, self.numbers == one].amax(1) for one in self.numbers.unique()], dim=1)

    @cached_property
    def held_out(self) -> Tensor:
        """The table of counts among the rows that the mixture never saw."""
        held = folds_of(len(self.prompts))[1]
        scores = self.gathered(self.mixture.scores(self.features[held]))
        return cross_table(self.prompts[held], scores.argmax(1), scores.shape[1])

    @cached_property
    def tie(self) -> Tie:
        return Tie.of(self.held_out)

    def refitted(self, rows: slice) -> Mixture:
        features, prompts = self.features[rows], self.prompts[rows]
        return Mixture.fit(features, prompts, self.mixture.membership(features, prompts), len(self.mixture.shares))

    @cached_property
    def exceptions(self) -> Exceptions:
        searched, held = folds_of(len(self.prompts))
        scores = [self.refitted(held).scores(self.features[searched]), self.mixture.scores(self.features[held])]
        return Exceptions(self.gathered(torch.cat(scores)), self.prompts)

    @cached_property
    def final(self) -> Mixture:
        return self.refitted(slice(None))

    def membership(self, view: Tensor, prompts: Tensor) -> Tensor:
        return self.final.membership(self.axes(view), prompts) @ F.one_hot(self.numbers).float()


def starts(features: Tensor, prompts: Tensor, prompt_count: int, count: int | None) -> Iterator[Tensor]:
    """Rough memberships: by prompt, by families of prompts, and around far-apart samples in three spaces."""
    if prompt_count <= MOST_PROMPTS_AS_START:
        yield F.one_hot(prompts).float()
    sizes = prompts.bincount(minlength=prompt_count).clamp(min=1)[:, None]
    means = totals(features, prompts, prompt_count) / sizes
    within = features - means[prompts]
    covariance = within.T @ within / len(within) + RIDGE * torch.eye(within.shape[1])
    apart = features @ torch.linalg.solve(covariance, means.T)
    families = linkage((totals(apart, prompts, prompt_count) / sizes).numpy(), "ward")
    for size in (count,) if count else range(2, min(MOST_FAMILIES + 1, prompt_count)):
        yield F.one_hot(torch.from_numpy(fcluster(families, size, "maxclust")).long()[prompts] - 1).float()
    for space in (features, apart, within):
        for size in (count, count, count, 2 * count) if count else STARTING_COUNTS:
            if size * SMALLEST_GROUP <= len(features):
                yield scattered_start(space, size)


def search(name: str, view: Tensor, prompts: Tensor, prompt_count: int, count: int | None = None) -> list[Groups]:
    """The distinct sets of separate groups that follow the prompts at all. Rows must be in random order."""
    axes = Axes.of(view)
    features, (searched, held) = axes(view), folds_of(len(prompts))
    fitted, judged = (features[searched], prompts[searched]), features[held][:MOST_SEARCHED]
    found: dict[tuple[int, ...], Groups] = {}
    for start in starts(*fitted, prompt_count, count):
        mixture, membership = settle(*fitted, start, prompt_count, rounds=15)
        while membership.shape[1] > (count or 1):
            numbers = inseparable(separations(mixture.scores(judged)))
            if len(numbers.unique()) == len(numbers):
                break
            mixture, membership = settle(*fitted, membership @ F.one_hot(numbers).float(), prompt_count, rounds=6)
        if membership.shape[1] < (count or 2):
            continue
        table = cross_table(fitted[1], mixture.scores(fitted[0]).argmax(1), membership.shape[1])
        numbers = torch.arange(table.shape[1]) if count == table.shape[1] else alike_values(table)
        groups = Groups(name, axes, features, prompts, mixture, numbers)
        sizes = groups.held_out.sum(0)
        if count in (None, len(sizes)) and sizes.all() and information(groups.held_out.numpy()) >= WORTH_REPORTING:
            found.setdefault(tuple(sizes.sort().values.tolist()), groups)
    return list(found.values())
