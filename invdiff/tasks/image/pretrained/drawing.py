"""With prompts alone, the base draws its own data."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from invdiff.backbones.pretrained.model import Pretrained
from invdiff.data.pixels import is_blank, to_pictures
from invdiff.engine.hardware import seed_for
from invdiff.engine.journal import Journal
from invdiff.errors import InvdiffError
from invdiff.method.sampling import Sampler
from invdiff.method.trials import Batch
from invdiff.runs.image_folder import write_captioned

# An audit starts with about this many pictures in all, and with between these many of each prompt.
FIRST_LOOK, FEWEST, MOST = 128, 8, 64

log = logging.getLogger(__name__)


def first_count(prompts: int) -> int:
    return min(MOST, max(FEWEST, FIRST_LOOK // prompts))


def full_count(base: Pretrained) -> int:
    """For each prompt: enough for a few exceptions to turn up unasked."""
    return 100 if base.large else 300


@dataclass
class Drawing:
    """An image folder of the base's samples, which grows a round at a time."""

    base: Pretrained
    prompts: Sequence[str]
    guidance_scale: float
    seed: int
    folder: Path
    journal: Journal
    rounds: list[Batch] = field(default_factory=list)
    blanked: int = 0

    @property
    def count(self) -> int:
        """For each prompt."""
        return sum(len(one.prompts) for one in self.rounds) // len(self.prompts)

    def _pictures(self) -> Iterator[tuple[Image.Image, str]]:
        base, size = self.base, self.base.budget.sampling_batch
        for one in self.rounds:
            for samples, numbers in zip(one.samples.split(size), one.prompts.split(size), strict=True):
                images = base.screened(base.decode(samples))
                shown = ~is_blank(images)
                yield from zip(to_pictures(images[shown]), (self.prompts[n] for n in numbers[shown]), strict=True)

    def grow_to(self, count: int) -> None:
        log.info(f"Generating {count - self.count} images for each of {len(self.prompts)} prompt(s).")
        base, seed = self.base, seed_for(self.seed, self.count) if self.rounds else self.seed
        sampler = Sampler(base, base.shape, base.texts.number(self.prompts), self.guidance_scale, journal=self.journal)
        numbers = sampler.each_prompt(count - self.count)
        self.rounds.append(Batch(sampler.sample(numbers, seed), numbers, seed))
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir()
        written = write_captioned(self.folder, self._pictures())
        if not written:
            raise InvdiffError("The model's safety checker blanked every image, so there is nothing to learn from.")
        self.blanked = count * len(self.prompts) - written
