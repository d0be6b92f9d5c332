"""Before and after: what a run's samples look like to judges that took no part in fitting."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from invdiff.classifier import JUDGE_SCHEDULE, Classifier, train_judge
from invdiff.data import Dataset, cross_table, hold_out
from invdiff.environments import Factor, labels_of
from invdiff.hardware import seeded
from invdiff.metrics import NORMAL_QUANTILE, bias_floor, bias_scores, frechet_distance, near_copy_rate, share_interval
from invdiff.rebalancing import even_weights, rebalance
from invdiff.sampling import Sampler

# A margin is half the width of a 95% interval.
BIAS_RESAMPLES, FRECHET_RESAMPLES = 100, 20


class Tally(BaseModel):
    """How often each of `values` was seen under each prompt: [prompts][values]."""

    subject: str
    values: list[str]
    before: list[list[int]]
    after: list[list[int]]
    wanted: list[float] | None = None


class Metric(BaseModel):
    title: str
    before: float
    after: float
    floor: float | None = None
    """What independent draws from a fair model would score at this sample count."""
    before_margin: float | None = None
    after_margin: float | None = None
    before_by_prompt: list[float] | None = None
    after_by_prompt: list[float] | None = None
    judge_accuracy: float | None = None
    """On held-out real samples, with each prompt's values weighted evenly."""
    tally: Tally | None = None
    samples_per_prompt: int | None = None
    """Where an earlier evaluation measured it on another number of samples."""


class Evaluation(BaseModel):
    samples_per_prompt: int
    guidance_scale: float
    prompts: list[int] | None = None
    """The numbers of the prompts measured, which the figures by prompt follow."""
    metrics: dict[str, Metric]
    formless: bool = False
    """Whether the samples show their prompts no more than chance would. Their bias figures then mean nothing."""

    def keep(self, earlier: "Evaluation") -> None:
        """Take over the metrics that were not measured again, such as FID."""
        for key, metric in earlier.metrics.items():
            count = metric.samples_per_prompt or earlier.samples_per_prompt
            other = None if count == self.samples_per_prompt else count
            self.metrics.setdefault(key, metric.model_copy(update={"samples_per_prompt": other}))

    def rows(self, guided: bool = True) -> list[list[str]]:
        """The before/after table as text, its header first. With no guide, both are one column."""
        rows = [["Metric", *(("Before", "After") if guided else ("Model",)), "Floor"]]
        for metric in self.metrics.values():
            figures = [(metric.before, metric.before_margin), (metric.after, metric.after_margin)][: 1 + guided]
            floor = "" if metric.floor is None else f"{metric.floor:.3f}"
            cells = [with_margin(*figure, ".3f") for figure in figures]
            withheld = self.formless and metric.before_by_prompt
            title = metric.title + (f", from {count} samples a prompt" if (count := metric.samples_per_prompt) else "")
            rows.append([title, *(["not stated"] * len(cells) + [""] if withheld else [*cells, floor])])
        return rows


def with_margin(value: float, margin: float | None, form: str) -> str:
    """A figure and, if it is known, its margin."""
    known = margin is not None and math.isfinite(margin)
    return f"{value:{form}} ± {margin:{form.removeprefix('+')}}" if known else f"{value:{form}}"


def share_margin(share: float, count: int) -> float:
    """The longer arm of its interval."""
    low, high = share_interval(share * count, count)
    return max(share - low, high - share)


def bias_margin(counts: Tensor, wanted: Sequence[float] | None = None) -> float:
    """Of the mean bias score, by a bootstrap within each row of `counts` [prompts, values]."""
    sizes, values, generator = counts.sum(1), counts.shape[1], torch.Generator().manual_seed(0)
    drawn = torch.arange(int(sizes.max())) < sizes[:, None]
    prompts = drawn.nonzero()[:, 0]

    def resampled() -> Tensor:
        # One further sample, shared between the values, keeps a unanimous prompt from looking certain.
        seen = torch.multinomial(counts + 1 / values, drawn.shape[1], replacement=True, generator=generator)
        return bias_scores(prompts, seen[drawn], values, wanted).mean()

    return NORMAL_QUANTILE * float(torch.stack([resampled() for _ in range(BIAS_RESAMPLES)]).std())


def frechet_margin(generated: Tensor, real: Tensor) -> float:
    """By a bootstrap of the generated features [N, D]."""
    resamples = np.random.default_rng(0).integers(len(generated), size=(FRECHET_RESAMPLES, len(generated)))
    return NORMAL_QUANTILE * float(np.std([frechet_distance(generated[rows], real) for rows in resamples], ddof=1))


def mix_metric(
    title: str,
    prompts: Sequence[Tensor],
    seen: Sequence[Tensor],
    count: int,
    wanted: list[float] | None = None,
    named: tuple[str, list[str]] | None = None,
) -> Metric:
    """From the prompts [N] asked for and the values [N] seen, before and after.

    `named` is what the values are and what each is called. Given that, the report says the result in words.
    """
    pairs = list(zip(prompts, seen, strict=True))
    before, after = (bias_scores(*pair, count, wanted) for pair in pairs)
    first, second = (cross_table(asked, values, count)[asked.unique()] for asked, values in pairs)
    return Metric(
        title=f"{title} (0 is {'as requested' if wanted else 'even'})",
        before=float(before.mean()),
        after=float(after.mean()),
        floor=None if wanted else bias_floor(len(prompts[1]) // len(after), count),
        before_margin=bias_margin(first, wanted),
        after_margin=bias_margin(second, wanted),
        before_by_prompt=before.tolist(),
        after_by_prompt=after.tolist(),
        tally=Tally(subject=named[0], values=named[1], before=first.tolist(), after=second.tolist(), wanted=wanted)
        if named
        else None,
    )


def share_metric(title: str, shares: Sequence[float], counts: Sequence[int], floor: float | None = None) -> Metric:
    """From shares of `counts` samples, before and after."""
    before, after = map(share_margin, shares, counts)
    return Metric(title=title, before=shares[0], after=shares[1], floor=floor, before_margin=before, after_margin=after)


def frechet_metric(title: str, generated: Sequence[Tensor], real: Tensor, weights: Tensor) -> Metric:
    """From features before and after, and real ones with their weights."""
    fair = real[torch.multinomial(weights, len(generated[1]), True, generator=torch.Generator().manual_seed(0))]
    before, after, floor = (frechet_distance(one, real, weights) for one in (*generated, fair))
    margins = [frechet_margin(one, fair) for one in generated]
    return Metric(
        title=title, before=before, after=after, floor=floor, before_margin=margins[0], after_margin=margins[1]
    )


def beats_chance(right: Tensor, weights: Tensor, chance: float) -> bool:
    """From hits [N], under weights that sum to 1."""
    effective = max(1, int(1 / weights.square().sum()))
    return share_interval(min(1.0, float(weights @ right.float())) * effective, effective)[0] > chance


def draw(sampler: Sampler, prompts: Tensor, seed: int) -> Dataset:
    # A seed that neither fitting nor calibration used.
    samples = sampler.sample(prompts, seed + 10)
    return Dataset(samples, sampler.conditions_of(prompts), prompts, sampler.base.perceive(samples))


def before_and_after(sampler: Sampler, seed: int, per_prompt: int | None = None) -> list[Dataset]:
    """Samples without and with the guide, from the same noise. `seed` is the one that the run was fitted with."""
    kept = sampler.guidance.config.kept if sampler.guidance else ()
    prompts = sampler.trial_prompts(2 * sampler.base.budget.trial_samples, kept, per_prompt)
    before = draw(sampler.unguided(), prompts, seed)
    return [before, draw(sampler, prompts, seed) if sampler.guidance else before]


def evaluate(
    sampler: Sampler,
    drawn: Sequence[Dataset],
    data: Dataset,
    found: Sequence[Factor],
    attributes: Sequence[Factor],
    seed: int,
) -> Evaluation:
    """`drawn` is from `before_and_after`. `attributes` are true labels, if there are any."""
    prompts, metrics = [one.prompts for one in drawn], {}
    wanted = sampler.guidance.config.wanted if sampler.guidance else None

    held = hold_out(data.prompts, seed)
    training, unseen = data[~held], data[held]

    def labelled(factors: Sequence[Factor]) -> Tensor:
        return torch.stack([torch.ones_like(held), *(factor.known for factor in factors)]).all(0)

    def judged(factors: Sequence[Factor]) -> tuple[Classifier, list[Tensor]]:
        with seeded(seed + 11):
            counts = [data.prompt_count, *(len(factor.names) for factor in factors)]
            rows = ~held & labelled(factors)
            some = training if labelled(factors).all() else data[rows]
            draws = rebalance(sampler.base, some, labels_of(factors, len(data))[rows], JUDGE_SCHEDULE.draws)
            judge = train_judge(sampler.base, draws, counts)
        return judge, [judge.label(judge.features(one.perceived)) for one in drawn]

    def accuracy(judge: Classifier, head: int, factor: Factor) -> float | None:
        if not (rows := held & factor.known).any():
            return None
        truths, some = factor.labels[rows], data[rows]
        right = judge.label(judge.features(some.perceived))[:, head] == truths
        return float(even_weights(some.prompts, truths[:, None]) @ right.float())

    judge, seen = judged(found)
    for head, factor in enumerate(found, start=1):
        key = "environment_balance" + (f"_{head}" if head > 1 else "")
        title = f"Balance over environments{f' {head}' if len(found) > 1 else ''}"
        named = factor.source, [f"'{name}'" for name in factor.names]
        if factor.names == list(map(str, range(len(factor.names)))):
            named = f"the environments by {factor.source}", [f"environment {name}" for name in factor.names]
        metrics[key] = mix_metric(title, prompts, [one[:, head] for one in seen], len(factor.names), wanted, named)
        metrics[key].judge_accuracy = accuracy(judge, head, factor)
    for factor in attributes:
        judge, seen = judged([factor])
        key, title = f"bias_{factor.source}", f"Bias in {factor.source}"
        named = factor.source, [f"'{name}'" for name in factor.names]
        metrics[key] = mix_metric(title, prompts, [one[:, 1] for one in seen], len(factor.names), named=named)
        metrics[key].judge_accuracy = accuracy(judge, 1, factor)

    totals = [len(one) for one in drawn]
    matched = [float((one[:, 0] == asked).float().mean()) for one, asked in zip(seen, prompts, strict=True)]
    metrics["prompt_fidelity"] = share_metric("Prompt fidelity", matched, totals)
    labels = labels_of([one for one in attributes if one.known.all()] or found, len(data))
    real, generated = judge.features(data.perceived), [judge.features(one.perceived) for one in drawn]
    distance = frechet_metric(
        "Fréchet distance to evenly drawn data", generated, real, even_weights(data.prompts, labels)
    )
    metrics["frechet_distance"] = distance
    # Prompts can ask for nothing visible. Then only their distance from the real samples gives formless ones away.
    chance = 1 / data.prompt_count
    visible = len(unseen) > 0 and beats_chance(
        judge.label(real[held])[:, 0] == unseen.prompts, even_weights(unseen.prompts, labels[held]), chance
    )
    formless = any(
        share_interval(share * total, total)[0] <= chance and (visible or far > float(real.var(0).sum()))
        for share, total, far in zip(matched, totals, (distance.before, distance.after), strict=True)
    )
    copies = [near_copy_rate(one.samples, training.samples) for one in drawn]
    # In few dimensions, even new real samples often lie this close to one of the training set.
    floor = near_copy_rate(unseen.samples[: totals[1]], training.samples) if len(unseen) else None
    metrics["near_copies"] = share_metric("Near-copies of training samples", copies, totals, floor)
    measured, sizes = prompts[1].unique(return_counts=True)
    return Evaluation(
        samples_per_prompt=int(sizes.max()),
        guidance_scale=sampler.guidance_scale,
        prompts=measured.tolist(),
        metrics=metrics,
        formless=formless,
    )


def paired(figures: Mapping[tuple[str, str], Sequence[float]]) -> dict[str, Metric]:
    """Metrics from (key, title): (before, after)."""
    return {key: Metric(title=title, before=pair[0], after=pair[1]) for (key, title), pair in figures.items()}
