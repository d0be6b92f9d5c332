"""The `a2` method (An et al.): project aligned images into the generator, and decode them with an adapted one."""

from collections.abc import Iterator
from functools import partial

from torch import Tensor

from invdiff.backbones.vgg import Vgg16
from invdiff.batches import in_batches
from invdiff.data import Dataset
from invdiff.denoiser import Denoiser
from invdiff.hardware import seed_for, seeded
from invdiff.journal import note, remembered
from invdiff.progress import track
from invdiff.storage import collect
from invdiff.tasks.image.augmentation.adaptation import adapt
from invdiff.tasks.image.augmentation.projection import project
from invdiff.tasks.image.augmentation.request import Request
from invdiff.tasks.image.augmentation.survey import Survey

# Projecting costs far more than decoding, so an image goes into several environments.
USES = 5


def project_all(base: Denoiser, vgg: Vgg16, iterations: int, sources: Dataset) -> Tensor:
    size = base.budget.batch_size

    def batch(start: int) -> Tensor:
        part = sources[start : start + base.budget.sampling_batch]
        search = partial(project, base, vgg, iterations)
        return in_batches(search, base.device, part.samples, part.conditions, size=size, shared=True)

    starts = track(range(0, len(sources), base.budget.sampling_batch), "Projecting images")
    return collect(([remembered(partial(batch, start))] for start in starts), len(sources))[0]


def translate(survey: Survey, vgg: Vgg16, request: Request) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of translated samples, with their prompt numbers."""
    base, data, conflicts = survey.run.sampler.base, survey.data, survey.conflicts
    num, seed = request.num, request.seed
    note(vgg)
    with seeded(seed):
        rows, environments = survey.plan(num, conflicts.rows, USES)
        distinct, places = rows.unique(return_inverse=True)
        sources = data[distinct]
        note(distinct)
        latents = project_all(base, vgg, request.iterations, sources)
        adapted = adapt(base, data, conflicts, sources, latents, request.steps)
    size = base.budget.sampling_batch
    for start in track(range(0, num, size), "Translating"):
        chosen = places[start : start + size]
        inputs = latents[chosen], sources.conditions[chosen], environments[start : start + size]
        with seeded(seed_for(seed, start)):
            made = in_batches(adapted, base.device, *inputs, size=size)
        yield made, sources.prompts[chosen]
