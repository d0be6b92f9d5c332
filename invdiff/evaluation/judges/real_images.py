"""The real images that samples are compared with."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from invdiff.data import combine
from invdiff.data.examples import Examples
from invdiff.data.pixels import check_images, image_batches
from invdiff.evaluation.judges.judge import Subject
from invdiff.readers.images.layouts import list_images
from invdiff.readers.images.presets import unbiased

MOST_REAL = 10_000
# Fewer than this cannot stand for a cell, however rare the others are.
LEAST_QUOTA = 5


def shuffled(count: int) -> Tensor:
    """Always the same order, so that runs on the same data are compared with the same images."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))


def even_rows(prompts: Tensor, labels: Tensor) -> Tensor:
    """Distinct rows, as many from each cell of prompts [N] and labels [N, F] as a typical prompt's rarest has."""
    cells, order = combine(torch.column_stack([prompts, labels])), shuffled(len(prompts))
    sizes = cells.bincount()
    rarest = torch.stack([sizes[cells[prompts == prompt]].min() for prompt in prompts.unique()])
    quota = min(max(int(rarest.median()), LEAST_QUOTA), 1 + MOST_REAL // len(sizes))
    return torch.cat([order[cells[order] == cell][:quota] for cell in range(len(sizes))]).sort().values


def reference_paths(folder: Path, preset: str | None) -> list[Path]:
    """The folder's test split if it has splits, checked now."""
    paths = unbiased(list_images(folder.expanduser(), "test", captioned=False), preset).paths
    paths = [paths[row] for row in shuffled(len(paths))[:MOST_REAL].sort().values]
    check_images(paths)
    return paths


@dataclass(frozen=True)
class RealImages:
    """Those of `reference`, or else an even draw from the run's own data. All are read at the run's size."""

    subject: Subject
    reference: Sequence[Path] | None

    @property
    def name(self) -> str:
        return "reference" if self.reference else "evenly drawn training"

    def batches(self, examples: Examples, measured: Tensor) -> Iterable[Tensor]:
        """`measured` holds the numbers of the prompts that were sampled."""
        if self.reference:
            return image_batches(self.reference, self.subject.side, "Judging real images")
        return self.subject.real_batches(examples, measured)
