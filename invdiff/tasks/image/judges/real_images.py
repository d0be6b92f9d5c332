"""The real images that samples are compared with."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from invdiff.data import combine
from invdiff.environments import labels_of
from invdiff.run_folder import BASE_SAMPLES
from invdiff.tasks.image.judges.features import IMAGES_AT_ONCE
from invdiff.tasks.image.layouts import list_images
from invdiff.tasks.image.pixels import check_images, image_batches
from invdiff.tasks.image.presets import unbiased
from invdiff.tasks.prompted.examples import Examples

if TYPE_CHECKING:
    from invdiff.tasks.image.picture_run import PictureRun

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

    run: "PictureRun[Any]"
    reference: Sequence[Path] | None

    @property
    def name(self) -> str:
        return "reference" if self.reference else "evenly drawn training"

    def batches(self, examples: Examples, measured: Tensor) -> Iterable[Tensor]:
        """`measured` holds the numbers of the prompts that were sampled."""
        settings, side, data = self.run.manifest.settings, self.run.manifest.side, examples.data
        if self.reference:
            return image_batches(self.reference, side, "Judging real images")
        factors = [examples.factor(name) for name in settings.attributes] or self.run.factors
        rows = torch.isin(data.prompts, measured).nonzero()[:, 0]
        rows = rows[even_rows(data.prompts[rows], labels_of(factors, len(data))[rows])]
        if not (settings.data or settings.prompts):
            return (data.samples[part] for part in rows.split(IMAGES_AT_ONCE))  # The demo has no files.
        # From the files, since latents would pass the VAE's faults on to the real images.
        folder = Path(settings.data or self.run.path / BASE_SAMPLES)
        return image_batches([folder / examples.names[row] for row in rows], side, "Judging real images")
