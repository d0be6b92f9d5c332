"""The `auto` grouper: look in every view, and keep the partitions that behave like shortcuts."""

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.data import Dataset, cross_table
from invdiff.denoiser import Denoiser
from invdiff.environments.clusters import Partition, partitions, principal_components
from invdiff.environments.evidence import Evidence, weigh
from invdiff.environments.result import Environments, Factor
from invdiff.environments.views import PROFILE_LEVELS, classifier_view, loss_profiles, summary_views
from invdiff.progress import track

# Loss profiles cost a forward pass for each condition, so they are tried on a part of the data first.
PILOT_ROWS = 2000
MOST_FACTORS = 3


def strongest_set(accepted: list[Evidence], most: int) -> list[Evidence]:
    """The best-supported set of distinct shortcuts. Two clean factors beat their jumbled product."""

    def strength(chosen: list[Evidence]) -> float:
        return sum(one.support for one in chosen) * sum(one.information for one in chosen)

    ranked = sorted(accepted, key=lambda one: strength([one]), reverse=True)
    sets = [[first] for first in ranked]
    for chosen in sets:
        for candidate in ranked:
            if len(chosen) < most and not any(candidate.repeats(one) or candidate is one for one in chosen):
                chosen.append(candidate)
    return max(sets, key=strength, default=[])


def likeliest_labels(partition: Partition, prompts: Tensor) -> Tensor:
    """Settle borderline samples by what their prompt usually does."""
    table = cross_table(prompts, partition.labels) + 1.0
    return (partition.scores + F.normalize(table, p=1, dim=1).log()[prompts]).argmax(1)


def find_shortcuts(denoiser: Denoiser, data: Dataset, count: int | None = None) -> Environments:
    order = torch.randperm(len(data))
    data = data[order]
    content = principal_components(data.samples.flatten(1))

    def examine(name: str, view: Tensor) -> list[Evidence]:
        prompts = data.prompts[: len(view)]
        return [weigh(name, found, prompts, content[: len(view)]) for found in partitions(view, prompts, count)]

    def accepted(evidence: list[Evidence]) -> list[Evidence]:
        return [one for one in evidence if one.objection is None]

    views = {**summary_views(denoiser, data), "easy-cue classifier": classifier_view(denoiser, data)}
    evidence = [one for name in track(list(views), "Looking for environments") for one in examine(name, views[name])]
    bank = data.condition_bank()
    for level in track(PROFILE_LEVELS, "Reading loss profiles"):
        name = f"loss profile at level {level}"
        pilot = examine(name, loss_profiles(denoiser, data.samples[:PILOT_ROWS], bank, level))
        if len(data) <= PILOT_ROWS:
            evidence += pilot
        elif any(not any(new.repeats(known) for known in accepted(evidence)) for new in accepted(pilot)):
            evidence += examine(name, loss_profiles(denoiser, data.samples, bank, level))

    chosen = strongest_set(accepted(evidence), 1 if count else MOST_FACTORS)
    if chosen:
        labels = [likeliest_labels(one.partition, data.prompts)[order.argsort()] for one in chosen]
        return Environments(tuple(map(Factor.from_labels, [one.view for one in chosen], labels)))
    if not evidence:
        return Environments((), "no view shows separate clusters that follow the prompts")
    closest = max(evidence, key=lambda one: one.support)
    return Environments((), f"the closest candidate is in the {closest.view} view, but {closest.objection}")
