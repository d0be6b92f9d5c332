"""Whether a partition is a shortcut, or only the content that the prompts ask for.

The evidence lies in the exceptions: samples in an environment that their prompt seldom uses, such as a
waterbird on land. Under a shortcut they are ordinary members of that environment, they occur under many
prompts, and they still show their own prompt's content. Under a split by content they are borderline
cases, odd ones out of a few prompts, or mislabelled.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.data import combine, cross_table
from invdiff.environments.clusters import Partition, follows_prompts

# A cell is rare when its prompt uses the environment less than this fraction as often as prompts do on average.
RARE = 0.8
FEWEST_EXCEPTIONS = 8
# An exception is ordinary when its margin is at least this fraction of its environment's median.
ORDINARY_MARGIN = 0.6
# A semantic view shows content too, in which an exception differs from the rest of its environment.
SEMANTIC_MARGIN = 0.5
# It also splits a prompt that covers two subjects. So each environment must hold this share of some prompt.
SEMANTIC_HOME_SHARE = 2 / 3
# Clarity is the share of exceptions that are ordinary, times their spread cubed. Spread over a few rare cells
# proves little, so the bar is this times 1 + 1/√cells.
LEAST_CLARITY = 0.42
# In nats. Two environments at 40:60 and 60:40 give 0.02.
LEAST_INFORMATION = 0.02
LEAST_CONTENT_Z = 3.0
MOST_COMPARED = 1000
LEAST_SPREAD_WITHIN = 0.75
ALIKE = "the prompts use its clusters almost alike"


def rare_cells(table: Tensor) -> Tensor:
    shares = F.normalize(table.float(), p=1, dim=1)
    return shares < RARE * shares.mean(0)


def information(table: Tensor) -> float:
    """Mutual information of prompt and environment, with every prompt counted equally."""
    shares = F.normalize(table.float(), p=1, dim=1)
    return float(torch.special.entr(shares.mean(0)).sum() - torch.special.entr(shares).sum(1).mean())


def uncertainty(known: Tensor, labels: Tensor) -> float:
    """The conditional entropy H(labels | known)."""
    joint = cross_table(known, labels) / len(labels)
    return float(torch.special.entr(joint).sum() - torch.special.entr(joint.sum(1)).sum())


def displaced_share(table: Tensor) -> float:
    """The share of samples that would have to change environment for every prompt to have the same mix."""
    shares = F.normalize(table.float(), p=1, dim=1)
    return float((shares - shares.mean(0)).abs().sum(1).mean() / 2)


def spread_of(prompts: Tensor, labels: Tensor, ordinary: Tensor) -> float:
    """How many rare cells hold ordinary exceptions, against the number if they fell evenly: 0 to 1."""
    table = cross_table(prompts, labels).float()
    rare = rare_cells(table)
    held = torch.zeros_like(table).index_put((prompts, labels), ordinary.float(), accumulate=True)[rare]
    exposure = table.sum(1, keepdim=True).expand_as(table)[rare]
    expected = exposure * held.sum() / exposure.sum()
    # A cell counts once it holds a tenth of its due, so that a stray sample does not fill a large one.
    return min(1.0, float((held > expected / 10).sum() / (1 - (-expected).exp()).sum().clamp(min=1e-9)))


def exclude(prompts: Tensor, first: Tensor, second: Tensor) -> bool:
    """Whether some pair of values hardly occurs though it should, as "is red" and "is blue" never do together."""
    expected = cross_table(prompts, first).T.float() @ F.normalize(cross_table(prompts, second).float(), p=1, dim=1)
    return bool(((expected >= 2 * FEWEST_EXCEPTIONS) & (cross_table(first, second) < expected / 5)).any())


def shows_own_content(content: Tensor, prompts: Tensor, labels: Tensor, usual: Tensor, tested: Tensor) -> bool:
    """Whether `tested` samples with the same prompt depart from their environment's centre in the same way.

    Mislabelled samples look like any member of their environment, so their departures do not agree.
    """
    members = F.one_hot(labels).float() * usual[:, None]

    def centred(values: Tensor) -> Tensor:
        return values - (members.T @ values / members.sum(0).clamp(min=1)[:, None])[labels]

    departures = centred(F.normalize(centred(content), dim=1))

    def agreement(chosen: Tensor) -> Tensor:
        rows = chosen.nonzero()[:MOST_COMPARED, 0]
        return (departures[rows] @ departures[rows].T)[(prompts[rows, None] == prompts[rows]).triu(1)]

    trials = [agreement(tested)]
    if len(trials[0]) < 2 * tested.sum():
        # With about one exception a prompt there are hardly any pairs, so compare with its usual samples too.
        own = F.normalize(F.one_hot(prompts).float() * usual[:, None], p=1, dim=0).T @ departures
        trials.append((departures * own[prompts])[tested].sum(1))
    least = agreement(usual).mean() / 3
    return any(pairs.sum() > LEAST_CONTENT_Z * pairs.norm() and pairs.mean() > least for pairs in trials)


@dataclass(frozen=True)
class Evidence:
    view: str
    partition: Partition
    exceptions: Tensor
    support: float
    """The share of samples that are ordinary exceptions, discounted for every sign of a split by content."""
    objection: str | None

    def repeats(self, other: "Evidence") -> bool:
        """Whether both describe one shortcut: they share far more exceptions than chance would give."""
        rows = min(len(self.exceptions), len(other.exceptions))
        fewer, more = sorted((self.exceptions[:rows], other.exceptions[:rows]), key=lambda mask: int(mask.sum()))
        return bool(more[fewer].float().mean() > more.float().mean() + 0.25)

    def refines(self, other: "Evidence") -> bool:
        """Whether this splits the other's environments further, and cuts across none of them."""
        table = cross_table(self.partition.labels, other.partition.labels)
        return len(table) > table.shape[1] and bool(table.amax(1).sum() > 0.98 * table.sum())

    def stands_beside(self, other: "Evidence", prompts: Tensor) -> bool:
        """Whether each is a shortcut of its own, with exceptions inside every environment of the other."""
        if self is other or self.repeats(other) or exclude(prompts, self.partition.labels, other.partition.labels):
            return False
        for inner, outer in ((self, other), (other, self)):
            groups, labels = combine(torch.column_stack([prompts, outer.partition.labels])), inner.partition.labels
            exceptions = rare_cells(cross_table(groups, labels))[groups, labels]
            if spread_of(groups, labels, exceptions) < LEAST_SPREAD_WITHIN:
                return False
        return True

    def distorts(self, other: "Evidence", prompts: Tensor) -> bool:
        """Whether this is only a harmless, clearer attribute that each prompt's content groups in its own way."""
        if other.objection != ALIKE or other.partition.margins.median() < self.partition.margins.median():
            return False
        groups = combine(torch.column_stack([prompts, other.partition.labels]))
        return uncertainty(groups, self.partition.labels) < uncertainty(prompts, self.partition.labels) / 3


def weigh(view: str, partition: Partition, prompts: Tensor, content: Tensor, semantic: bool = False) -> Evidence:
    labels, margins = partition.labels, partition.margins
    table = cross_table(prompts, labels)
    exceptions = rare_cells(table)[prompts, labels]
    usual_margins = torch.stack([margins[labels == label].median() for label in labels.unique()])
    borderline = margins <= (SEMANTIC_MARGIN if semantic else ORDINARY_MARGIN) * usual_margins[labels]
    ordinary = exceptions & ~borderline
    clarity = float(ordinary.sum() / exceptions.sum().clamp(min=1)) * spread_of(prompts, labels, ordinary) ** 3

    objection = None
    if not follows_prompts(table) or information(table) < LEAST_INFORMATION:
        objection = ALIKE
    elif displaced_share(table) < borderline.float().mean():
        objection = "its tie to the prompts is weak enough to come from borderline cases alone"
    elif semantic and F.normalize(table.float(), p=1, dim=1).amax(0).min() < SEMANTIC_HOME_SHARE:
        objection = "one of its clusters is usual for no prompt, and may be only a subject that a prompt covers"
    elif ordinary.sum() < FEWEST_EXCEPTIONS:
        objection = "its clusters have too few exceptions to be told from what the prompts ask for"
    elif clarity < LEAST_CLARITY * (1 + rare_cells(table).sum() ** -0.5):
        objection = "its exceptions are borderline cases, or belong to few prompts"
    elif not shows_own_content(content, prompts, labels, ~exceptions & ~borderline, ordinary):
        objection = "its exceptions look mislabelled"
    support = float(ordinary.float().mean()) * clarity
    return Evidence(view, partition, exceptions, support, objection)
