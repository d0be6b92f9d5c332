"""Before and after: what a run's samples look like to judges that took no part in fitting."""

from collections.abc import Sequence

from pydantic import BaseModel
from torch import Tensor

from invdiff.classifier import JUDGE_SCHEDULE, Classifier, train_judge
from invdiff.data import Dataset, hold_out
from invdiff.environments import Factor, labels_of
from invdiff.hardware import seeded
from invdiff.metrics import bias_floor, bias_scores, frechet_distance, near_copy_rate
from invdiff.rebalancing import even_weights, rebalance
from invdiff.sampling import Sampler

DEFAULT_SAMPLES = 2000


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
    metrics: dict[str, Metric]

    def rows(self) -> list[list[str]]:
        """The before/after table as text, its header first."""
        rows = [["Metric", "Before", "After", "Floor"]]
        for metric in self.metrics.values():
            figures = (metric.before, metric.after, metric.floor)
            rows.append([metric.title, *("" if figure is None else f"{figure:.3f}" for figure in figures)])
        return rows


def mix_metric(title: str, prompts: Tensor, before: Tensor, after: Tensor, count: int) -> Metric:
    before, after = (bias_scores(prompts, seen, count) for seen in (before, after))
    return Metric(
        title=title,
        before=float(before.mean()),
        after=float(after.mean()),
        floor=bias_floor(len(prompts) // len(before), count),
        before_by_prompt=before.tolist(),
        after_by_prompt=after.tolist(),
    )


def evaluate(
    sampler: Sampler,
    data: Dataset,
    found: Sequence[Factor],
    attributes: Sequence[Factor],
    seed: int,
    per_prompt: int | None = None,
) -> Evaluation:
    """`attributes` are true labels, if there are any. `seed` is the one that the run was fitted with."""
    per_prompt = per_prompt or max(20, DEFAULT_SAMPLES // data.prompt_count)
    prompts = sampler.each_prompt(per_prompt)
    # Seeds that neither fitting nor calibration used.
    before = sampler.unguided().sample(prompts, seed + 10)
    after = sampler.sample(prompts, seed + 10) if sampler.guidance else before
    metrics = {}

    def judged(factors: Sequence[Factor]) -> tuple[Classifier, list[Tensor]]:
        with seeded(seed + 11):
            counts = [data.prompt_count, *(len(factor.names) for factor in factors)]
            draws = rebalance(sampler.base, data, labels_of(factors, len(data)), JUDGE_SCHEDULE.draws)
            judge = train_judge(sampler.base, draws, counts)
        return judge, [judge.label(judge.features(samples)) for samples in (before, after)]

    judge, seen = judged(found)
    for head, factor in enumerate(found, start=1):
        key = "environment_balance" + (f"_{head}" if head > 1 else "")
        title = f"Balance over environments{f' {head}' if len(found) > 1 else ''} (0 is even)"
        metrics[key] = mix_metric(title, prompts, seen[0][:, head], seen[1][:, head], len(factor.names))
    for factor in attributes:
        judge, seen = judged([factor])
        title = f"Bias in {factor.source} (0 is even)"
        metrics[f"bias_{factor.source}"] = mix_metric(title, prompts, seen[0][:, 1], seen[1][:, 1], len(factor.names))

    real = judge.features(data.samples)
    weights = even_weights(data.prompts, labels_of(attributes or found, len(data)))
    training = data.samples[~hold_out(data.prompts, seed)]
    figures = {
        ("prompt_fidelity", "Prompt fidelity"): [float((one[:, 0] == prompts).float().mean()) for one in seen],
        ("frechet_distance", "Fréchet distance to evenly drawn data"): [
            frechet_distance(judge.features(samples), real, weights) for samples in (before, after)
        ],
        ("near_copies", "Near-copies of training samples"): [near_copy_rate(one, training) for one in (before, after)],
    }
    metrics |= {key: Metric(title=title, before=pair[0], after=pair[1]) for (key, title), pair in figures.items()}
    return Evaluation(samples_per_prompt=per_prompt, guidance_scale=sampler.guidance_scale, metrics=metrics)
