"""The `auto` grouper: look in every view, and keep the partitions that behave like shortcuts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import filterfalse

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.batches import in_batches
from invdiff.data import Dataset, combine, cross_table
from invdiff.denoiser import Denoiser
from invdiff.environments.clusters import Clusters, Partition, partitions, principal_components
from invdiff.environments.evidence import Evidence, information, weigh
from invdiff.environments.result import Environments, Factor
from invdiff.environments.views import classifier_view, loss_profiles, summary_view, summary_views
from invdiff.progress import track

# Loss profiles cost a forward pass for each condition, so they are tried on a part of the data first.
PILOT_ROWS = 2000
# More rows show nothing new. The rest take the label that suits them best.
MOST_EXAMINED = 60_000
MOST_VALUES_IN_MEMORY = 2**27
PROJECTED_SIZE = 512
SEMANTIC_VIEW = "embedding"
MOST_FACTORS = 3
# A smaller prompt says nothing about which environments it prefers.
SMALLEST_PROMPT = 10
CLASSIFIER_VIEW = "easy-cue classifier"


def accepted(evidence: list[Evidence], prompts: Tensor) -> list[Evidence]:
    unopposed = [one for one in evidence if one.objection is None]
    return [one for one in unopposed if not any(one.distorts(other, prompts) for other in evidence)]


def strongest_set(candidates: list[Evidence], prompts: Tensor, most: int) -> list[Evidence]:
    """The best-supported set of distinct shortcuts. Two clean factors beat their jumbled product."""

    def strength(chosen: list[Evidence]) -> float:
        cells = combine(torch.stack([one.partition.labels for one in chosen], dim=1))
        return sum(one.support for one in chosen) * information(cross_table(prompts, cells))

    def is_fragment(part: Evidence) -> bool:
        """Whether it only merges values of a better-supported attribute, which is not a product of two shortcuts."""
        return any(
            whole.support > part.support
            and whole.refines(part)
            and not any(whole.refines(other) and part.stands_beside(other, prompts) for other in candidates)
            for whole in candidates
        )

    ranked = sorted(filterfalse(is_fragment, candidates), key=lambda one: strength([one]), reverse=True)
    sets = [[first] for first in ranked]
    for chosen in sets:
        for candidate in ranked:
            if len(chosen) < most and all(candidate.stands_beside(one, prompts) for one in chosen):
                chosen.append(candidate)
    return max(sets, key=strength, default=[])


def likeliest_labels(partition: Partition, prompts: Tensor) -> Tensor:
    """Settle borderline samples by what their prompt usually does."""
    table = cross_table(prompts, partition.labels) + 1.0
    return (partition.scores + F.normalize(table, p=1, dim=1).log()[prompts]).argmax(1)


def extend_labels(labels: Tensor, view: Tensor) -> Tensor:
    """Labels for every row of `view`, from those of its first rows."""
    features = principal_components(view)
    nearest = Clusters.of(features[: len(labels)], labels).scores(features[len(labels) :]).argmax(1)
    return torch.cat([labels, labels.unique()[nearest]])


def content_of(values: Tensor) -> Tensor:
    """The main axes of values [N, D]. If those are many, a random projection keeps the axes and spares the memory."""
    if values.numel() > MOST_VALUES_IN_MEMORY:
        directions = torch.randn(values.shape[1], PROJECTED_SIZE, generator=torch.Generator().manual_seed(0))
        values = in_batches(lambda batch: batch @ directions, directions.device, values)
    return principal_components(values)


def label_all(labels: Tensor, order: Tensor, view: Tensor) -> Tensor:
    """Labels for every row of `view`, from those of the first rows in `order`, a part at a time."""
    known = order[: len(labels)]
    parts = order[len(labels) :].split(MOST_EXAMINED)
    rest = [extend_labels(labels, view[torch.cat([known, part])])[len(labels) :] for part in parts]
    return torch.cat([labels, *rest])[order.argsort()]


def find_shortcuts(denoiser: Denoiser, whole: Dataset, count: int | None = None) -> Environments:
    order, unexamined = torch.randperm(len(whole)).tensor_split([MOST_EXAMINED])
    telling = whole.prompts[order].bincount()[whole.prompts[order]] >= SMALLEST_PROMPT
    if len(whole.prompts[order[telling]].unique()) < 2:
        return Environments((), f"fewer than two prompts have {SMALLEST_PROMPT} samples")
    order = torch.cat([order[telling], order[~telling]])
    examined = whole[order]
    data = examined[: int(telling.sum())]
    data = replace(data, prompts=data.prompts.unique(return_inverse=True)[1])
    content = content_of(data.perceived.flatten(1))

    def examine(name: str, view: Tensor) -> list[Evidence]:
        view, prompts = view[: len(data)], data.prompts[: len(view)]
        semantic = name == SEMANTIC_VIEW
        found = partitions(view, prompts, count, semantic)
        return [weigh(name, one, prompts, content[: len(view)], semantic) for one in found]

    views = summary_views(denoiser, examined)
    whole_views: dict[str, Callable[[], Tensor]] = {
        name: partial(summary_view, denoiser, name, whole) for name in views
    }
    views[CLASSIFIER_VIEW] = classifier_view(denoiser, examined)
    whole_views[CLASSIFIER_VIEW] = partial(classifier_view, denoiser, whole)
    evidence = [one for name in track(list(views), "Looking for environments") for one in examine(name, views[name])]
    bank = data.condition_bank()
    for level in track(denoiser.budget.profile_levels, "Reading loss profiles"):
        name = f"loss profile at level {level}"
        known = accepted(evidence, data.prompts)
        # Once a shortcut is known, profiles nearly always show it again.
        rows = PILOT_ROWS // 2 if known and len(examined) > PILOT_ROWS else PILOT_ROWS
        views[name] = loss_profiles(denoiser, examined.samples[:rows], bank, level)
        whole_views[name] = partial(loss_profiles, denoiser, whole.samples, bank, level)
        pilot = examine(name, views[name])
        if len(examined) <= PILOT_ROWS:
            evidence += pilot
            continue
        if any(not any(map(new.repeats, known)) for new in accepted(pilot, data.prompts[:rows])):
            views[name] = loss_profiles(denoiser, examined.samples, bank, level)
            evidence += examine(name, views[name])

    chosen = strongest_set(accepted(evidence, data.prompts), data.prompts, 1 if count else MOST_FACTORS)
    factors = []
    for index, one in enumerate(chosen):
        repeated = one.view in [earlier.view for earlier in chosen[:index]]
        labels = extend_labels(likeliest_labels(one.partition, data.prompts), views[one.view])
        if len(unexamined):
            labels = label_all(labels, torch.cat([order, unexamined]), whole_views[one.view]())
        else:
            labels = labels[order.argsort()]
        factors.append(Factor.from_labels(f"{one.view} {index + 1}" if repeated else one.view, labels))
    if factors:
        return Environments(tuple(factors))
    if not evidence:
        return Environments((), "no view shows separate clusters that follow the prompts")
    closest = max(evidence, key=lambda one: one.support)
    objection = closest.objection or "it only regroups an attribute that the prompts use alike"
    return Environments((), f"the closest candidate is in the {closest.view} view, but {objection}")
