"""The model of a view: features = prompt effect + environment effect + noise, with P(environment | prompt)."""

from dataclasses import dataclass

import torch
from sklearn.cluster import kmeans_plusplus
from torch import Tensor
from torch.nn import functional as F

MOST_DIMENSIONS = 32
# With fewer, a gap between groups can be found in pure noise.
ROWS_PER_DIMENSION = 20
ROWS_AT_ONCE = 10_000
MOST_EXACT_WIDTH = 512
RIDGE = 1e-3
# Samples' worth of belief that a prompt has no effect. Where no prompt has exceptions, it credits the environment.
PROMPT_PRIOR = 3.0
SMALLEST_GROUP = 5


@dataclass(frozen=True)
class Axes:
    """A view's main axes, scaled together so that the first has variance 1."""

    centre: Tensor
    directions: Tensor

    @classmethod
    def of(cls, view: Tensor) -> Axes:
        some = view[:: 1 + len(view) // ROWS_AT_ONCE].float()
        centre, kept = some.mean(0), max(1, min(MOST_DIMENSIONS, len(view) // ROWS_PER_DIMENSION))
        centred = some - centre
        if centred.shape[1] > MOST_EXACT_WIDTH:
            _, deviations, axes = torch.svd_lowrank(centred, 2 * kept)
            return cls(centre, axes[:, :kept] * len(some) ** 0.5 / deviations[0].clamp(min=1e-6))
        variances, axes = torch.linalg.eigh((centred.T @ centred).double() / len(some))
        return cls(centre, (axes[:, -kept:] / variances[-1].clamp(min=1e-12).sqrt()).float())

    def __call__(self, view: Tensor) -> Tensor:
        return torch.cat([(part.float() - self.centre) @ self.directions for part in view.split(ROWS_AT_ONCE)])


def principal_components(view: Tensor) -> Tensor:
    return Axes.of(view)(view)


def totals(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """The sum of each group's rows: [count, D]."""
    return values.new_zeros(count, values.shape[1]).index_add_(0, groups, values)


@dataclass(frozen=True)
class Mixture:
    effects: Tensor
    """[K, D]: each environment's centre."""
    prompt_effects: Tensor
    """[P, D]."""
    precision: Tensor
    """[D, D], of noise and prompt effects together, so that content does not sway `scores`."""
    shares: Tensor
    """[P, K]: P(environment | prompt)."""

    @classmethod
    def fit(
        cls,
        features: Tensor,
        prompts: Tensor,
        membership: Tensor,
        prompt_count: int,
        prompt_prior: float = PROMPT_PRIOR,
    ) -> Mixture:
        """EM's M step, from features [N, D], prompts [N] and soft memberships [N, K].

        An environment's effect is how one prompt's samples differ, so a group that is only some prompts has none.
        """
        cells, sums = (totals(one, prompts, prompt_count) for one in (membership, features))
        sizes, moments = membership.sum(0), membership.T @ features
        shrunk = cells / (cells.sum(1, keepdim=True) + prompt_prior)
        effects = torch.linalg.solve((sizes + RIDGE).diag() - cells.T @ shrunk, moments - shrunk.T @ sums)
        prompt_effects = (sums - cells @ effects) / (cells.sum(1, keepdim=True) + prompt_prior)
        cross = effects.T @ moments
        covariance = (features.T @ features - cross - cross.T + effects.T @ (sizes[:, None] * effects)) / len(features)
        precision = torch.linalg.inv(covariance + RIDGE * torch.eye(len(covariance)))
        return cls(effects, prompt_effects, precision, F.normalize(cells + (sizes + 1) / len(features), p=1, dim=1))

    def scores(self, features: Tensor) -> Tensor:
        """Log-likelihoods [N, K] from the samples alone, up to a constant for each row."""
        directions = self.effects @ self.precision
        return features @ directions.T - (directions * self.effects).sum(1) / 2

    def membership(self, features: Tensor, prompts: Tensor, hints: Tensor | float = 0.0) -> Tensor:
        """EM's E step. `hints` [N, K] are log-likelihoods from elsewhere, such as words or labels."""
        return (self.scores(features) + self.shares.log()[prompts] + hints).softmax(1)


def settle(
    features: Tensor,
    prompts: Tensor,
    membership: Tensor,
    prompt_count: int,
    rounds: int,
    hints: Tensor | None = None,
    prompt_prior: float = PROMPT_PRIOR,
) -> tuple[Mixture, Tensor]:
    """EM from `membership` [N, K]. Without `hints`, groups that dwindle are given up."""
    for _ in range(rounds):
        sizes = membership.sum(0)
        if hints is None and not (large := sizes >= min(SMALLEST_GROUP, float(sizes.max()))).all():
            membership = F.normalize(membership[:, large] + 1e-12, p=1, dim=1)
        mixture = Mixture.fit(features, prompts, membership, prompt_count, prompt_prior)
        before, membership = membership, mixture.membership(features, prompts, 0.0 if hints is None else hints)
        if (before - membership).abs().sum() < 2e-3 * len(features):
            break
    return mixture, membership


def scattered_start(space: Tensor, count: int) -> Tensor:
    """Memberships [N, count] around far-apart rows of `space`."""
    seed = int(torch.randint(2**31, ()))
    _, centres = kmeans_plusplus(space.double().numpy(), count, random_state=seed)
    return F.one_hot(torch.cdist(space, space[centres]).argmin(1), count).float()
