"""A run's figures before and after, with their margins, as metrics.json keeps them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor

from invdiff.data import cross_table
from invdiff.data.shares import NORMAL_QUANTILE, bias_floor, bias_scores, share_interval
from invdiff.evaluation.metrics import frechet_distance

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

    def keep(self, earlier: Evaluation) -> None:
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
    return NORMAL_QUANTILE * float(
        np.std([frechet_distance(generated[rows], real) for rows in torch.tensor(resamples)], ddof=1)
    )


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
    before, after = map(share_margin, shares, counts, strict=True)
    return Metric(title=title, before=shares[0], after=shares[1], floor=floor, before_margin=before, after_margin=after)


def frechet_metric(title: str, generated: Sequence[Tensor], real: Tensor, weights: Tensor) -> Metric:
    """From features before and after, and real ones with their weights."""
    fair = real[torch.multinomial(weights, len(generated[1]), True, generator=torch.Generator().manual_seed(0))]
    before, after, floor = (frechet_distance(one, real, weights) for one in (*generated, fair))
    margins = [frechet_margin(one, fair) for one in generated]
    return Metric(
        title=title, before=before, after=after, floor=floor, before_margin=margins[0], after_margin=margins[1]
    )


def paired(figures: Mapping[tuple[str, str], Sequence[float]]) -> dict[str, Metric]:
    """Metrics from (key, title): (before, after)."""
    return {key: Metric(title=title, before=pair[0], after=pair[1]) for (key, title), pair in figures.items()}
