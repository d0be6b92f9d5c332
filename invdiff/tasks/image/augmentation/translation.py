"""The `a2` method (An et al.): project aligned images into the generator, and decode them with an adapted one."""

from collections.abc import Iterator
from functools import partial
from typing import Any
from zlib import crc32

import torch
from torch import Tensor

from invdiff.backbones.vgg import Vgg16
from invdiff.batches import in_batches
from invdiff.data import Dataset, combine, cross_table
from invdiff.denoiser import Denoiser
from invdiff.environments import labels_of
from invdiff.errors import InvdiffError
from invdiff.hardware import seeded
from invdiff.journal import note, remembered
from invdiff.progress import track
from invdiff.storage import collect
from invdiff.tasks.image.augmentation.adaptation import adapt
from invdiff.tasks.image.augmentation.conflicts import Conflicts, find_conflicts
from invdiff.tasks.image.augmentation.projection import project
from invdiff.tasks.image.augmentation.quotas import fill
from invdiff.tasks.image.augmentation.request import Request
from invdiff.tasks.image.picture_run import PictureRun
from invdiff.tasks.prompted.fitting import kept_prompts

# Projecting costs far more than decoding, so an image goes into several environments.
USES = 5
# Adapting on fewer projections would let the generator learn them by heart.
FEWEST_SOURCES = 64


def plan(classes: Tensor, conflicts: Conflicts, quotas: Tensor) -> tuple[Tensor, Tensor]:
    """For each new image, the row of the aligned image that it comes from and its environment."""
    rows, environments = [], []
    for label, quota in enumerate(quotas):
        pool = (conflicts.aligned & (classes == label)).nonzero()[:, 0]
        total = int(quota.sum())
        pool = pool[torch.randperm(len(pool))[: max(int(quota.max()), -(-total // USES), FEWEST_SOURCES)]]
        rows.append(pool[torch.arange(total) % len(pool)])
        environments.append(torch.arange(len(quota)).repeat_interleave(quota))
    return torch.cat(rows), torch.cat(environments)


def project_all(base: Denoiser, vgg: Vgg16, iterations: int, sources: Dataset) -> Tensor:
    size = base.budget.batch_size

    def batch(start: int) -> Tensor:
        part = sources[start : start + base.budget.sampling_batch]
        search = partial(project, base, vgg, iterations)
        return in_batches(search, base.device, part.samples, part.conditions, size=size, shared=True)

    starts = track(range(0, len(sources), base.budget.sampling_batch), "Projecting images")
    return collect(([remembered(partial(batch, start))] for start in starts), len(sources))[0]


def translate(run: PictureRun[Any], data: Dataset, vgg: Vgg16, request: Request) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of translated samples, with their prompt numbers."""
    base, settings, num, seed = run.sampler.base, run.manifest.settings, request.num, request.seed
    known = combine(labels_of(run.factors, len(data))) if run.factors else None
    named = settings.environment_column is not None
    if data.prompt_count < 2 and not named:
        raise InvdiffError("With one prompt, the a2 method needs a run that was fitted with --environments COLUMN.")
    free = torch.ones(data.prompt_count).index_fill(0, torch.tensor(kept_prompts(settings.keep, run.prompts)).long(), 0)
    note(data.samples, data.prompts, known, vgg)
    with seeded(seed):
        conflicts = find_conflicts(data, known, binding=named)
        table = cross_table(data.prompts, conflicts.environments)
        shown = conflicts.environments[conflicts.rows].bincount(minlength=conflicts.environment_count) > 0
        rows, environments = plan(data.prompts, conflicts, fill(table, free[:, None] * shown, num))
        distinct, places = rows.unique(return_inverse=True)
        sources = data[distinct]
        note(distinct)
        latents = project_all(base, vgg, request.iterations, sources)
        adapted = adapt(base, data, conflicts, sources, latents, request.steps)
    size = base.budget.sampling_batch
    for start in track(range(0, num, size), "Translating"):
        chosen = places[start : start + size]
        inputs = latents[chosen], sources.conditions[chosen], environments[start : start + size]
        with seeded(crc32(f"{seed} {start}".encode())):
            made = in_batches(adapted, base.device, *inputs, size=size)
        yield made, sources.prompts[chosen]
