"""Environments where no two conditions are alike: groups of samples that the base finds equally hard."""

from functools import partial

import torch
from sklearn.cluster import KMeans
from torch import Tensor

from invdiff.batches import in_batches
from invdiff.data import Dataset
from invdiff.denoiser import Denoiser
from invdiff.environments.clusters import SMALLEST_CLUSTER_SHARE
from invdiff.environments.result import Factor
from invdiff.objective import denoising_losses

# At high noise the loss shows what the base expects from the condition alone.
LEVELS = (1.0, 0.7)
DEFAULT_COUNT = 3


def find_regimes(denoiser: Denoiser, data: Dataset, count: int | None = None) -> Factor:
    def profile(clean: Tensor, conditions: Tensor) -> Tensor:
        loss_at = partial(denoising_losses, denoiser, denoiser.predict, clean, conditions)
        return torch.stack([loss_at(clean.new_full((len(clean),), one), torch.randn_like(clean)) for one in LEVELS], 1)

    losses = in_batches(profile, denoiser.device, data.samples, data.conditions)
    # Without a ceiling, a handful of outliers would take a cluster for themselves.
    losses = losses.minimum(losses.quantile(1 - SMALLEST_CLUSTER_SHARE, dim=0))
    seed = int(torch.randint(2**31, ()))
    labels = KMeans(count or DEFAULT_COUNT, n_init=3, random_state=seed).fit_predict(losses.numpy())
    return Factor.from_labels("difficulty", torch.from_numpy(labels))
