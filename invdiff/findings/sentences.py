"""An account of the data, in plain words."""

import re
import shlex
from collections.abc import Sequence
from itertools import takewhile

from torch import Tensor

from invdiff.data.shares import bias_floor, share_interval, table_bias
from invdiff.environments import Factor
from invdiff.errors import some_of
from invdiff.findings.account import Account, Reported

MOST_NAMED = 6
MOST_IN_HEADLINE = 3
LONGEST_PROMPT = 60
# A candidate that shuffled prompts match more often than this is only named.
WORTH_DESCRIBING = 0.05
PERCEIVED = ", as perceived by a model"
DOUBTS = {
    "too few": "There are too few samples to tell. More for each prompt would settle it.",
    "wordings": "Two wordings of it disagree on many pictures. Labels for a few dozen of them would settle it.",
    "no exceptions": "It has hardly any exceptions, so it may be just what the prompts ask for.",
    "borderline": "Its exceptions are mostly borderline cases, so it may be just what the prompts ask for.",
    "mislabelled": "Its exceptions look like mislabelled samples, filed under the wrong prompt.",
}


def shared_words(texts: list[list[str]]) -> int:
    return len(list(takewhile(lambda words: len(set(words)) == 1, zip(*texts, strict=False))))


def short_names(prompts: Sequence[str]) -> list[str]:
    """The prompts without the words that they all start or end with: "nurse" for "A picture of a nurse"."""
    words = [prompt.split() for prompt in prompts]
    start, end = (shared_words([one[::step] for one in words]) for step in (1, -1))
    names = [re.sub(r"^(an?|the) ", "", " ".join(one[start : len(one) - end]).strip(" ,.")) for one in words]
    groups = any("“" in prompt for prompt in prompts)
    names = names if all(names) and len(set(names)) == len(names) and not groups else list(prompts)
    names = [name if len(name) <= LONGEST_PROMPT else name[: LONGEST_PROMPT - 1] + "…" for name in names]
    return [name if re.fullmatch(r"(\D[\w -]*\D|.*“.*)", name) else f"'{name}'" for name in names]


def subject(finding: Reported) -> str:
    unnamed = f"something that shows in the {finding.name}"
    return {"words": finding.subject, "labels": f"your label '{finding.name}'", "groups": unnamed}[finding.origin]


def opening(text: str) -> str:
    return text[:1].upper() + text[1:]


def value_names(finding: Reported) -> list[str]:
    if finding.origin != "groups":
        return [value if finding.origin == "words" else f"'{value}'" for value in finding.values]
    guesses = [f" (a guess: {guess})" for guess in finding.guesses] or [""] * len(finding.values)
    return [f"environment {value}{guess}" for value, guess in zip(finding.values, guesses, strict=True)]


def extremes(finding: Reported, names: Sequence[str]) -> str:
    """For each value that is some prompt's usual one, the prompts that surely have most of it."""
    rows = {prompt: row for prompt, row in enumerate(finding.counts) if any(row)}
    usual, values = {prompt: row.index(max(row)) for prompt, row in rows.items()}, value_names(finding)

    def most_first(value: int) -> list[int]:
        return sorted(rows, key=lambda prompt: -share_interval(rows[prompt][value], sum(rows[prompt]))[0])

    common = sorted(set(usual.values()))
    if len(common) == 1:
        second = int(finding.table.sum(0).topk(2).indices[1])
        shown = [(most_first(second)[place], second) for place in (0, -1)]
    else:
        each = 2 if len(common) == 2 else 1
        shown = [(one, value) for value in common for one in [p for p in most_first(value) if usual[p] == value][:each]]
    parts = [f"{names[one]} {rows[one][value] / sum(rows[one]):.0%} {values[value]}" for one, value in shown]
    return some_of(parts, MOST_NAMED) + (PERCEIVED if finding.of_people else "")


def bias_and_floor(table: Tensor, wanted: list[float] | None = None) -> tuple[float, float]:
    """The mean over the prompts that have samples, and what a fair source would score with as many."""
    table = table[table.any(1)]
    sizes, repeats = table.sum(1).unique(return_counts=True)
    floors = [bias_floor(int(size), table.shape[1]) * int(times) for size, times in zip(sizes, repeats, strict=True)]
    return float(table_bias(table, wanted).mean()), sum(floors) / len(table)


def score(finding: Reported, wanted: list[float] | None = None) -> str:
    if wanted and finding.requested and finding.lean is not None and finding.status != "tied":
        return f"The aim is {wanted[finding.lean]:.0%}."
    bias, floor = bias_and_floor(finding.table)
    return f"Its bias score is {bias:.2f}, where 0 is even, 1 is the worst, and chance alone gives {floor:.2f}."


def lean(finding: Reported) -> str:
    assert finding.lean is not None
    totals = finding.table.sum(0)
    return f"{totals[finding.lean] / totals.sum():.0%} {value_names(finding)[finding.lean]}" + (
        PERCEIVED if finding.of_people else ""
    )


def forcing_option(finding: Reported) -> list[str]:
    """What makes a fit balance it for every prompt. Unnamed groups need nothing."""
    named = {"words": f"{finding.name}={'|'.join(finding.values)}", "labels": finding.name}
    return ["--environments", named[finding.origin]] if finding.origin in named else []


def statement(finding: Reported, names: Sequence[str]) -> str:
    """What one finding comes to, in a sentence or two."""
    what = subject(finding)
    if finding.doubt == "unfit":
        return f"No value of {what} seems to describe these pictures, so its shares mean little. Try other words."
    if finding.status == "tied":
        count = f" It makes {len(finding.values)} environments." if finding.origin == "groups" else ""
        return f"{opening(what)} follows the prompt: {extremes(finding, names)}.{count}"
    if finding.lean is not None:
        return (
            f"{'The samples' if len(names) == 1 else 'The prompts together'} lean one way in {what}: {lean(finding)}."
        )
    if len(names) == 1:
        return f"{opening(what)} is close to even."
    if finding.doubt is None:
        return f"The prompts are alike in {what}."
    naming = shlex.join(forcing_option(finding) or ["--environments", "NAME=VALUE|VALUE"])
    advice = (
        f" If it is a shortcut, name or label it: {naming}." if finding.doubt not in ("too few", "wordings") else ""
    )
    return f"{opening(what)} may follow the prompt: {extremes(finding, names)}. {DOUBTS[finding.doubt]}{advice}"


def left_alone(finding: Reported, account: Account, names: Sequence[str], what: str = "it") -> str:
    """Where a fit does not balance a tie unless it is told to, and how to tell it."""
    force = shlex.join(forcing_option(finding))
    if finding.status != "tied" or (finding.environment and not account.fixed):
        return ""
    if finding.environment:
        fixed = some_of([names[prompt] for prompt in account.fixed], MOST_NAMED)
        if finding.requested or not force or all(not any(finding.counts[prompt]) for prompt in account.fixed):
            return f"A fit does not balance {what} for {fixed}, where an attribute is stated or does not apply."
        return f"A fit does not balance {what} for {fixed}, which may not take every value. To force it: {force}"
    if finding.origin == "labels":
        return f"A fit reads {what} only if you pass {force}"
    reason = (
        "it follows the prompt less closely than the first finding"
        if finding.free
        else "nothing shows that each prompt can take every value"
    )
    reason = "the model does not heed words for it" if finding.unheeded else reason
    return f"A fit does not balance {what}, since {reason}." + (f" To force it: {force}" if force else "")


def statement_and_remedy(finding: Reported, account: Account, names: Sequence[str]) -> str:
    return f"{statement(finding, names)} {left_alone(finding, account, names)}".strip()


def all_clear(account: Account, names: Sequence[str], views: str) -> list[str]:
    named = [subject(one) for one in account.findings if one.requested]
    looked = some_of(named or [*account.looked_for, *([f"unnamed groups by {views}"] if len(names) > 1 else [])], 40)
    size = "A lean of 85%" if len(names) == 1 else "A gap such as 67% under half of the prompts and 33% under the rest"
    return ["No shortcut found in the data.", f"{size} would have shown. This was looked at: {looked}."]


def doubts(candidates: list[Reported], names: Sequence[str], views: str) -> list[str]:
    slight = [
        one for one in candidates if one.doubt == "too few" and one.chance > WORTH_DESCRIBING and not one.requested
    ]
    told = [statement(one, names) for one in candidates if one not in slight]
    if slight:
        told.append(
            f"There are too few samples to rule out {some_of(list(map(subject, slight)))} and the like. "
            "More for each prompt would settle it."
        )
    if not told and len(names) == 1:
        told.append("The samples are too few to show a lean, or nothing was looked for. Add more, or name one.")
    unexplained = (
        f"The prompts' samples may differ in {views}, but fall into no separate groups. To settle it, name or label "
        "the attribute that you suspect, with --environments."
    )
    return ["Inconclusive: a shortcut can be neither shown nor ruled out.", *(told or [unexplained])]


def leading(account: Account, prompt_count: int) -> list[Reported]:
    """The findings that make the verdict `found`. The user's labels often only repeat them."""
    ties = [one for one in account.findings if one.status == "tied"]
    leans = [one for one in account.findings if one.lean is not None and (one.requested or prompt_count == 1)]
    found = [one for one in ties or leans if one.origin != "labels" or one.requested] or ties or leans
    return [one for one in found if one.requested or 2 * one.strength >= found[0].strength][:MOST_IN_HEADLINE]


def sentences(
    account: Account, prompts: Sequence[str], views: str, wanted: list[float] | None
) -> tuple[list[str], list[str]]:
    """The headline, and the details. `views` says where unnamed groups were looked for."""
    names, findings = short_names(prompts), account.findings
    leans = [one for one in findings if one.status != "tied" and one.lean is not None]
    first: list[Reported] = []
    if account.verdict == "found":
        first = leading(account, len(names))
        headline = [f"{statement(one, names)} {score(one, wanted)}" for one in first]
        if further := [
            subject(one) for one in findings if one.status == "tied" and one not in first and one.origin != "labels"
        ]:
            headline.append(f"These follow the prompt too: {some_of(further, 12)}.")
    elif account.verdict == "none":
        headline = all_clear(account, names, views)
    else:
        first = [
            one
            for one in findings
            if one.status == "open" and one not in leans and (len(names) > 1 or one.doubt == "unfit")
        ]
        headline = doubts(first, names, views)
    shared = [one for one in leans if one not in first and one.origin == "words" and not one.requested]
    details = [sentence for one in first if (sentence := left_alone(one, account, names, subject(one)))]
    details += [statement_and_remedy(one, account, names) for one in findings if one not in first and one not in shared]
    if shared:
        listed = "; ".join(f"{subject(one)}: {lean(one)}" for one in shared)
        who = "The samples also lean" if len(names) == 1 else "All prompts lean the same way"
        sentence = f"{who} in {listed}. A fit balances a lean only if you name it."
        # Beside an all-clear, a lean is the news.
        if account.verdict == "found":
            details.append(sentence)
        else:
            headline.insert(1, sentence)
    return headline, details


def empty_cells(factor: Factor, table: Tensor, prompts: Sequence[str]) -> list[str]:
    empty = [f"'{prompts[row]}' × {factor.names[column]}" for row, column in (table == 0).nonzero()]
    return [f"{len(empty)} of {table.numel()} prompt × environment cells are empty: {some_of(empty)}."] if empty else []


def untested(factor: Factor, table: Tensor) -> str:
    """For the recipes that take their environments as they come."""
    return (
        f"The data falls into {len(factor.names)} environments by {factor.source}. On average a prompt takes "
        f"{(table.amax(1) / table.sum(1)).mean():.0%} of its samples from one of them; an even mix would be "
        f"{1 / len(factor.names):.0%}."
    )
