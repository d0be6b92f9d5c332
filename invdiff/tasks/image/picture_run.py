"""What a run of any image model can do."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import torch
from PIL import Image
from torch import Tensor

from invdiff.data.environments import labels_of
from invdiff.data.examples import Examples
from invdiff.data.pixels import image_batches, is_blank, to_pictures
from invdiff.engine.journal import Journal
from invdiff.evaluation.figures import Evaluation
from invdiff.evaluation.judges.judge import IMAGES_AT_ONCE, Subject
from invdiff.evaluation.judges.real_images import even_rows
from invdiff.method.sampling import Sampler
from invdiff.prompted.run import Manifest, PromptedRun
from invdiff.runs.folder import BASE_SAMPLES
from invdiff.runs.image_folder import Augmentation, SavedPictures, write_captioned, write_image_folder
from invdiff.settings.images import ImageSettings
from invdiff.settings.judging import Judging
from invdiff.settings.options import takes
from invdiff.settings.requests import AugmentRequest, EvaluateRequest, SampleRequest, check_sample_count
from invdiff.tasks.image.grids import as_tile, environment_grid, file_tile, sample_grid

if TYPE_CHECKING:
    from invdiff.evaluation.judges.jury import Jury


class PictureManifest(Manifest):
    settings: ImageSettings
    side: int


class PictureRun[Recorded: PictureManifest](PromptedRun[Recorded]):
    PICTURES: ClassVar[dict[str, str]] = {"Samples": "samples.png", "Environments": "environments.png"}

    def decode(self, samples: Tensor) -> Tensor:
        """Samples as images [N, 3, side, side] in [-1, 1]."""
        return samples

    def shown(self, samples: Tensor) -> Tensor:
        """Generated samples as their user may see them."""
        return self.decode(samples)

    def draw_pictures(self, folder: Path, examples: Examples, journal: Journal) -> None:
        grid = sample_grid(
            replace(self.sampler, journal=journal), self.prompts, self.manifest.settings.seed, self.shown
        )
        grid.save(folder / self.PICTURES["Samples"])
        environment_grid(examples.data, self.factors, self.decode).save(folder / self.PICTURES["Environments"])

    @property
    def picture_folder(self) -> Path | None:
        """Where the pictures that the run was fitted on are. The demo's have no files."""
        settings = self.manifest.settings
        return Path(settings.data or self.path / BASE_SAMPLES) if settings.data or settings.prompts else None

    def _pictures_of(self, examples: Examples) -> Callable[[int], bytes]:
        if (folder := self.picture_folder) is None:
            return lambda row: as_tile(to_pictures(examples.data.samples[row, None])[0])
        return lambda row: file_tile(folder / examples.names[row])

    def _generate(self, sampler: Sampler, request: SampleRequest) -> Iterator[Image.Image]:
        for batch in sampler.batches(sampler.each_prompt(request.num), request.seed):
            yield from to_pictures(self.shown(batch))

    def real_batches(self, examples: Examples, measured: Tensor) -> Iterable[Tensor]:
        """An even draw of the run's own pictures, under the prompts whose numbers `measured` holds."""
        settings, data = self.manifest.settings, examples.data
        factors = [examples.factor(name) for name in settings.attributes] or self.factors
        rows = torch.isin(data.prompts, measured).nonzero()[:, 0]
        rows = rows[even_rows(data.prompts[rows], labels_of(factors, len(data))[rows])]
        if self.picture_folder is None:
            return (data.samples[part] for part in rows.split(IMAGES_AT_ONCE))
        # From the files, since latents would pass the VAE's faults on to the real images.
        paths = [self.picture_folder / examples.names[row] for row in rows]
        return image_batches(paths, self.manifest.side, "Judging real images")

    def jury(self, judging: Judging, num: int | None = None) -> "Jury":
        from invdiff.evaluation.judges.jury import Jury  # Sampling does without its imports.

        manifest = self.manifest
        subject = Subject(self.prompts, manifest.side, manifest.settings.preset, self.decode, self.real_batches)
        return Jury(subject, judging, num)

    @takes(SampleRequest)
    def sample(self, request: SampleRequest) -> Sequence[Image.Image]:
        """`num` images for each prompt in turn. With `out`, they are also saved as an image folder."""
        sampler, texts = self._prepare(request)
        if request.out is None:
            return list(self._generate(sampler, request))
        with self.writing(request.out, "sample", request) as (scratch, journal):
            captions = [text for text in texts for _ in range(request.num)]
            write_image_folder(scratch, self._generate(replace(sampler, journal=journal), request), captions)
        return SavedPictures.of(request.out.expanduser(), len(captions), self.manifest.side)

    @takes(EvaluateRequest)
    def evaluate(self, request: EvaluateRequest) -> Evaluation:
        """Measure again with `num` samples a prompt. The run remembers `attributes` and `data`."""
        return self._evaluate(request, request.data, self.jury(request, request.num))

    def _captioned(self, batches: Iterable[tuple[Tensor, Tensor]]) -> Iterator[tuple[Image.Image, str]]:
        screened = getattr(self.sampler.base, "has_safety_checker", False)
        for samples, prompts in batches:
            images = self.shown(samples)
            kept = ~(is_blank(images) & screened)
            yield from zip(to_pictures(images[kept]), (self.prompts[one] for one in prompts[kept]), strict=True)

    @takes(AugmentRequest)
    def augment(self, request: AugmentRequest) -> Augmentation:
        """Write `num` labelled images in all, which fill the rare environments, as an image folder."""
        from invdiff.augment.choice import check_method, choose
        from invdiff.augment.survey import Survey

        check_sample_count(request.num)
        check_method(self, request)
        command = ("augment", request, sorted(request.model_fields_set - {"data"}))
        with self.writing(request.out, *command, data=request.data) as (scratch, journal):
            data = self.examples(data=request.data).data
            journal.depend_on(data.samples, data.prompts, *(factor.membership for factor in self.factors))
            method, batches = choose(Survey(self, data, request.seed, journal), request)
            count = write_captioned(scratch, self._captioned(batches))
        return Augmentation(request.out.expanduser(), method, count)
