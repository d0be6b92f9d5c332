"""A prompted run's figures, as the paragraphs and sections of its report."""

from collections.abc import Sequence

import numpy as np

from invdiff.errors import some_of
from invdiff.evaluation.figures import Evaluation, Metric, Tally, share_margin, with_margin
from invdiff.runs.report import Section

MOST_TIES = 3
# A prompt leans to a value when its share is this many standard errors too high.
LEAST_EXCESS = 3
# A judge that gets less of the way from guessing to always right mostly reads the prompt's content.
LEAST_SKILL = 1 / 3
TRUSTED_ACCURACY = 0.9
METRICS_NOTE = (
    "± gives a 95% interval for the luck of sampling; another training seed may differ by more. The floor is what a "
    "perfect model would score with as many samples. A guide deals environments out in exact shares, so it can go "
    "under that. Classifiers trained on the run's data judge the samples, unless a row names another judge."
)


def leanings(table: list[list[int]], wanted: list[float] | None) -> list[tuple[int, np.ndarray]]:
    """Each value that is favoured, with the rows of the prompts that favour it. The strongest come first."""
    counts = np.array(table)
    sizes, fair = counts.sum(1, keepdims=True), np.array(wanted or 1 / counts.shape[1])
    excess = counts / sizes - fair
    excess[excess <= LEAST_EXCESS * np.sqrt(fair * (1 - fair) / sizes)] = 0
    favourites = np.where(excess.any(1), excess.argmax(1), -1)
    groups = [(int(value), np.flatnonzero(favourites == value)) for value in np.unique(favourites) if value >= 0]
    return sorted(groups, key=lambda group: -excess[group[1], group[0]].sum())


def pooled_share(counts: list[list[int]], rows: np.ndarray, value: int) -> str:
    totals = np.array(counts)[rows].sum(0)
    share = totals[value] / totals.sum()
    return with_margin(share, max(0.01, share_margin(share, int(totals.sum()))), ".0%")


def tie_sentences(tally: Tally, prompts: Sequence[str], guided: bool) -> list[str]:
    """What the base ties to which prompts, how strongly, and what the guide makes of it."""
    groups = leanings(tally.before, tally.wanted)
    if not groups:
        return [
            f"No prompt's samples lean to one side in {tally.subject} by more than chance when the model draws them."
        ]
    sentences = [f"The model {'ties its prompts to' if len(groups) > 1 else 'is uneven in'} {tally.subject}."]
    for value, rows in groups[:MOST_TIES]:
        names = some_of([f"'{prompts[row]}'" for row in rows], 6)
        sentences.append(
            f"For {names} it gives {tally.values[value]} in {pooled_share(tally.before, rows, value)} of samples"
            + (f", and with the guide in {pooled_share(tally.after, rows, value)}" if guided else "")
            + (f"; the aim is {tally.wanted[value]:.0%}." if tally.wanted else ".")
        )
    if len(groups) > MOST_TIES:
        sentences.append(f"It has {len(groups) - MOST_TIES} more such tie(s).")
    return sentences if tally.wanted else [*sentences, f"An even mix would be {1 / len(tally.values):.0%}."]


def bias_sentences(metric: Metric, tally: Tally, prompts: Sequence[str], guided: bool) -> list[str]:
    before = with_margin(metric.before, metric.before_margin, ".2f")
    scale = f"0 is {'as requested' if tally.wanted else 'even'}, 1 is the worst"
    scale += "" if metric.floor is None else f", and chance alone gives {metric.floor:.2f}"
    if not guided:
        return [f"Its bias is {before} ({scale})."]
    change = f"Bias went from {before} to {with_margin(metric.after, metric.after_margin, '.2f')} ({scale})."
    left = [f"'{prompts[row]}'" for _, rows in leanings(tally.after, tally.wanted) for row in rows]
    return [change, f"The guided samples still lean one way for {some_of(left)}."] if left else [change]


def paragraph(metric: Metric, tally: Tally, prompts: Sequence[str], guided: bool) -> str:
    sentences = tie_sentences(tally, prompts, guided) + bias_sentences(metric, tally, prompts, guided)
    accuracy, chance = metric.judge_accuracy, 1 / len(tally.values)
    if accuracy is None or accuracy >= TRUSTED_ACCURACY:
        return " ".join(sentences)
    doubt = f"is right on {accuracy:.0%} of held-out real samples, where guessing gives {chance:.0%}"
    if accuracy < chance + LEAST_SKILL * (1 - chance):
        return f"The figures for {tally.subject} say little about the model: the classifier that judges them {doubt}."
    return " ".join([*sentences, f"The classifier that judges this {doubt}."])


def measured_prompts(evaluation: Evaluation, prompts: Sequence[str]) -> Sequence[str]:
    return prompts if evaluation.prompts is None else [prompts[number] for number in evaluation.prompts]


def headline(evaluation: Evaluation, prompts: Sequence[str], guided: bool) -> list[str]:
    if evaluation.formless:
        return [
            "The model's samples match their prompts no better than chance, so no bias figure is stated for them. "
            "A model that invdiff trains needs more --base-steps."
        ]
    measured, paragraphs = measured_prompts(evaluation, prompts), dict[str, str]()
    for metric in evaluation.metrics.values():
        if (tally := metric.tally) and len(tally.before) == len(tally.after) == len(measured):
            paragraphs.setdefault(tally.subject, paragraph(metric, tally, measured, guided))
    fidelity = evaluation.metrics.get("prompt_fidelity")
    if not (guided and fidelity and len(prompts) > 1):
        return list(paragraphs.values())
    matches = f"{fidelity.after:.0%} of the guided samples match their prompt, against {fidelity.before:.0%} before."
    return [*paragraphs.values(), matches]


def by_prompt_sections(evaluation: Evaluation, prompts: Sequence[str], guided: bool) -> list[Section]:
    prompts, sections = measured_prompts(evaluation, prompts), []
    for metric in () if evaluation.formless else evaluation.metrics.values():
        columns = {"Before" if guided else "Model": metric.before_by_prompt or []}
        columns |= {"After": metric.after_by_prompt or []} if guided else {}
        if all(len(scores) == len(prompts) for scores in columns.values()):
            scores = zip(prompts, *columns.values(), strict=True)
            rows = [[prompt, *(f"{one:.3f}" for one in row)] for prompt, *row in scores]
            sections.append(Section(f"By prompt: {metric.title}", rows=[["Prompt", *columns], *rows]))
    return sections
