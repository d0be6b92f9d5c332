"""The denoising loss, and the risks that the recipes build from it."""

from collections.abc import Callable

import torch
from torch import Tensor

from invdiff.denoiser import Denoiser
from invdiff.engine.batches import split_losses

Predictor = Callable[[Tensor, Tensor, Tensor], Tensor]

EMPTY_CONDITION_SHARE = 0.1
# Below 1, this favours high noise, where content and environment are decided.
LEVEL_SKEW = 0.6


def draw_levels(count: int, device: torch.device) -> Tensor:
    """Stratified noise levels [count] in (0, 1]."""
    quantiles = (torch.arange(1, count + 1, device=device) - torch.rand(count, device=device)) / count
    return quantiles**LEVEL_SKEW


def denoising_losses(
    denoiser: Denoiser, predict: Predictor, clean: Tensor, conditions: Tensor, level: Tensor, noise: Tensor
) -> Tensor:
    """Each sample's ‖target − prediction‖², as a mean over its values: [B]."""
    prediction = predict(denoiser.add_noise(clean, noise, level), level, conditions)
    return denoiser.loss(prediction, denoiser.target(clean, noise, level), conditions)


def training_losses(
    denoiser: Denoiser, predict: Callable[..., Tensor], clean: Tensor, conditions: Tensor, *more: Tensor
) -> Tensor:
    """Losses [B] at random noise, with some conditions emptied to teach classifier-free guidance.

    `more` are further inputs of `predict`, with a row for each sample.
    """

    def losses_of(clean: Tensor, conditions: Tensor, level: Tensor, noise: Tensor, *more: Tensor) -> Tensor:
        return denoising_losses(denoiser, lambda *inputs: predict(*inputs, *more), clean, conditions, level, noise)

    empty = denoiser.null_conditions(conditions)
    if empty is not None:
        emptied = torch.rand(len(clean), device=clean.device) < EMPTY_CONDITION_SHARE
        conditions = torch.where(emptied.view(-1, *[1] * (conditions.ndim - 1)), empty, conditions)
    level = draw_levels(len(clean), clean.device)
    return split_losses(losses_of, clean, conditions, level, torch.randn_like(clean), *more)


def environment_losses(losses: Tensor, membership: Tensor) -> Tensor:
    """L_e = Σ_n W_ne·loss_n / N_e, from losses [N] and W [N, E], for each environment that has members."""
    sizes = membership.sum(0)
    return (losses @ membership)[sizes > 0] / sizes[sizes > 0]


def paper_risk(losses: Tensor, membership: Tensor, penalty: float) -> Tensor:
    """The sample mean + λ·Var(L_e)."""
    return losses.mean() + penalty * environment_losses(losses, membership).var(correction=0)


def released_risk(losses: Tensor, membership: Tensor, penalty: float) -> Tensor:
    """The mean of the environments' means + λ·Var(L_e)."""
    by_environment = environment_losses(losses, membership)
    return by_environment.mean() + penalty * by_environment.var(correction=0)
