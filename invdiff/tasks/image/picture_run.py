"""What a run of any image model can do."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from PIL import Image
from torch import Tensor

from invdiff.evaluation import Evaluation
from invdiff.run_folder import BASE_SAMPLES, StrPath
from invdiff.sampling import Sampler
from invdiff.tasks.image.grids import environment_grid, sample_grid
from invdiff.tasks.image.judges.settings import Judging
from invdiff.tasks.image.pixels import SavedPictures, as_tile, file_tile, to_pictures, write_image_folder
from invdiff.tasks.image.settings import ImageSettings
from invdiff.tasks.prompted.examples import Examples
from invdiff.tasks.prompted.run import Manifest, PromptedRun, SampleRequest

if TYPE_CHECKING:
    from invdiff.tasks.image.augmentation import Augmentation


class PictureManifest(Manifest):
    settings: ImageSettings
    side: int


Record = TypeVar("Record", bound=PictureManifest)


class PictureRun(PromptedRun[Record]):
    PICTURES: ClassVar[dict[str, str]] = {"Samples": "samples.png", "Environments": "environments.png"}

    def decode(self, samples: Tensor) -> Tensor:
        """Samples as images [N, 3, side, side] in [-1, 1]."""
        return samples

    def shown(self, samples: Tensor) -> Tensor:
        """Generated samples as their user may see them."""
        return self.decode(samples)

    def draw_pictures(self, folder: Path, examples: Examples) -> None:
        grid = sample_grid(self.sampler, self.prompts, self.manifest.settings.seed, self.shown)
        grid.save(folder / self.PICTURES["Samples"])
        environment_grid(examples.data, self.factors, self.decode).save(folder / self.PICTURES["Environments"])

    def _pictures_of(self, examples: Examples) -> Callable[[int], bytes]:
        settings = self.manifest.settings
        if not (settings.data or settings.prompts):
            return lambda row: as_tile(to_pictures(examples.data.samples[row, None])[0])
        return lambda row: file_tile(Path(settings.data or self.path / BASE_SAMPLES, examples.names[row]))

    def _generate(self, sampler: Sampler, request: SampleRequest) -> Iterator[Image.Image]:
        for batch in sampler.batches(sampler.each_prompt(request.num), request.seed):
            yield from to_pictures(self.shown(batch))

    def sample(
        self,
        prompts: str | Sequence[str] | None = None,
        num: int = 1,
        *,
        out: StrPath | None = None,
        delta: float | None = None,
        guidance_scale: float | None = None,
        seed: int = 0,
    ) -> Sequence[Image.Image]:
        """`num` images for each prompt in turn. With `out`, they are also saved as an image folder."""
        request = SampleRequest.parse({"num": num, "seed": seed, "delta": delta, "guidance_scale": guidance_scale})
        sampler, texts = self._prepare(prompts, request)
        if out is None:
            return list(self._generate(sampler, request))
        with self.writing(out, "sample", texts, request) as scratch:
            captions = [text for text in texts for _ in range(request.num)]
            write_image_folder(scratch, self._generate(sampler, request), captions)
        return SavedPictures.of(Path(out).expanduser(), len(captions), self.manifest.side)

    def evaluate(
        self,
        *,
        num: int | None = None,
        attributes: str | Sequence[str] = (),
        data: StrPath | None = None,
        **judging: Any,
    ) -> Evaluation:
        """Measure again with `num` samples a prompt. The run remembers `attributes` and `data`.

        `judging` adds pretrained judges, such as `fid="inception"`: the options are the fields of `Judging`.
        """
        from invdiff.tasks.image.judges.panel import Panel

        return self._evaluate(num, attributes, data, Panel(self, Judging.parse(judging), num))

    def augment(self, num: int, *, out: StrPath, **options: Any) -> "Augmentation":
        """Write `num` labelled images in all, which fill the rare environments, as an image folder."""
        from invdiff.tasks.image.augmentation import augment

        return augment(self, num, out, **options)
