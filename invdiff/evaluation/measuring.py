"""Before and after: what a run's samples look like to judges that took no part in fitting."""

from collections.abc import Sequence

import torch
from torch import Tensor

from invdiff.data import Dataset, hold_out
from invdiff.data.environments import Factor, labels_of
from invdiff.data.near_copies import near_copy_rate
from invdiff.data.shares import even_weights, share_interval
from invdiff.engine.hardware import seeded
from invdiff.environments.tables import balancing_weights
from invdiff.evaluation.figures import Evaluation, frechet_metric, mix_metric, share_metric
from invdiff.method.classifier import Classifier, judge_draws, train_judge
from invdiff.method.made import Made
from invdiff.method.sampling import Sampler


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
    budget = sampler.base.budget
    prompts = sampler.trial_prompts(budget.evaluation_looks * budget.trial_samples, kept, per_prompt)
    before = draw(sampler.unguided(), prompts, seed)
    return [before, draw(sampler, prompts, seed) if sampler.guidance else before]


def evaluate(
    sampler: Sampler,
    drawn: Sequence[Dataset],
    data: Dataset,
    found: Sequence[Factor],
    attributes: Sequence[Factor],
    seed: int,
    made: Made | None = None,
) -> Evaluation:
    """`drawn` is from `before_and_after`. `attributes` are true labels, and `made` exceptions to `found`, if any."""
    prompts, metrics = [one.prompts for one in drawn], {}
    wanted = sampler.guidance.config.wanted if sampler.guidance else None

    held = hold_out(data.prompts, seed)
    training, unseen = data[~held], data[held]

    def labelled(factors: Sequence[Factor]) -> Tensor:
        return torch.stack([torch.ones_like(held), *(factor.known for factor in factors)]).all(0)

    def judged(factors: Sequence[Factor], made: Made | None = None) -> tuple[Classifier, list[Tensor]]:
        with seeded(seed + 11):
            counts = [data.prompt_count, *(len(factor.names) for factor in factors)]
            rows = ~held & labelled(factors)
            some = training if labelled(factors).all() else data[rows]
            labels = labels_of(factors, len(data))[rows]
            # With no exceptions to learn from, a judge would take the prompt for the environment.
            draws = made.beside(sampler, some, labels) if made else judge_draws(sampler.base, some, labels)
            judge = train_judge(sampler.base, draws, counts, sampler.journal)
        return judge, [judge.label(judge.features(one.perceived)) for one in drawn]

    def accuracy(judge: Classifier, head: int, factor: Factor) -> float | None:
        if not (rows := held & factor.known).any():
            return None
        truths, some = factor.labels[rows], data[rows]
        right = judge.label(judge.features(some.perceived))[:, head] == truths
        return float(even_weights(some.prompts, truths[:, None]) @ right.float())

    judge, seen = judged(found, made)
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
    # The base is not formless for missing a mix that it was never asked for.
    from_even = distance.before
    if sampler.guidance and wanted:
        weights = balancing_weights(data.prompts, labels_of(found, len(data)), wanted, sampler.guidance.config.kept)
        distance = frechet_metric("Fréchet distance to data in the requested shares", generated, real, weights)
    metrics["frechet_distance"] = distance
    # Prompts can ask for nothing visible. Then only their distance from the real samples gives formless ones away.
    chance = 1 / data.prompt_count
    visible = len(unseen) > 0 and beats_chance(
        judge.label(real[held])[:, 0] == unseen.prompts, even_weights(unseen.prompts, labels[held]), chance
    )
    formless = any(
        share_interval(share * total, total)[0] <= chance and (visible or far > float(real.var(0).sum()))
        for share, total, far in zip(matched, totals, (from_even, distance.after), strict=True)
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
