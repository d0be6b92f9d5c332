"""The paper's soft matrix W, and the variant in its authors' code."""

from collections.abc import Callable

import torch
from torch import Tensor

from invdiff.data import Dataset
from invdiff.data.environments import Factor
from invdiff.denoiser import Denoiser
from invdiff.engine.batches import in_batches
from invdiff.method.objective import denoising_losses, environment_losses
from invdiff.settings.recipes import Recipe

DEFAULT_COUNT = 4
LEVELS_AVERAGED = 4
ASCENT_STEPS = 300


def paper_objective(losses: Tensor, membership: Tensor, dispersion: float) -> Tensor:
    """Var(L_e) + ω·min(L_e), from losses [N] and W [N, E]."""
    by_environment = environment_losses(losses, membership)
    return by_environment.var(correction=0) + dispersion * by_environment.min()


def released_objective(losses: Tensor, membership: Tensor, dispersion: float) -> Tensor:
    """std(L_e) + ω·min(W_ne·loss_n), the minimum running over all N×E entries."""
    spread = environment_losses(losses, membership).std(correction=0)
    return spread + dispersion * (membership * losses[:, None]).min()


def maximise(objective: Callable[[Tensor], Tensor], rows: int, count: int) -> Tensor:
    logits = torch.randn(rows, count, requires_grad=True)
    # The gradients scale with 1/N, far below Adam's usual ε.
    optimizer = torch.optim.Adam([logits], lr=0.05, eps=1e-15, maximize=True)
    for _ in range(ASCENT_STEPS):
        optimizer.zero_grad()
        objective(logits.softmax(1)).backward()
        optimizer.step()
    return logits.detach().softmax(1)


def mean_losses(denoiser: Denoiser, clean: Tensor, conditions: Tensor) -> Tensor:
    levels = (torch.arange(1, LEVELS_AVERAGED + 1)[:, None] - torch.rand(len(clean))) / LEVELS_AVERAGED
    losses = [
        denoising_losses(denoiser, denoiser.predict, clean, conditions, level, torch.randn_like(clean))
        for level in levels.to(clean.device)
    ]
    return torch.stack(losses).mean(0)


def released_losses(denoiser: Denoiser, clean: Tensor, conditions: Tensor) -> Tensor:
    """As released: one random level, and the prediction compared with the clean sample, not the target."""
    level = 1 - torch.rand(len(clean), device=clean.device)
    noisy = denoiser.add_noise(clean, torch.randn_like(clean), level)
    return denoiser.loss(denoiser.predict(noisy, level, conditions), clean, conditions)


def soft_factor(denoiser: Denoiser, data: Dataset, recipe: Recipe, count: int | None, dispersion: float) -> Factor:
    measure = released_losses if recipe.groups_by_clean_loss else mean_losses
    objective = released_objective if recipe.disperses_entries else paper_objective
    losses = in_batches(lambda *batch: measure(denoiser, *batch), denoiser.device, data.samples, data.conditions)
    count = count or DEFAULT_COUNT
    membership = maximise(lambda weights: objective(losses, weights, dispersion), len(data), count)
    return Factor("denoising loss", [str(index) for index in range(count)], membership)
