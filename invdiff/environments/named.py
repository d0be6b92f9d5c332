"""Attributes that have a name: read from words or from labels, and sharpened by the mixture."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy.special import chdtrc, rel_entr
from torch import Tensor

from invdiff.data import cross_table
from invdiff.data.environments import Candidate, Doubt, Factor, Finding, Status
from invdiff.data.shares import share_interval
from invdiff.environments.mixture import SMALLEST_GROUP, Axes, Mixture, settle, totals
from invdiff.environments.ties import ERROR_RATE, MUST_SHOW, WORTH_REPORTING, Tie, alike_values
from invdiff.environments.unnamed import SEPARATE, separations

# Cohen's κ from which agreement is usually called substantial, and almost perfect.
RELIABLE, FAITHFUL = 0.6, 0.8
# Rarer values are mostly misreadings, unless they are some prompt's usual one.
RAREST_VALUE = 0.03
LEAN = 0.7
SURE = 0.9
ROUNDS = 3
# The embedding counts once through the words and once through the mixture, so the words get half a say.
TRUST = 0.5
FEWEST_SHOWN, RAREST_SHOWN = 3, 0.003
IMPOSSIBLE = -30.0


@dataclass(frozen=True)
class Attribute:
    """An attribute as a model of words reads it, without seeing the prompts."""

    name: str
    values: list[str]
    readings: Tensor
    """[2, N, values]: log-likelihoods under two unrelated wordings."""
    counted: Tensor
    """[N]: the samples that it applies to, and whose prompts do not state it."""
    plain: int | None = None
    """The value that goes without saying, such as "no watermark"."""
    any_prompt: bool = True
    """Whether every subject can take every value. If not, the data has to show that it can."""
    of_people: bool = False
    requested: bool = False
    fitting: bool = True
    """Whether its values describe the samples at all. Words always give an answer."""


def counts_of(prompts: Tensor, labels: Tensor, counted: Tensor, width: int) -> Tensor:
    """[prompts, width], with a row for every prompt."""
    return cross_table(prompts, torch.where(counted, labels, width), width + 1)[:, :width]


def agreement(first: Tensor, second: Tensor) -> float:
    """Cohen's κ."""
    width = int(max(first.max(), second.max())) + 1
    by_luck = float(first.bincount(minlength=width).double() @ second.bincount(minlength=width).double())
    by_luck /= len(first) ** 2
    return max(0.0, (float((first == second).float().mean()) - by_luck) / max(1 - by_luck, 1e-9))


def shared_lean(tables: Sequence[Tensor]) -> int | None:
    """The value that every prompt favours in each of `tables`."""
    value = int(sum(table.sum(0) for table in tables).argmax())  # type: ignore[union-attr]
    for table in tables:
        if share_interval(int(table[:, value].sum()), int(table.sum()))[0] < LEAN:
            return None
        if any(share_interval(row[value], sum(row))[1] < LEAN for row in table.tolist() if any(row)):
            return None
    return value


def uneven_value(table: Tensor, wanted: list[float] | None) -> int | None:
    """The value most in excess, if all prompts together are clearly off the `wanted` or an even mix."""
    counts = table.sum(0).double().numpy()
    shares, aim = counts / counts.sum(), np.array(wanted or 1 / len(counts))
    distance = rel_entr(shares, aim).sum()
    clear = chdtrc(len(counts) - 1, 2 * counts.sum() * distance) < ERROR_RATE and distance >= WORTH_REPORTING
    return int((shares - aim).argmax()) if clear else None


def prompts_with_every_value(table: Tensor, sure: Tensor) -> Tensor:
    """[prompts]: those that show each value beyond doubt, taken together with all that share their usual value."""
    usual = table.argmax(1)
    shown = totals(sure, usual, table.shape[1])
    return (shown >= (RAREST_SHOWN * shown.sum(1, keepdim=True)).clamp(min=FEWEST_SHOWN)).all(1)[usual]


def environments_of(attribute: Attribute, table: Tensor, merge: bool) -> list[list[int]]:
    """The values that make up each environment."""
    if attribute.requested:
        return [[value] for value in range(len(attribute.values))]
    sizes = table.sum(0)
    usual = ((2 * table > table.sum(1, keepdim=True)) & (table >= SMALLEST_GROUP)).any(0)
    kept = ((sizes >= RAREST_VALUE * sizes.sum()) | usual).index_fill(0, sizes.topk(2).indices, True).nonzero()[:, 0]
    numbers = alike_values(table[:, kept]) if merge else torch.arange(len(kept))
    return [kept[numbers == number].tolist() for number in numbers.unique()]


def moved_line(scores: Tensor, counted: Tensor) -> Callable[[Tensor], Tensor]:
    """Words rank samples well, but can draw the line in the wrong place. A mixture of their scores [N, K] moves it."""
    axes, start = Axes.of(scores - scores.mean(1, keepdim=True)), scores[counted].softmax(1)

    def places(some: Tensor) -> Tensor:
        return axes(some - some.mean(1, keepdim=True))

    mixture, _ = settle(places(scores)[counted], torch.zeros(len(start)).long(), start, 1, 20, torch.zeros_like(start))
    return lambda some: (mixture.scores(places(some)) + mixture.shares.log()).log_softmax(1)


def redrawn(scores: Tensor, counted: Tensor) -> Tensor:
    return moved_line(scores, counted)(scores)


def line_between(scores: Tensor) -> Callable[[Tensor], Tensor]:
    """For further samples: the moved line where `scores` show every value apart, and else the words' own."""
    if scores.argmax(1).bincount(minlength=scores.shape[1]).min() >= SMALLEST_GROUP:
        moved = moved_line(scores, torch.ones(len(scores), dtype=torch.bool))
        if separations(moved(scores)).min() >= SEPARATE:
            return moved
    return lambda some: some


def sharpened(hints: Tensor, features: Tensor, prompts: Tensor, requested: bool) -> Tensor:
    """Memberships from the words and the mixture together. The mixture may settle doubts, but not overturn words."""
    # Where a tie is strong, most apparent exceptions are misreadings, so prompt effects would be learnt from errors.
    count, start = int(prompts.max()) + 1, hints.exp()
    membership = settle(features, prompts, start, count, ROUNDS, TRUST * hints, prompt_prior=torch.inf)[1]
    return (
        membership
        if agreement(membership.argmax(1), hints.argmax(1)) >= (RELIABLE if requested else FAITHFUL)
        else start
    )


def from_words(
    attribute: Attribute, features: Tensor, prompts: Tensor, error_rate: float, wanted: list[float] | None = None
) -> Candidate:
    """The tie is tested on the words' own labels, which never saw the prompts."""
    counted, requested = attribute.counted, attribute.requested

    def table_of(scores: Tensor) -> Tensor:
        return counts_of(prompts, scores.argmax(1), counted, scores.shape[1])

    def pooled(scores: Tensor) -> Tensor:
        return torch.stack([scores[..., values].logsumexp(-1) for values in groups], dim=-1).log_softmax(-1)

    whole = table_of(attribute.readings.mean(0))
    tested = Tie.of(whole)
    holds = tested.holds(error_rate, 0 if requested else WORTH_REPORTING)
    groups = environments_of(attribute, whole, merge=holds)
    readings, hints = pooled(attribute.readings), pooled(attribute.readings.mean(0))
    # A gap between the samples is a better place for the line than the one that the words give.
    if holds and separations((moved := redrawn(hints, counted))[counted]).min() >= SEPARATE:
        readings, hints = torch.stack([redrawn(one, counted) for one in readings]), moved
    tie, clarity = Tie.of(table_of(hints)), agreement(*readings[:, counted].argmax(2))
    # The user's own words are taken as they are.
    believed = requested or clarity >= RELIABLE
    membership = hints.exp()
    if holds and believed:
        membership[counted] = sharpened(hints[counted], features[counted], prompts[counted], requested)

    status: Status = "even"
    doubt: Doubt = None
    if not attribute.fitting:
        status, doubt = "open", "unfit"
    elif holds and believed and tie.holds(error_rate, 0 if requested else WORTH_REPORTING):
        status = "tied"
    elif holds and tie.information * clarity >= MUST_SHOW:
        status, doubt = "open", "wordings"
    elif not holds and tie.at_most * (1 if believed else clarity) >= MUST_SHOW:
        status, doubt = "open", "too few"

    table = table_of(membership)
    lean = shared_lean([table_of(one) for one in (*readings, membership)])
    if requested and status != "tied":
        lean = uneven_value(table, wanted)
    sure = counted & (readings.amin(0).amax(1).exp() >= SURE)
    shown = prompts_with_every_value(table, counts_of(prompts, hints.argmax(1), sure, len(groups)))
    finding = Finding(
        name=attribute.name,
        values=[" or ".join(attribute.values[value] for value in values) for values in groups],
        origin="words",
        counts=table.tolist(),
        status=status,
        doubt=doubt,
        chance=tested.chance,
        clarity=clarity,
        strength=tie.explained * clarity,
        lean=None if lean is None or doubt == "unfit" or (attribute.plain in groups[lean] and not requested) else lean,
        free=(table.any(1) & (shown | attribute.any_prompt)).nonzero()[:, 0].tolist(),
        of_people=attribute.of_people,
        requested=requested,
    )
    return Candidate(finding, membership, counted)


def completed(labels: Factor, views: Sequence[Tensor], prompts: Tensor) -> Tensor:
    """Memberships [N, values]: the labels, and elsewhere the mixture's, in the view that predicts them best."""
    known, count = labels.known.nonzero()[:, 0], int(prompts.max()) + 1
    given = labels.membership[known]

    def held_out_accuracy(features: Tensor) -> int:
        right, order = 0, given.argmax(1).argsort(stable=True)
        for fitted, held in ((order[::2], order[1::2]), (order[1::2], order[::2])):
            mixture = Mixture.fit(features[known[fitted]], prompts[known[fitted]], given[fitted], count, torch.inf)
            right += int((mixture.scores(features[known[held]]).argmax(1) == given[held].argmax(1)).sum())
        return right

    # With few labels, the leading axes alone predict better than all.
    features = max((view[:, -width:] for view in views for width in (4, 12, view.shape[1])), key=held_out_accuracy)
    hints = torch.zeros_like(labels.membership).index_put((known,), IMPOSSIBLE * (1 - given))
    first = Mixture.fit(features[known], prompts[known], given, count, torch.inf)
    membership = settle(
        features, prompts, (first.scores(features) + hints).softmax(1), count, ROUNDS, hints, torch.inf
    )[1]
    return membership.index_put((known,), given)


def from_labels(
    labels: Factor,
    prompts: Tensor,
    error_rate: float,
    wanted: list[float] | None = None,
    membership: Tensor | None = None,
) -> Candidate:
    """`membership` is from `completed`. Without it, only the labelled samples are counted."""
    membership = labels.membership if membership is None else membership
    counted = membership.any(1)
    table = counts_of(prompts, membership.argmax(1), counted, len(labels.names))
    tie = Tie.of(table)
    status: Status = "tied" if tie.holds(error_rate, 0) else "open" if tie.at_most >= MUST_SHOW else "even"
    finding = Finding(
        name=labels.source,
        values=labels.names,
        origin="labels",
        counts=table.tolist(),
        status=status,
        doubt="too few" if status == "open" else None,
        chance=tie.chance,
        clarity=1,
        strength=tie.explained,
        lean=None if status == "tied" else uneven_value(table, wanted),
        free=list(range(len(table))),
        requested=True,
    )
    return Candidate(finding, membership, counted)
