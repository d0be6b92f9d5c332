"""Environments where no two conditions are alike: groups of samples that the base finds equally hard."""

from functools import partial

import torch
from torch import Tensor

from invdiff.data import Dataset
from invdiff.data.environments import Factor
from invdiff.denoiser import Denoiser
from invdiff.engine.batches import in_batches
from invdiff.engine.hardware import seed_for, seeded
from invdiff.environments.mixture import principal_components, scattered_start, settle
from invdiff.method.objective import denoising_losses

# At high noise the loss shows what the base expects from the condition alone.
LEVELS = (1.0, 0.7)
DEFAULT_COUNT = 3
CEILING = 0.99


def find_regimes(denoiser: Denoiser, data: Dataset, count: int | None = None, seed: int = 0) -> Factor:
    def profile(clean: Tensor, conditions: Tensor) -> Tensor:
        loss_at = partial(denoising_losses, denoiser, denoiser.predict, clean, conditions)
        return torch.stack([loss_at(clean.new_full((len(clean),), one), torch.randn_like(clean)) for one in LEVELS], 1)

    with seeded(seed_for("grouping", seed)):
        losses = in_batches(profile, denoiser.device, data.samples, data.conditions)
        # Without a ceiling, a handful of outliers would take a cluster for themselves.
        features = principal_components(losses.minimum(losses.quantile(CEILING, dim=0)))
        start = scattered_start(features, count or DEFAULT_COUNT)
    _, membership = settle(features, data.prompts, start, data.prompt_count, rounds=20)
    return Factor.from_labels("difficulty", membership.argmax(1))
