"""Before and after: what a run's samples look like to judges that took no part in fitting."""

from collections.abc import Mapping, Sequence

from pydantic import BaseModel
from torch import Tensor

from invdiff.classifier import JUDGE_SCHEDULE, Classifier, train_judge
from invdiff.data import Dataset, hold_out
from invdiff.environments import Factor, labels_of
from invdiff.hardware import seeded
from invdiff.metrics import bias_floor, bias_scores, frechet_distance, near_copy_rate
from invdiff.rebalancing import even_weights, rebalance
from invdiff.sampling import Sampler


class Metric(BaseModel):
    title: str
    before: float
    after: float
    floor: float | None = None
    """What independent draws from a fair model would score at this sample count."""
    before_by_prompt: list[float] | None = None
    after_by_prompt: list[float] | None = None


class Evaluation(BaseModel):
    samples_per_prompt: int
    guidance_scale: float
    prompts: list[int] | None = None
    """The numbers of the prompts measured, which the figures by prompt follow."""
    metrics: dict[str, Metric]

    def rows(self) -> list[list[str]]:
        """The before/after table as text, its header first."""
        rows = [["Metric", "Before", "After", "Floor"]]
        for metric in self.metrics.values():
            figures = (metric.before, metric.after, metric.floor)
            rows.append([metric.title, *("" if figure is None else f"{figure:.3f}" for figure in figures)])
        return rows


def mix_metric(
    title: str, prompts: Sequence[Tensor], seen: Sequence[Tensor], count: int, wanted: list[float] | None = None
) -> Metric:
    """From the prompts [N] asked for and the values [N] seen, before and after."""
    before, after = (bias_scores(*pair, count, wanted) for pair in zip(prompts, seen, strict=True))
    return Metric(
        title=f"{title} (0 is {'as requested' if wanted else 'even'})",
        before=float(before.mean()),
        after=float(after.mean()),
        floor=None if wanted else bias_floor(len(prompts[1]) // len(after), count),
        before_by_prompt=before.tolist(),
        after_by_prompt=after.tolist(),
    )


def draw(sampler: Sampler, prompts: Tensor, seed: int) -> Dataset:
    # A seed that neither fitting nor calibration used.
    samples = sampler.sample(prompts, seed + 10)
    return Dataset(samples, sampler.bank[prompts], prompts, sampler.base.perceive(samples))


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

    def judged(factors: Sequence[Factor]) -> tuple[Classifier, list[Tensor]]:
        with seeded(seed + 11):
            counts = [data.prompt_count, *(len(factor.names) for factor in factors)]
            draws = rebalance(sampler.base, data, labels_of(factors, len(data)), JUDGE_SCHEDULE.draws)
            judge = train_judge(sampler.base, draws, counts)
        return judge, [judge.label(judge.features(one.perceived)) for one in drawn]

    judge, seen = judged(found)
    for head, factor in enumerate(found, start=1):
        key = "environment_balance" + (f"_{head}" if head > 1 else "")
        title = f"Balance over environments{f' {head}' if len(found) > 1 else ''}"
        metrics[key] = mix_metric(title, prompts, [one[:, head] for one in seen], len(factor.names), wanted)
    for factor in attributes:
        judge, seen = judged([factor])
        values = [one[:, 1] for one in seen]
        metrics[f"bias_{factor.source}"] = mix_metric(f"Bias in {factor.source}", prompts, values, len(factor.names))

    real = judge.features(data.perceived)
    weights = even_weights(data.prompts, labels_of(attributes or found, len(data)))
    training = data.samples[~hold_out(data.prompts, seed)]
    metrics |= paired(
        {
            ("prompt_fidelity", "Prompt fidelity"): [
                float((one[:, 0] == asked).float().mean()) for one, asked in zip(seen, prompts, strict=True)
            ],
            ("frechet_distance", "Fréchet distance to evenly drawn data"): [
                frechet_distance(judge.features(one.perceived), real, weights) for one in drawn
            ],
            ("near_copies", "Near-copies of training samples"): [
                near_copy_rate(one.samples, training) for one in drawn
            ],
        }
    )
    measured, sizes = prompts[1].unique(return_counts=True)
    return Evaluation(
        samples_per_prompt=int(sizes.max()),
        guidance_scale=sampler.guidance_scale,
        prompts=measured.tolist(),
        metrics=metrics,
    )


def paired(figures: Mapping[tuple[str, str], Sequence[float]]) -> dict[str, Metric]:
    """Metrics from (key, title): (before, after)."""
    return {key: Metric(title=title, before=pair[0], after=pair[1]) for (key, title), pair in figures.items()}
