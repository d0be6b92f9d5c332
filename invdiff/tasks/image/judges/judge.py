"""What the panel asks of each of its judges."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from torch import Tensor

from invdiff.evaluation import Metric
from invdiff.tasks.prompted.examples import Examples


class Judge(Protocol):
    def see(self, images: Tensor) -> Tensor:
        """What it needs to remember [B, ...] of images [B, 3, H, H] in [-1, 1]."""

    def score(self, seen: Sequence[Tensor], prompts: Sequence[Tensor], examples: Examples) -> dict[str, Metric]:
        """From what it saw and the prompt numbers [N] that were asked for, before and after."""


def shown_name(model: str) -> str:
    """Reports get passed around, so they leave out where a model lives."""
    return Path(model).name
