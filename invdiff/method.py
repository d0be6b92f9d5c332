"""From a base model, its data and environments to a guide, by each recipe."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.calibration import Trial, calibrate
from invdiff.checks import harm, loss_gains, lowest_useful_level
from invdiff.classifier import Classifier, train_judge
from invdiff.data import Dataset, combine, cross_table, hold_out
from invdiff.denoiser import Denoiser
from invdiff.environments import Environments, labels_of
from invdiff.errors import InvdiffError
from invdiff.guidance import Guidance, GuideConfig
from invdiff.hardware import seeded
from invdiff.journal import note
from invdiff.objective import paper_risk, released_risk, training_losses
from invdiff.rebalancing import Rebalanced, rebalance
from invdiff.sampling import Sampler
from invdiff.settings import Settings
from invdiff.trainer import train


@dataclass(frozen=True)
class Outcome:
    """`sampler` has a guide unless `refusal` says why the model was left as it was."""

    sampler: Sampler
    refusal: str | None = None
    judge: Classifier | None = None
    """The classifier that calibrated the guide."""


def train_base(denoiser: Denoiser, data: Dataset, steps: int, seed: int) -> None:
    def loss_of(rows: Tensor) -> Tensor:
        clean, conditions = data.samples[rows].to(denoiser.device), data.conditions[rows].to(denoiser.device)
        return training_losses(denoiser, denoiser.predict, clean, conditions).mean()

    with seeded(seed):
        train(denoiser, loss_of, torch.ones(len(data)), denoiser.schedule(steps, "base"), "Training the base")


def pretrain(denoiser: Denoiser, data: Dataset, steps: int, seed: int) -> None:
    """Train a base model, on all but the rows that `debias` holds out under the same seed."""
    train_base(denoiser, data[~hold_out(data.prompts, seed)], steps, seed)


def train_guide(
    base: Denoiser, config: GuideConfig, draws: Rebalanced, membership: Tensor, settings: Settings
) -> Guidance:
    guidance = Guidance(base, config)
    guidance.guide.unfreeze()
    note(config, draws.labels, membership)
    if settings.recipe == "released":
        guidance.guide.encoder.requires_grad_(False)
    risk = released_risk if settings.recipe == "released" else paper_risk

    def loss_of(rows: Tensor) -> Tensor:
        columns = (draws.data.samples, draws.data.conditions, draws.labels, membership)
        clean, conditions, environments, members = (column[rows].to(base.device) for column in columns)
        losses = training_losses(base, guidance.predict, clean, conditions, environments)
        return risk(losses, members, settings.training_penalty)

    train(guidance.guide, loss_of, draws.weights, base.schedule(settings.steps, config.network), "Training the guide")
    return guidance


def base_sampler(base: Denoiser, data: Dataset, settings: Settings) -> Sampler:
    bank = data.condition_bank()
    varied = data.bank is None and not torch.equal(bank[data.prompts], data.conditions)
    return Sampler(base, data.samples.shape[1:], bank, settings.guidance_scale, pool=data if varied else None)


def starting_shares(config: GuideConfig, prompts: Tensor, labels: Tensor, count: int) -> list[list[float]]:
    observed = F.normalize(cross_table(prompts, labels, count).float(), p=1, dim=1).tolist()
    return [mix if prompt in config.kept else list(config.target(count)) for prompt, mix in enumerate(observed)]


def in_proportion(draws: Rebalanced, config: GuideConfig) -> Rebalanced:
    """Even draws, bent to the shares: an exported LoRA must learn the mix, and an unwanted environment is waste."""
    ratios = [
        torch.tensor(factor)[draws.data.prompts, one] for factor, one in zip(config.shares, draws.labels.T, strict=True)
    ]
    return replace(draws, weights=draws.weights * torch.stack(ratios).prod(0))


def debias(
    base: Denoiser,
    data: Dataset,
    environments: Environments,
    settings: Settings,
    wanted: list[float] | None = None,
    kept: Sequence[int] = (),
) -> Outcome:
    """Train a guide for `base`, which must be in eval mode and is not changed. `GuideConfig` explains the rest."""
    sampler = base_sampler(base, data, settings)
    if environments.objection:
        return Outcome(sampler, f"There is nothing to balance: {environments.objection}.")
    kept = sorted({*kept, *environments.fixed})
    if len(kept) == data.prompt_count:
        return Outcome(sampler, "There is nothing to balance: each prompt is kept, or cannot take every value.")
    held = hold_out(data.prompts, settings.seed)
    labels = labels_of(environments.factors, len(data))
    size, delta = settings.training_guide_size, settings.training_delta
    config = GuideConfig(size=size, rank=settings.lora_rank, delta=delta, wanted=wanted, kept=kept)

    with seeded(settings.seed):
        if settings.recipe != "auto":
            draws = Rebalanced(data[~held], labels[~held], torch.ones(int((~held).sum())))
            guidance = train_guide(base, config, draws, environments.factors[0].membership[~held], settings)
            return Outcome(replace(sampler, guidance=guidance))

        if not held.any():
            raise InvdiffError("The auto recipe needs a prompt with 10 or more samples, to hold some out.")
        counts = [len(factor.names) for factor in environments.factors]
        config.shares = [starting_shares(config, data.prompts, *one) for one in zip(labels.T, counts, strict=True)]
        draws = rebalance(base, data[~held], labels[~held], base.schedule(settings.steps, config.network).draws)
        membership = F.one_hot(combine(draws.labels)).float()
        guidance = train_guide(
            base, config, in_proportion(draws, config) if config.rank or wanted else draws, membership, settings
        )
        guided = replace(sampler, guidance=guidance)

        asked = held & (torch.tensor(wanted)[labels[:, 0]] > 0) if wanted else held
        asked = asked if asked.any() else held
        lowest = lowest_useful_level(loss_gains(guidance, data[asked], labels[asked]))
        if lowest is None:
            return Outcome(sampler, "The guide was discarded: it raised the loss on held-out data.")
        config.lowest_level = 0.0 if settings.full else lowest

        judge = train_judge(base, draws, [data.prompt_count, *counts])
        tune_delta = settings.delta is None and not settings.full
        unchanged = calibrate(guided, guidance, judge, settings.seed + 1, tune_delta)
        # Settings that were chosen on one seed's samples are checked on another's.
        before = Trial.run(sampler, judge, config, settings.seed + (1 if unchanged else 2))
        after = unchanged or Trial.run(guided, judge, config, settings.seed + 2)
        reason = harm(before, after, judge, data[held], labels[held])
        return Outcome(sampler, f"The guide was discarded: {reason}.") if reason else Outcome(guided, judge=judge)
