"""What the jury asks of each of its judges."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from torch import Tensor

from invdiff.data.examples import Examples
from invdiff.evaluation.figures import Metric

IMAGES_AT_ONCE = 16


class Judge(Protocol):
    def see(self, images: Tensor) -> Tensor:
        """What it needs to remember [B, ...] of images [B, 3, H, H] in [-1, 1]."""

    def score(self, seen: Sequence[Tensor], prompts: Sequence[Tensor], examples: Examples) -> dict[str, Metric]:
        """From what it saw and the prompt numbers [N] that were asked for, before and after."""


def shown_name(model: str) -> str:
    """Reports get passed around, so they leave out where a model lives."""
    return Path(model).name


@dataclass(frozen=True)
class Subject:
    """What judges need to know of the run that they measure."""

    prompts: list[str]
    side: int
    preset: str | None
    decode: Callable[[Tensor], Tensor]
    real_batches: Callable[[Examples, Tensor], Iterable[Tensor]]
