"""The one grouper: from words, labels and views to ranked findings, a verdict and the environments to balance."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from math import prod

import torch
from torch import Tensor

from invdiff.data import combine, cross_table
from invdiff.data.environments import Candidate, Doubt, Environments, Factor, Finding, Verdict
from invdiff.engine.progress import track
from invdiff.environments.mixture import ROWS_AT_ONCE, SMALLEST_GROUP, Axes, principal_components
from invdiff.environments.named import Attribute, completed, from_labels, from_words
from invdiff.environments.ties import ERROR_RATE, MUST_SHOW, Tie, information, overlap
from invdiff.environments.unnamed import Groups, folds_of, search
from invdiff.environments.views import MOST_EXAMINED, Viewer, stored_views

ENCODER_VIEW = "picture encoder"
MOST_FACTORS = 3
CELL_COST = 0.005
# The error rate is shared between the words and up to three viewers.
SHARE_OF_ERROR = ERROR_RATE / 4
LEAST_CLARITY = 0.4
# The chance that wrong prompts pass for a shortcut.
MISLABELLING_RATE = 0.025
MOSTLY = 0.5
# Labellings that move together by more than this within a prompt describe one thing.
SAME_THING = 0.2
# With fewer samples of a single prompt, even a lean of 85% can hide.
ENOUGH_FOR_A_LEAN = 50


@dataclass(frozen=True)
class Clues:
    """What is known of the samples without a generative model."""

    views: Mapping[str, Tensor] = field(default_factory=dict)
    attributes: Sequence[Attribute] = ()
    labels: Sequence[Factor] = ()
    wanted: list[float] | None = None
    """The mix to aim for, if one attribute is requested and it is not to be even."""
    match: Callable[[], Tensor] | None = None
    """Gives the prompt [N] whose words fit each sample best."""
    guess: Callable[[Tensor], list[str]] | None = None
    """From memberships [N, K] to the nearest words for each group."""

    @property
    def requested(self) -> bool:
        return bool(self.labels) or any(attribute.requested for attribute in self.attributes)


def content_of(views: Mapping[str, Tensor]) -> Tensor:
    """The view with the most detail, which is the likeliest to show what a sample is of."""
    return max(views.values(), key=lambda view: view.shape[1])


def doubt_about(groups: Groups, content: Tensor) -> Doubt:
    exceptions = groups.exceptions
    if exceptions.ordinary.sum() < SMALLEST_GROUP:
        return "no exceptions"
    # Content leaks into any view, so the weaker a tie, the cleaner its groups have to be.
    if exceptions.clarity < max(LEAST_CLARITY, 1 - groups.tie.explained):
        return "borderline"
    return (
        None if exceptions.chance_if_mislabelled(content, folds_of(len(content))) < MISLABELLING_RATE else "mislabelled"
    )


def distinct(one: Groups, other: Groups) -> bool:
    return one is not other and overlap(one.prompts, one.exceptions.labels, other.exceptions.labels) < SAME_THING


def strongest_set(clear: list[Groups], most: int) -> list[Groups]:
    """The distinct sets of groups that say most about the prompts in the fewest cells."""

    def worth(chosen: list[Groups]) -> float:
        cells = combine(torch.stack([one.exceptions.labels for one in chosen], dim=1))
        told = float(information(cross_table(chosen[0].prompts, cells).numpy()))
        clarity = sum(one.exceptions.clarity * one.tie.information for one in chosen)
        clarity /= sum(one.tie.information for one in chosen)
        # Two clean factors beat their product, which has as many cells.
        cost = prod(one.held_out.shape[1] for one in chosen) - len(chosen)
        return told * (1 - cost * CELL_COST) * clarity**2

    ranked = sorted(clear, key=lambda one: -worth([one]))
    sets = [[first] for first in ranked[: 2 * MOST_FACTORS + 2]]
    for chosen in sets:
        for groups in ranked:
            if len(chosen) < most and all(distinct(groups, one) for one in chosen):
                chosen.append(groups)
    return max(sets, key=worth, default=[])


def as_candidates(
    doubts: list[tuple[Groups, Doubt]], viewer: Viewer, views: dict[str, Tensor], order: Tensor, prompts: Tensor
) -> list[Candidate]:
    """Each of the groups for every sample, and not only for those examined, which are the first of `order`."""
    examined, rest = order.tensor_split([viewer.most_rows])
    memberships = [torch.zeros(len(prompts), groups.held_out.shape[1]) for groups, _ in doubts]
    # What is only a lead is not worth a look at every sample.
    parts = [examined, *(rest.split(ROWS_AT_ONCE) if len(rest) and any(not doubt for _, doubt in doubts) else ())]
    for rows in parts:
        part = views if rows is examined else viewer.describe(rows)
        for membership, (groups, _) in zip(memberships, doubts, strict=True):
            membership[rows] = groups.membership(part[groups.view], prompts[rows])
    candidates, names = [], [groups.view for groups, _ in doubts]
    for index, (membership, (groups, doubt)) in enumerate(zip(memberships, doubts, strict=True)):
        membership, counted = membership[:, membership.sum(0).argsort(descending=True)], membership.any(1)
        table = torch.zeros(int(prompts.max()) + 1, membership.shape[1], dtype=torch.long)
        table.index_put_((prompts[counted], membership[counted].argmax(1)), torch.tensor(1), accumulate=True)
        finding = Finding(
            name=f"{groups.view} {index + 1}" if groups.view in names[:index] else groups.view,
            values=list(map(str, range(membership.shape[1]))),
            origin="groups",
            counts=table.tolist(),
            status="open" if doubt else "tied",
            doubt=doubt,
            chance=groups.tie.chance,
            clarity=groups.exceptions.clarity,
            strength=groups.tie.explained * groups.exceptions.clarity,
            free=list(range(len(table))),
        )
        candidates.append(Candidate(finding, membership, counted))
    return candidates


def unnamed_candidates(viewers: Iterable[Viewer], order: Tensor, prompts: Tensor, count: int | None) -> list[Candidate]:
    """The shortcuts of the first viewer that shows any. Failing that, the first one's nearest miss."""
    misses: list[Candidate] = []
    content, prompt_count = None, int(prompts.max()) + 1
    for viewer in viewers:
        rows = order[: viewer.most_rows]
        views = viewer.describe(rows)
        content = principal_components(content_of(views)) if content is None else content
        found = [
            groups
            for name in track(list(views), "Looking for environments")
            for groups in search(name, views[name], prompts[rows], prompt_count, count)
        ]
        tied = [one for one in found if one.tie.chance < SHARE_OF_ERROR / len(found)]
        doubts = [(one, doubt_about(one, content[: len(rows)])) for one in tied if one.tie.holds(SHARE_OF_ERROR)]
        clear = [groups for groups, doubt in doubts if not doubt]
        # The test for wrong prompts has little power. Passed by one cut through an attribute, it holds for all.
        clear += [one for one, doubt in doubts if doubt == "mislabelled" and not all(distinct(one, to) for to in clear)]
        chosen = strongest_set(clear, 1 if count else MOST_FACTORS)
        if chosen:
            return as_candidates([(groups, None) for groups in chosen], viewer, views, order, prompts)
        if doubts and not misses:
            nearest = max(doubts, key=lambda pair: pair[0].tie.explained * (pair[0].exceptions.clarity + LEAST_CLARITY))
            misses = as_candidates([nearest], viewer, views, order, prompts)
    return misses


def repeats(one: Candidate, other: Candidate, prompts: Tensor) -> bool:
    """Whether both are one thing under two descriptions. With no exceptions, only unnamed groups can be told so."""
    both = one.counted & other.counted
    if not both.any():
        return False
    within = prompts[both] if one.finding.origin == other.finding.origin else torch.zeros_like(prompts[both])
    return overlap(within, one.labels[both], other.labels[both]) >= (SAME_THING if within.any() else MOSTLY)


def ranked(candidates: list[Candidate], prompts: Tensor) -> list[Candidate]:
    """Ties, then open questions, then the rest. What only repeats a stronger or a named tie is dropped."""
    statuses, kept = ("tied", "open", "even"), list[Candidate]()

    def rank(one: Candidate) -> tuple[int, float]:
        return statuses.index(one.finding.status), -one.finding.strength

    for one in sorted(candidates, key=lambda one: (rank(one)[0], one.finding.origin == "groups", rank(one))):
        ties = (other for other in kept if other.finding.status == "tied")
        optional = one.finding.status != "even" and not one.finding.requested
        if not (optional and any(repeats(one, other, prompts) for other in ties)):
            kept.append(one)
    return sorted(kept, key=rank)


def is_content(candidate: Candidate, prompts: Tensor, matched: Tensor) -> bool:
    """Whether the prompts' own words sort the samples into these groups about as well as the true prompts do."""
    labels = candidate.labels[candidate.counted]
    by_words, by_prompt = (Tie.of(cross_table(one[candidate.counted], labels)) for one in (matched, prompts))
    return by_words.information >= MOSTLY * by_prompt.information


def hides_a_tie(views: Mapping[str, Tensor], order: Tensor, prompts: Tensor) -> bool:
    """Whether the samples tell their prompts apart at all, or are too few to show it."""
    count, (searched, held) = int(prompts.max()) + 1, folds_of(len(order))
    for view in views.values():
        features = principal_components(view)
        classes = torch.nn.functional.one_hot(prompts[order[searched]], count).float()
        weights = torch.linalg.lstsq(features[searched], classes - classes.mean(0), driver="gelsd").solution
        axis = torch.linalg.svd(features[searched] @ weights, full_matrices=False).Vh[0]
        places = features[held] @ weights @ axis
        if Tie.of(cross_table(prompts[order[held]], (places > places.median()).long())).at_most >= MUST_SHOW:
            return True
    return False


def conclude(candidates: list[Candidate], prompts: Tensor, unsettled: bool) -> Environments:
    findings, count = [one.finding for one in candidates], int(prompts.max()) + 1
    ties = [one for one in candidates if one.finding.status == "tied"]
    leans = any(one.lean is not None and (count == 1 or one.requested) for one in findings)
    if count == 1:
        unsettled = unsettled or len(prompts) < ENOUGH_FOR_A_LEAN or any(one.doubt == "unfit" for one in findings)
    else:
        unsettled = unsettled or any(one.status == "open" for one in findings)
    verdict: Verdict = "found" if ties or leans else "inconclusive" if unsettled else "none"

    listed = balanced = [one for one in candidates if one.finding.requested]
    if not listed:
        # Words always find some slight tie, and each factor thins the cells that a guide learns from.
        least = ties[0].finding.strength / 2 if ties else 0
        listed = [one for one in ties if one.finding.origin == "groups" or one.finding.strength >= least][:MOST_FACTORS]
        # A prompt is balanced in all factors or in none, so a weaker one must not hold the first back.
        first = next((set(one.finding.free) for one in listed if one.finding.free), None)
        balanced = [one for one in listed if first and first <= set(one.finding.free)]
    fixed = {prompt for one in balanced for prompt in set(range(count)).difference(one.finding.free)}
    objection = None
    if verdict == "none":
        objection = "the prompts are alike in all that was looked at"
    elif verdict == "inconclusive":
        objection = "the evidence is inconclusive"
    elif not listed:
        objection = "a lean is balanced only when it is named"
    elif not balanced or len(fixed) == count:
        objection = "no prompt is known to take every value"
    factors, all_factors = (tuple(one.factor for one in some) for some in (balanced, listed))
    return Environments(factors, objection, verdict, tuple(candidates), tuple(sorted(fixed)), all_factors)


def group(
    prompts: Tensor, clues: Clues, count: int | None = None, viewers: Callable[[Tensor], Iterable[Viewer]] | None = None
) -> Environments:
    """`viewers` takes the order in which rows are examined. By default, the only views are those of `clues`."""
    order = torch.randperm(len(prompts))
    sources = iter(viewers(order) if viewers else [Viewer(partial(stored_views, clues.views))])
    tests = len(clues.attributes) + len(clues.labels)
    error_rate = (ERROR_RATE if clues.requested else SHARE_OF_ERROR) / max(1, tests)
    features = principal_components(clues.views[ENCODER_VIEW]) if clues.attributes else torch.empty(0)
    candidates = [from_words(one, features, prompts, error_rate, clues.wanted) for one in clues.attributes]
    if clues.requested:
        views = [] if all(labels.known.all() for labels in clues.labels) else whole_views(next(sources), order)
        for labels in clues.labels:
            filled = None if labels.known.all() else completed(labels, views, prompts)
            candidates.append(from_labels(labels, prompts, error_rate, clues.wanted, filled))
        found = conclude(candidates, prompts, unsettled=False)
        # With a mix to aim for, or one prompt, there is work for a guide without a tie.
        return replace(found, objection=None) if clues.wanted or not prompts.any() else found
    if not prompts.any():
        return conclude(candidates, prompts, unsettled=not candidates)

    first = next(sources)
    # A model's own small pictures show little that the encoder has missed.
    later = () if clues.attributes else sources
    for one in unnamed_candidates(chain([first], later), order, prompts, count):
        if one.finding.status == "tied" or not (
            clues.attributes and clues.match and is_content(one, prompts, clues.match())
        ):
            guesses = clues.guess(one.membership) if clues.guess else []
            candidates.append(replace(one, finding=one.finding.model_copy(update={"guesses": guesses})))
    examined = order[:MOST_EXAMINED]
    blind = not candidates and hides_a_tie(first.describe(examined), examined, prompts)
    return conclude(ranked(candidates, prompts), prompts, unsettled=blind)


def whole_views(viewer: Viewer, order: Tensor) -> list[Tensor]:
    """The main axes of each view, for every sample."""
    axes = {name: Axes.of(view) for name, view in viewer.describe(order[: viewer.most_rows]).items()}
    parts = (viewer.describe(rows) for rows in torch.arange(len(order)).split(ROWS_AT_ONCE))
    projected = [[axes[name](view) for name, view in part.items()] for part in parts]
    return [torch.cat(views) for views in zip(*projected, strict=True)]
