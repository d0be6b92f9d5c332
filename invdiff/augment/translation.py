"""The `a2` method (An et al.): project aligned images into the generator, and decode them with an adapted one."""

from collections.abc import Iterator
from functools import partial

from torch import Tensor

from invdiff.augment.adaptation import adapt
from invdiff.augment.projection import project
from invdiff.augment.survey import Survey
from invdiff.data import Dataset
from invdiff.denoiser import Denoiser
from invdiff.encoders.vgg import Vgg16
from invdiff.engine.batches import in_batches
from invdiff.engine.hardware import seed_for, seeded
from invdiff.engine.journal import Journal
from invdiff.engine.progress import track
from invdiff.engine.storage import collect
from invdiff.settings.requests import AugmentRequest

# Projecting costs far more than decoding, so an image goes into several environments.
USES = 5


def project_all(base: Denoiser, vgg: Vgg16, iterations: int, sources: Dataset, journal: Journal) -> Tensor:
    size = base.budget.batch_size

    def batch(start: int) -> Tensor:
        part = sources[start : start + base.budget.sampling_batch]
        search = partial(project, base, vgg, iterations)
        return in_batches(search, base.device, part.samples, part.conditions, size=size, shared=True)

    starts = track(range(0, len(sources), base.budget.sampling_batch), "Projecting images")
    return collect(([journal.remembered(partial(batch, start))] for start in starts), len(sources))[0]


def translate(survey: Survey, vgg: Vgg16, request: AugmentRequest) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of translated samples, with their prompt numbers."""
    base, data, conflicts = survey.run.sampler.base, survey.data, survey.conflicts
    num, seed = request.num, request.seed
    with seeded(seed):
        rows, environments = survey.plan(num, conflicts.rows, USES)
        distinct, places = rows.unique(return_inverse=True)
        sources = data[distinct]
        survey.journal.depend_on(vgg, distinct, conflicts.environments)
        latents = project_all(base, vgg, request.iterations, sources, survey.journal)
        adapted = adapt(base, data, conflicts, sources, latents, request.steps, survey.journal)
    size = base.budget.sampling_batch
    for start in track(range(0, num, size), "Translating"):
        chosen = places[start : start + size]
        inputs = latents[chosen], sources.conditions[chosen], environments[start : start + size]
        with seeded(seed_for(seed, start)):
            made = in_batches(adapted, base.device, *inputs, size=size)
        yield made, sources.prompts[chosen]
