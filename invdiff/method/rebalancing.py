"""Even draws from every prompt × environment cell, without wearing out the few samples of a rare one."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from invdiff.data import Dataset, combine, cross_table
from invdiff.data.shares import even_weights
from invdiff.denoiser import Denoiser, Translator
from invdiff.engine.storage import MOST_BYTES_IN_MEMORY

# A guide that sees a sample much more often than this starts to copy it.
MOST_REPEATS = 40
# Where translation works, cells are filled until even draws show each sample about this often.
TRANSLATED_REPEATS = 2
# A translator must bring samples this close to real exceptions, and close this much of the gap to them.
WIDEST_GAP = 0.13
LEAST_GAP_CLOSED = 0.75
COMPARED = 300
# What tells translated environments apart must tell this share of real samples apart too.
LEAST_TRANSFER = 0.95
# Of data too large for memory, a translator is fitted to this many samples of each environment.
MOST_FITTED = 2000


def first_rows(chosen: Tensor, most: int) -> Tensor:
    return chosen.nonzero()[:most, 0]


def limit_repeats(weights: Tensor, draws: int) -> Tensor:
    """Clip the weights of the samples that `draws` draws would show too often, and share out the excess."""
    ceiling = max(MOST_REPEATS / draws, 3 / len(weights))
    scale = 1.0
    for _ in range(100):
        scale /= float((weights * scale).clamp(max=ceiling).sum())
    return (weights * scale).clamp(max=ceiling)


def gap_to_exceptions(translate: Translator, data: Dataset, environments: Tensor) -> float:
    """How much farther real exceptions lie from translated samples than those do from each other.

    It is about 0 when translated samples could pass for real ones, and infinite with nothing to compare.
    """
    table = cross_table(data.prompts, environments)
    ratios = []
    for prompt, wanted in table.nonzero():
        home = table[prompt].argmax()
        usual = data.samples[first_rows((data.prompts == prompt) & (environments == home), COMPARED)]
        if wanted == home or len(usual) < 8:
            continue
        real = data.samples[first_rows((data.prompts == prompt) & (environments == wanted), COMPARED)].flatten(1)
        translated = translate(usual, home.expand(len(usual)), wanted.expand(len(usual))).flatten(1)
        probes, pool = translated.tensor_split([len(translated) // 4])
        ratios.append(torch.cdist(real, pool).amin(1) / torch.cdist(probes, pool).amin(1).mean())
    return float(torch.cat(ratios).mean()) - 1 if ratios else torch.inf


def transfer(denoiser: Denoiser, translate: Translator, data: Dataset, environments: Tensor) -> float:
    """The balanced accuracy on real samples of a rule learnt from samples translated to random environments.

    It is low where a translator changes only a side effect: a forest made blue is no lake.
    """
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from sklearn.metrics import balanced_accuracy_score

    def described(samples: Tensor) -> np.ndarray:
        return torch.cat(list(denoiser.summarise(denoiser.perceive(samples)).values()), dim=1).numpy()

    generator = torch.Generator().manual_seed(0)
    rows = torch.randperm(len(data), generator=generator)[:MOST_FITTED]
    real, own = data.samples[rows], environments[rows]
    wanted = own[torch.randperm(len(own), generator=generator)]
    rule = LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto").fit(
        described(translate(real, own, wanted)), wanted
    )
    return float(balanced_accuracy_score(own, rule.predict(described(real))))


def trusted_translator(denoiser: Denoiser, data: Dataset, environments: Tensor) -> Translator | None:
    rows: Tensor | slice = slice(None)
    if data.samples.nbytes > MOST_BYTES_IN_MEMORY:
        rows = torch.cat([first_rows(environments == one, MOST_FITTED) for one in environments.unique()])
    translate = denoiser.fit_translator(data[rows].samples, environments[rows])
    if translate is None:
        return None
    gap = gap_to_exceptions(translate, data, environments)
    untranslated = gap_to_exceptions(lambda samples, *_: samples, data, environments)
    close = gap < min(WIDEST_GAP, (1 - LEAST_GAP_CLOSED) * untranslated)
    return translate if close and transfer(denoiser, translate, data, environments) >= LEAST_TRANSFER else None


@dataclass(frozen=True)
class Draws:
    """The real rows, then any translated ones, with labels [N, factors] and draw weights [N]."""

    data: Dataset
    labels: Tensor
    weights: Tensor
    membership: Tensor | None = None
    """The paper's W [N, E], where it is not just the cells of `labels`."""


def fill_thin_cells(
    denoiser: Denoiser, data: Dataset, labels: Tensor, factor: int, draws: int
) -> tuple[Dataset, Tensor]:
    """Top up the cells too small for even draws with samples translated from their prompt's other cells."""
    environments = labels[:, factor]
    others = torch.column_stack([data.prompts, labels[:, :factor], labels[:, factor + 1 :]])
    groups = combine(others)
    table = cross_table(groups, environments)
    quota = draws / table.numel()
    thin = (table * TRANSLATED_REPEATS < quota) & (table < table.amax(1, keepdim=True) / 2)
    if not thin.any() or (table.sum(0) == 0).any():
        return data, labels
    translate = trusted_translator(denoiser, data, environments)
    if translate is None:
        return data, labels
    sources, wanted = [], []
    for group, environment in thin.nonzero():
        donors = ((groups == group) & (environments != environment)).nonzero()[:, 0]
        sources.append(donors[torch.randperm(len(donors))[: 1 + int(quota / TRANSLATED_REPEATS)]])
        wanted.append(environment.expand(len(sources[-1])))
    rows = torch.cat([torch.arange(len(data)), *sources])
    filled, labels, added = data[rows], labels[rows], slice(len(data), None)
    labels[added, factor] = torch.cat(wanted)
    filled.samples[added] = translate(filled.samples[added], environments[rows[added]], labels[added, factor])
    return filled, labels


def rebalance(denoiser: Denoiser, data: Dataset, labels: Tensor, draws: int) -> Draws:
    for factor in range(labels.shape[1]):
        data, labels = fill_thin_cells(denoiser, data, labels, factor, draws)
    return Draws(data, labels, limit_repeats(even_weights(data.prompts, labels), draws))
