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

from invdiff.data import cross_table
from invdiff.environments.clusters import Partition, follows_prompts

# A cell is rare when its prompt uses the environment less than this fraction as often as prompts do on average.
RARE = 0.8
FEWEST_EXCEPTIONS = 8
# An exception is ordinary when its margin is at least this fraction of its environment's median.
ORDINARY_MARGIN = 0.6
# The share of ordinary exceptions, times their spread cubed: borderline cases are forgiven only when the
# ordinary ones turn up everywhere.
LEAST_CLARITY = 0.45
# In nats. Two environments at 40:60 and 60:40 give 0.02.
LEAST_INFORMATION = 0.02
LEAST_CONTENT_Z = 3.0
MOST_COMPARED = 1000


def rare_cells(table: Tensor) -> Tensor:
    shares = F.normalize(table.float(), p=1, dim=1)
    return shares < RARE * shares.mean(0)


def information(table: Tensor) -> float:
    """Mutual information of prompt and environment, with every prompt counted equally."""
    shares = F.normalize(table.float(), p=1, dim=1)
    return float(torch.special.entr(shares.mean(0)).sum() - torch.special.entr(shares).sum(1).mean())


def spread_of(prompts: Tensor, labels: Tensor, ordinary: Tensor) -> float:
    """How many rare cells hold ordinary exceptions, against the number if they fell evenly: 0 to 1."""
    table = cross_table(prompts, labels).float()
    rare = rare_cells(table)
    held = torch.zeros_like(table).index_put((prompts, labels), ordinary.float(), accumulate=True)[rare]
    exposure = table.sum(1, keepdim=True).expand_as(table)[rare]
    expected = exposure * held.sum() / exposure.sum()
    # A cell counts once it holds a tenth of its due, so that a stray sample does not fill a large one.
    return min(1.0, float((held > expected / 10).sum() / (1 - (-expected).exp()).sum().clamp(min=1e-9)))


def content_z(content: Tensor, prompts: Tensor, labels: Tensor, exceptions: Tensor, ordinary: Tensor) -> float:
    """A z-score for: exceptions with the same prompt depart from their environment in the same way.

    Mislabelled samples look like their environment's usual members, and score about zero.
    """
    usual = F.one_hot(labels).float() * ~exceptions[:, None]
    centres = usual.T @ content / usual.sum(0).clamp(min=1)[:, None]
    rows = ordinary.nonzero()[:MOST_COMPARED, 0]
    departures = F.normalize(content[rows] - centres[labels[rows]], dim=1)
    agreement = (departures @ departures.T)[(prompts[rows, None] == prompts[rows]).triu(1)]
    return float(agreement.sum() / agreement.norm().clamp(min=1e-9))


@dataclass(frozen=True)
class Evidence:
    view: str
    partition: Partition
    exceptions: Tensor
    support: float
    """The share of samples that are ordinary exceptions, discounted for every sign of a split by content."""
    information: float
    objection: str | None

    def repeats(self, other: "Evidence") -> bool:
        """Whether both describe one shortcut: they share far more exceptions than chance would give."""
        rows = min(len(self.exceptions), len(other.exceptions))
        fewer, more = sorted((self.exceptions[:rows], other.exceptions[:rows]), key=lambda mask: int(mask.sum()))
        return bool(more[fewer].float().mean() > more.float().mean() + 0.25)


def weigh(view: str, partition: Partition, prompts: Tensor, content: Tensor) -> Evidence:
    labels, margins = partition.labels, partition.margins
    table = cross_table(prompts, labels)
    exceptions = rare_cells(table)[prompts, labels]
    usual_margins = torch.stack([margins[labels == label].median() for label in labels.unique()])
    ordinary = exceptions & (margins > ORDINARY_MARGIN * usual_margins[labels])
    clarity = float(ordinary.sum() / exceptions.sum().clamp(min=1)) * spread_of(prompts, labels, ordinary) ** 3

    objection = None
    if not follows_prompts(table) or information(table) < LEAST_INFORMATION:
        objection = "the prompts use its clusters almost alike"
    elif ordinary.sum() < FEWEST_EXCEPTIONS:
        objection = "its clusters have too few exceptions to be told from what the prompts ask for"
    elif clarity < LEAST_CLARITY:
        objection = "its exceptions are borderline cases, or belong to few prompts"
    elif content_z(content, prompts, labels, exceptions, ordinary) < LEAST_CONTENT_Z:
        objection = "its exceptions look mislabelled"
    support = float(ordinary.float().mean()) * clarity
    return Evidence(view, partition, exceptions, support, information(table), objection)
