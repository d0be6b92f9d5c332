"""How evenly values are shared out under each prompt, and the weights that would even them."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.data import combine, cross_table

NORMAL_QUANTILE = 1.96


def table_bias(table: Tensor, wanted: Sequence[float] | None = None) -> Tensor:
    """For each row of counts [prompts, values], the mean |freq(i) − freq(j)| over pairs of values, over its largest.

    So 1 is the worst score, and an even mix scores 0 or, given `wanted`, that mix does.
    """

    def unevenness(frequencies: Tensor) -> Tensor:
        excess = frequencies - torch.tensor(wanted or 0)
        return (excess[:, :, None] - excess[:, None]).abs().sum((1, 2))

    # The worst is to show only the least wanted value.
    worst = unevenness(torch.eye(table.shape[1])[[wanted.index(min(wanted)) if wanted else 0]])
    return unevenness(F.normalize(table.float(), p=1, dim=1)) / worst.clamp(min=1)


def bias_scores(prompts: Tensor, values: Tensor, count: int, wanted: Sequence[float] | None = None) -> Tensor:
    """`table_bias` for each prompt that occurs, from samples [N] of `count` values."""
    return table_bias(cross_table(prompts.unique(return_inverse=True)[1], values, count), wanted)


def share_interval(hits: float, count: int) -> tuple[float, float]:
    """Wilson's 95% interval, which does not vanish at 0 or 1."""
    share, pull = hits / count, NORMAL_QUANTILE**2 / count
    centre, arm = share + pull / 2, (pull * share * (1 - share) + pull**2 / 4) ** 0.5
    return max(0.0, (centre - arm) / (1 + pull)), min(1.0, (centre + arm) / (1 + pull))


def bias_floor(samples: int, count: int) -> float:
    """The expected bias score of `samples` independent draws from an even mix of `count` values."""
    from scipy.stats import binom  # Slow to import, and sampling does without it.

    # Condition on m, the draws that fall on one given pair: E|n_i − n_j| is then a coin's mean distance.
    drawn = torch.arange(1, samples + 1).numpy()
    distances = drawn * binom.pmf((drawn - 1) // 2, drawn - 1, 0.5)
    return float(binom.pmf(drawn, samples, 2 / count) @ distances) / samples * count / 2


def even_weights(prompts: Tensor, labels: Tensor) -> Tensor:
    """Weights [N], summing to 1, that are equal over prompts and over each prompt's cells of labels [N, F]."""
    cells = combine(torch.column_stack([prompts, labels]))
    weights = 1 / (cells.bincount()[cells] * (cross_table(prompts, cells) > 0).sum(1)[prompts])
    return weights / weights.sum()
