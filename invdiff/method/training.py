"""Training a base, and training a guide for it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.data import Dataset, combine, hold_out
from invdiff.denoiser.model import Denoiser
from invdiff.engine.hardware import seeded
from invdiff.engine.journal import NO_JOURNAL, Journal
from invdiff.engine.trainer import train
from invdiff.method.guidance import Guidance, GuideConfig
from invdiff.method.objective import paper_risk, released_risk, training_losses
from invdiff.method.rebalancing import Draws
from invdiff.settings.method import Settings


def train_base(base: Denoiser, data: Dataset, steps: int, seed: int, journal: Journal = NO_JOURNAL) -> None:
    def loss_of(rows: Tensor) -> Tensor:
        clean, conditions = data.samples[rows].to(base.device), data.conditions[rows].to(base.device)
        return training_losses(base, base.predict, clean, conditions).mean()

    with seeded(seed):
        train(base, loss_of, torch.ones(len(data)), base.schedule(steps, "base"), "Training the base", journal)


def pretrain(base: Denoiser, data: Dataset, steps: int, seed: int, journal: Journal = NO_JOURNAL) -> None:
    """Train a base model, on all but the rows that `debias` holds out under the same seed."""
    train_base(base, data[~hold_out(data.prompts, seed)], steps, seed, journal)


def in_proportion(draws: Draws, config: GuideConfig) -> Tensor:
    """Even weights, bent to the shares: an exported LoRA must learn the mix, and an unwanted environment is waste."""
    ratios = [
        torch.tensor(factor)[draws.data.prompts, one] for factor, one in zip(config.shares, draws.labels.T, strict=True)
    ]
    return draws.weights * torch.stack(ratios).prod(0)


def train_guide(
    base: Denoiser, config: GuideConfig, draws: Draws, settings: Settings, journal: Journal = NO_JOURNAL
) -> Guidance:
    guidance = Guidance(base, config)
    guidance.guide.unfreeze()
    if not settings.rules.trains_encoder:
        guidance.guide.encoder.requires_grad_(False)
    risk = released_risk if settings.rules.averages_environments else paper_risk
    membership = F.one_hot(combine(draws.labels)).float() if draws.membership is None else draws.membership
    weights = in_proportion(draws, config) if config.rank or config.wanted else draws.weights
    journal.depend_on(config, draws.labels, membership)

    def loss_of(rows: Tensor) -> Tensor:
        columns = (draws.data.samples, draws.data.conditions, draws.labels, membership)
        clean, conditions, environments, members = (column[rows].to(base.device) for column in columns)
        losses = training_losses(base, guidance.predict, clean, conditions, environments)
        return risk(losses, members, settings.training_penalty)

    train(
        guidance.guide, loss_of, weights, base.schedule(settings.steps, config.network), "Training the guide", journal
    )
    return guidance
