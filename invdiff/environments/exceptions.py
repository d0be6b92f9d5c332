"""Whether unnamed groups are an attribute, or only the content that the prompts ask for.

The evidence lies in the exceptions: samples in a group that their prompt seldom uses, such as a waterbird on land.
Under a shortcut they are ordinary members of that group, they occur under many prompts, and they still show their own
prompt's content. Under a split by content they are borderline cases, odd ones out of a few prompts, or mislabelled.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from scipy.special import ndtr, pdtrc
from torch import Tensor
from torch.nn import functional as F

from invdiff.data import cross_table
from invdiff.environments.mixture import RIDGE, Mixture, totals
from invdiff.environments.ties import displaced_share

MOST_COMPARED = 1000
STAND_INS = 8


@dataclass(frozen=True)
class Exceptions:
    """From log-likelihoods [N, K] that each sample got without its prompt, from a mixture that never saw it."""

    scores: Tensor
    prompts: Tensor

    @cached_property
    def labels(self) -> Tensor:
        return self.scores.argmax(1)

    @cached_property
    def table(self) -> Tensor:
        return cross_table(self.prompts, self.labels, self.scores.shape[1])

    @cached_property
    def lifts(self) -> Tensor:
        """[prompts, K]: under 1 in a rare cell."""
        return F.normalize(self.table.float(), p=1, dim=1) / (self.table.sum(0) / self.table.sum()).clamp(min=1e-9)

    @cached_property
    def rare(self) -> Tensor:
        return self.lifts[self.prompts, self.labels] < 1

    @cached_property
    def deep(self) -> Tensor:
        """[N, K]: whether a sample is nearer to its group's centre than to the border with each other group."""
        margins = self.scores.amax(1, keepdim=True) - self.scores
        usual = totals(margins, self.labels, margins.shape[1]) / self.table.sum(0).clamp(min=1)[:, None]
        return margins >= usual[self.labels] / 2

    @cached_property
    def ordinary(self) -> Tensor:
        return self.rare & self.deep.gather(1, self.lifts.argmax(1)[self.prompts, None])[:, 0]

    @cached_property
    def _rare_cells(self) -> tuple[Tensor, Tensor, Tensor]:
        """For each rare cell: its samples, its ordinary ones, and its share of those if they fell evenly."""
        ordinary = torch.zeros_like(self.table).index_put((self.prompts, self.labels), self.ordinary.long(), True)
        room = (self.table.sum(1, keepdim=True) * self.table.sum(0))[self.lifts < 1]
        return self.table[self.lifts < 1], ordinary[self.lifts < 1], room / room.sum().clamp(min=1)

    @property
    def typicality(self) -> float:
        """The share of exceptions that are ordinary, with every rare cell that has any counted equally."""
        found, ordinary, _ = self._rare_cells
        return float((ordinary / found)[found > 0].mean().nan_to_num())

    @property
    def spread(self) -> float:
        """How many rare cells hold a third of their due of ordinary exceptions, against the number that luck gives."""
        _, ordinary, shares = self._rare_cells
        due = (shares * ordinary.sum()).numpy()
        chances = pdtrc(due // 3, due)
        # A shortfall within one deviation is luck, which would otherwise favour fewer groups.
        filled = (ordinary.numpy() > due / 3).sum() + (chances * (1 - chances)).sum() ** 0.5
        return min(1.0, float(filled / max(chances.sum(), 1e-9)))

    @cached_property
    def clarity(self) -> float:
        """From 0 to 1. The last factor is the share of the tie that borderline samples could not account for."""
        borderline = float((~self.deep.all(1)).float().mean())
        return self.typicality * self.spread**2 * max(0.0, 1 - borderline / max(displaced_share(self.table), 1e-9))

    def _wins(self, distances: Tensor, rows: Tensor, claimed: Tensor) -> Tensor:
        """How often the `claimed` prompt is nearer than one that is usual in the row's group. From [R, prompts × K]."""
        within = distances.unflatten(1, self.table.shape)[torch.arange(len(rows)), :, self.labels[rows]]
        rivals = F.normalize((self.table * (self.lifts >= 1)).float(), p=1, dim=0).T[self.labels[rows]]
        return ((within.gather(1, claimed[:, None]) < within) * rivals).sum(1)

    def chance_if_mislabelled(self, content: Tensor, folds: tuple[slice, slice]) -> float:
        """A paired test: exceptions should look more like their own prompt than others of their group do."""
        count, width = self.table.shape
        cells, members, leads = self.prompts * width + self.labels, F.one_hot(self.labels, width).float(), []
        for fitted, held in (folds, folds[::-1]):
            model = Mixture.fit(content[fitted], self.prompts[fitted], members[fitted], count)
            # A cell's mean is trusted once it has as many samples as there are dimensions.
            prior, added = content.shape[1], (model.prompt_effects[:, None] + model.effects).flatten(0, 1)
            sizes = cells[fitted].bincount(minlength=count * width)[:, None]
            means = (totals(content[fitted], cells[fitted], count * width) + prior * added) / (sizes + prior)
            noise = content[fitted] - means[cells[fitted]]
            whiten = torch.linalg.cholesky(torch.linalg.inv(noise.T @ noise / len(noise) + RIDGE * torch.eye(prior)))
            unseen = torch.arange(len(cells))[held]
            rows = unseen[self.ordinary[held]][:MOST_COMPARED]
            # Each row's stand-ins are what it would be if it were mislabelled: usual samples of its group.
            odds = (members[held] * ~self.rare[held, None]).T + 1e-9
            drawn = torch.multinomial(odds, STAND_INS * MOST_COMPARED, replacement=True).view(width, STAND_INS, -1)
            stand_ins = unseen[drawn[self.labels[rows], :, torch.arange(len(rows))]].T
            own, *others = (
                self._wins(torch.cdist(content[some] @ whiten, means @ whiten), some, self.prompts[rows])
                for some in (rows, *stand_ins)
            )
            leads.append(own - torch.stack(others).mean(0))
        lead = torch.cat(leads)
        return float(ndtr(-float(lead.sum() / lead.norm().clamp(min=1e-9))))
