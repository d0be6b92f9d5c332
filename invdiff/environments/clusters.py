"""Partitions of a view into clusters that are really apart, and that the prompts use differently."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.special import chdtrc
from sklearn.cluster import kmeans_plusplus
from torch import Tensor
from torch.nn import functional as F

from invdiff.data import combine, cross_table

MOST_DIMENSIONS = 24
# With fewer, a gap between clusters can be found in pure noise.
ROWS_PER_DIMENSION = 40
SEARCH_ROWS = 3000
STARTING_COUNTS = (2, 3, 5, 8, 14, 24)
MOST_FAMILIES = 6
SMALLEST_CLUSTER = 10
SMALLEST_CLUSTER_SHARE = 0.01
# The density between two clusters, against the lower peak. Gaussians 3.4σ apart reach it.
SHALLOWEST_VALLEY = 0.5
SIGNIFICANCE = 1e-4
RIDGE = 1e-3


@dataclass(frozen=True)
class Clusters:
    """Gaussians with a shared covariance, which makes the fit blind to how a view's axes are scaled."""

    means: Tensor
    precision: Tensor

    @classmethod
    def of(cls, features: Tensor, labels: Tensor) -> "Clusters":
        sizes = labels.bincount()
        means = features.new_zeros(len(sizes), features.shape[1]).index_add_(0, labels, features) / sizes[:, None]
        residuals = features - means.index_select(0, labels)
        covariance = residuals.T @ residuals / len(features)
        return cls(means[sizes > 0], torch.linalg.inv(covariance + RIDGE * torch.eye(len(covariance))))

    def scores(self, features: Tensor) -> Tensor:
        """Log-likelihoods [N, K], up to a constant for each row."""
        directions = self.means @ self.precision
        return features @ directions.T - (directions * self.means).sum(1) / 2


def principal_components(view: Tensor) -> Tensor:
    """The view's main axes [N, D], scaled together so that the first has variance 1."""
    centred = (view - view.mean(0)).double()
    variances, axes = torch.linalg.eigh(centred.T @ centred / len(view))
    kept = max(1, min(MOST_DIMENSIONS, len(view) // ROWS_PER_DIMENSION))
    return (centred @ axes[:, -kept:] / variances[-1].clamp(min=1e-12).sqrt()).float()


def prompt_axes(features: Tensor, prompts: Tensor) -> Tensor:
    """The features, weighted towards the directions in which the prompts differ."""
    by_prompt = Clusters.of(features, prompts)
    return features @ by_prompt.precision @ by_prompt.means.T


def settle(features: Tensor, labels: Tensor, rounds: int = 15) -> Tensor:
    """Refit and reassign in turn. Clusters that become too small are given up."""
    smallest = max(SMALLEST_CLUSTER, SMALLEST_CLUSTER_SHARE * len(features))
    for _ in range(rounds):
        scores = Clusters.of(features, labels).scores(features)
        before, labels = labels, scores.max(1).indices
        sizes = labels.bincount(minlength=scores.shape[1])
        if not (large := sizes >= min(smallest, int(sizes.max()))).all():
            labels = scores[:, large].argmax(1)
        if (before != labels).float().mean() < 1e-3:
            break
    return labels.unique(return_inverse=True)[1]


def valley_depth(first: Tensor, second: Tensor) -> float:
    """Given two clusters' places along a line, the least density between them over the lower peak's."""
    start, end = first.median(), second.median()
    places = (torch.cat([first, second]) - start) / (end - start)
    density = ((places[:, None] - torch.linspace(0, 1, 9)).abs() < 1 / 8).sum(0)
    # Adding the square root asks for a valley that counting noise cannot explain.
    return float((density.min() + density.min().sqrt() + 1) / density[[0, -1]].min().clamp(min=1))


def follows_prompts(table: Tensor, significance: float = SIGNIFICANCE) -> bool:
    """Whether the rows (prompts) of a table of counts use its columns in different proportions."""
    # scipy's `chi2_contingency` gives the same answer, but its overhead was a third of the search.
    counts = table.numpy()
    counts = counts[counts.any(1)][:, counts.any(0)]
    expected = np.outer(counts.sum(1), counts.sum(0)) / counts.sum()
    freedom = (counts.shape[0] - 1) * (counts.shape[1] - 1)
    gaps = (abs(counts - expected) - (freedom == 1) / 2).clip(min=0)
    return bool(freedom and chdtrc(freedom, (gaps**2 / expected).sum()) < significance)


def merge_inseparable(features: Tensor, labels: Tensor) -> Tensor:
    """Join clusters with no valley between them, the closest first, until none are left to join."""
    while labels.max() > 0:
        clusters = Clusters.of(features, labels)
        scores = clusters.scores(features)
        at_means = clusters.scores(clusters.means)
        distances = (at_means.diag()[:, None] - at_means).tolist()
        members = [scores[labels == index] for index in range(len(distances))]
        merged, touched = torch.arange(len(distances)), set[int]()
        for a, b in sorted(combinations(range(len(distances)), 2), key=lambda pair: distances[pair[0]][pair[1]]):
            if a in touched or b in touched:
                continue
            first, second = (members[index][:, b] - members[index][:, a] for index in (a, b))
            if valley_depth(first, second) > SHALLOWEST_VALLEY:
                merged[b] = a
                touched |= {a, b}
        if not touched:
            break
        labels = settle(features, merged[labels], rounds=3)
    return labels


def merge_alike(labels: Tensor, prompts: Tensor) -> Tensor:
    """Join clusters that the prompts use in the same proportions: what tells them apart is no shortcut."""
    table = cross_table(prompts, labels)
    merged = torch.arange(table.shape[1])
    for a, b in combinations(range(len(merged)), 2):
        if merged[a] == a and merged[b] == b and not follows_prompts(table[:, [a, b]]):
            merged[b] = a
    # An attribute that ignores the prompts altogether is kept whole, as evidence about the others.
    return merged.unique(return_inverse=True)[1] if merged.any() else torch.arange(len(merged))


@dataclass(frozen=True)
class Partition:
    """Log-likelihoods [N, K] of each sample under each of K ≥ 2 environments."""

    scores: Tensor

    @cached_property
    def labels(self) -> Tensor:
        return self.scores.argmax(1)

    @cached_property
    def margins(self) -> Tensor:
        best, second = self.scores.topk(2).values.T
        return best - second


def starting_labels(features: Tensor, prompts: Tensor, count: int | None) -> Iterator[Tensor]:
    """Rough partitions to refine: by prompt, and around far-apart points."""
    if prompts.max() < max(STARTING_COUNTS):
        yield prompts
    for space in (features, prompt_axes(features, prompts)):
        for start in (count, count, count, 2 * count, 4 * count) if count else STARTING_COUNTS:
            if start * SMALLEST_CLUSTER <= len(features):
                seed = int(torch.randint(2**31, ()))
                _, centres = kmeans_plusplus(space.double().numpy(), start, random_state=seed)
                yield torch.cdist(space, space[centres]).argmin(1)


def prompt_families(features: Tensor, prompts: Tensor) -> Iterator[Tensor]:
    """Every split of a few families of similar prompts in two, for views where each prompt is a cluster of its own."""
    numbers = prompts.unique(return_inverse=True)[1]
    means = F.normalize(F.one_hot(numbers).float(), p=1, dim=0).T @ features
    families = torch.from_numpy(fcluster(linkage(means.numpy(), "ward"), MOST_FAMILIES, "maxclust")).long() - 1
    for split in range(1, 2 ** int(families.max())):
        yield (split >> families[numbers]) & 1


def style_axes(features: Tensor, labels: Tensor, prompts: Tensor) -> Tensor:
    """The features along the directions in which one prompt's samples move between clusters: [N, D' < K].

    Where a view shows content as well as style, its clusters are their product. Content does not change
    within a prompt, so it drops out here.
    """
    whitening = torch.linalg.cholesky(Clusters.of(features, labels).precision.double()).float()
    white = features @ whitening
    moves = means_by(white, combine(torch.column_stack([prompts, labels]))) - means_by(white, prompts)
    variances, axes = torch.linalg.eigh(moves.T @ moves)
    kept = min(int(labels.max()), max(1, int((variances > variances[-1] / 10).sum())))
    return principal_components(white @ axes[:, -kept:])


def means_by(features: Tensor, labels: Tensor) -> Tensor:
    """For each row, the mean of the rows with its label."""
    _, groups, sizes = labels.unique(return_inverse=True, return_counts=True)
    return (features.new_zeros(len(sizes), features.shape[1]).index_add(0, groups, features) / sizes[:, None])[groups]


def refine(features: Tensor, start: Tensor, merge: bool) -> Tensor:
    """Labels for all rows, from rough labels for the first few."""
    search = features[: len(start)]
    labels = settle(search, start)
    if merge:
        labels = merge_inseparable(search, labels)
    return settle(features, Clusters.of(search, labels).scores(features).argmax(1), rounds=2)


def distinct(labellings: Iterable[Tensor]) -> list[Tensor]:
    """The first of each set of labellings that group the rows alike."""
    kept: list[Tensor] = []
    for labels in labellings:
        alike = (one for one in kept if one.max() == labels.max())
        if all(cross_table(one, labels).count_nonzero() > labels.max() + 1 for one in alike):
            kept.append(labels)
    return kept


def partitions(view: Tensor, prompts: Tensor, count: int | None = None, semantic: bool = False) -> list[Partition]:
    """The distinct partitions reached from several starts. Rows must be in random order."""
    features = principal_components(view)
    found: dict[tuple[int, ...], Partition] = {}

    def keep(space: Tensor, labels: Tensor) -> None:
        scores = Clusters.of(space, labels).scores(space)
        groups = torch.arange(scores.shape[1]) if count else merge_alike(labels, prompts)
        scores = torch.stack([scores[:, groups == group].amax(1) for group in groups.unique()], dim=1)
        sizes = scores.argmax(1).bincount(minlength=scores.shape[1])
        if len(sizes) > 1 and sizes.min() > 0 and count in (None, len(sizes)):
            found.setdefault(tuple(sizes.sort().values.tolist()), Partition(scores))

    searched = features[:SEARCH_ROWS], prompts[:SEARCH_ROWS]
    starts = chain(starting_labels(*searched, count), prompt_families(*searched) if semantic else ())
    reached = (refine(features, start, merge=count is None) for start in starts)
    for labels in distinct(reached):
        keep(features, labels)
        if labels.max() > 1:
            style = style_axes(features, labels, prompts)
            keep(style, refine(style, labels[:SEARCH_ROWS], merge=True))
    return list(found.values())
