"""What a run tells its user of the data: the verdict, the findings worth showing, and samples that show them."""

import re
from collections.abc import Mapping, Sequence

import torch
from pydantic import Field
from torch import Tensor

from invdiff.data.examples import SAMPLES_PER_VALUE
from invdiff.environments import Candidate, Environments, Factor, Finding, Verdict
from invdiff.environments.named import from_labels
from invdiff.environments.ties import ERROR_RATE, MUST_SHOW, WORTH_REPORTING, Tie
from invdiff.settings.method import MOST_ENVIRONMENTS
from invdiff.settings.options import Validated

MOST_CANDIDATES = 3
EXAMPLES_SHOWN = 7


class Example(Validated):
    row: int
    prompt: int
    value: int


class Reported(Finding):
    environment: bool = False
    """Whether it is among the factors that a fit balances."""
    typical: list[Example] = Field(default_factory=list)
    exceptions: list[Example] = Field(default_factory=list)

    @property
    def table(self) -> Tensor:
        return torch.tensor(self.counts)


class Account(Validated):
    verdict: Verdict
    samples: int
    findings: list[Reported]
    """What the grouper found comes first, and then the labels that were only tabulated."""
    looked_for: list[str]
    """Attributes in which the prompts are alike."""
    fixed: list[int]
    """Prompts that cannot take every environment."""


def in_turns(rows: Tensor, groups: Tensor, sureness: Tensor) -> Tensor:
    """The first few of `rows` when their groups take turns, each offering its surest."""
    rows = rows[sureness[rows].argsort(descending=True, stable=True)]
    rows = rows[groups[rows].argsort(stable=True)]
    ordered = groups[rows].contiguous()
    turns = torch.arange(len(rows)) - torch.searchsorted(ordered, ordered)
    return rows[(turns - sureness[rows] / 2).argsort(stable=True)[:EXAMPLES_SHOWN]]


def reported(candidate: Candidate, prompts: Tensor, environment: bool) -> Reported:
    labels, sureness = candidate.labels, candidate.membership.amax(1)
    table = torch.tensor(candidate.finding.counts)
    usual = (table.argmax(1)[prompts] == labels) & candidate.counted
    # A value is an exception only beside one that at least doubles it.
    rare = (2 * table[prompts, labels] <= table.amax(1)[prompts]) & candidate.counted

    def examples(chosen: Tensor) -> list[Example]:
        rows = in_turns(chosen.nonzero()[:, 0], prompts, sureness).tolist()
        return [Example(row=row, prompt=int(prompts[row]), value=int(labels[row])) for row in rows]

    members = [candidate.counted & (labels == value) for value in range(table.shape[1])]
    return Reported(
        **candidate.finding.model_dump(),
        environment=environment,
        typical=[one for rows in members for one in examples(rows & usual if (rows & usual).any() else rows)],
        exceptions=examples(rare) if candidate.finding.status != "even" else [],
    )


def other_labels(columns: Mapping[str, Sequence[str]], captions: Sequence[str]) -> list[Factor]:
    """The columns that could be an attribute's labels: a few values, which do more than repeat the captions."""
    found: dict[tuple[int, ...], Factor] = {}
    for name, values in columns.items():
        if not 2 <= len(set(values) - {""}) <= min(MOST_ENVIRONMENTS, len(values) // SAMPLES_PER_VALUE):
            continue
        pairs = {(value, caption) for value, caption in zip(values, captions, strict=True) if value}
        stated = all(re.search(rf"\b{re.escape(value)}\b", caption, re.IGNORECASE) for value, caption in pairs)
        if not (stated or 2 < len(pairs) == len(set(values)) == len(set(captions))):
            first: dict[str, int] = {}
            # Of two columns that say the same, the later is more often the one in words.
            found[tuple(first.setdefault(value, len(first)) for value in values)] = Factor.from_values(name, values)
    return list(found.values())


def tabulated(labels: Factor, prompts: Tensor, error_rate: float, declared: bool) -> Candidate:
    """A column that the user has not `declared` an attribute may be anything, such as the subject's class."""
    candidate = from_labels(labels, prompts, error_rate)
    finding, table = candidate.finding, torch.tensor(candidate.finding.counts)
    finding.requested = False
    if not declared and finding.status == "tied":
        if ((table > 0).sum(1) <= 1).all():
            finding.status, finding.doubt = "open", "no exceptions"
        elif not (tie := Tie.of(table)).holds(error_rate, WORTH_REPORTING):
            finding.status, finding.doubt = ("open", "too few") if tie.at_most >= MUST_SHOW else ("even", None)
    return candidate


def account_of(
    environments: Environments, prompts: Tensor, attributes: Sequence[Factor], others: Sequence[Factor] = ()
) -> Account | None:
    """None where no tie was tested for. `attributes` and `others` are labels that the grouper has not seen."""
    if environments.verdict is None:
        return None
    used = {one.name for one in environments.findings if one.origin == "labels"}
    error_rate = ERROR_RATE / max(1, len(attributes) + len(others))
    labels = [
        tabulated(one, prompts, error_rate, declared)
        for factors, declared in ((attributes, True), (others, False))
        for one in factors
        if one.source not in used
    ]
    statuses, verdict = {one.finding.status for one in labels if prompts.any()}, environments.verdict
    if "tied" in statuses:
        verdict = "found"
    elif "open" in statuses and verdict == "none":
        verdict = "inconclusive"

    ties = [one for one in environments.candidates if one.finding.status == "tied" or one.finding.requested]
    rest = [one for one in environments.candidates if one.finding.status != "tied" and not one.finding.requested]
    unsettled = environments.verdict == "inconclusive" and prompts.any()
    nearest = [one for one in rest if unsettled and one.finding.status == "open"]
    nearest = sorted(nearest, key=lambda one: one.finding.origin == "groups")[:MOST_CANDIDATES]
    leans = [one for one in rest if one.finding.lean is not None and all(one is not other for other in nearest)]
    leans.sort(key=lambda one: (not one.finding.of_people, len(one.finding.values)))
    return Account(
        verdict=verdict,
        samples=len(prompts),
        findings=[
            reported(one, prompts, any(one.membership is factor.membership for factor in environments.factors))
            for one in (*ties, *nearest, *leans, *labels)
        ],
        looked_for=[one.finding.subject for one in rest if one.finding.status == "even" or not prompts.any()],
        fixed=list(environments.fixed),
    )
