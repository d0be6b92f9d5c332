"""How the grouper and the classifiers see a model's samples."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

# (samples [B, ...], their environments [B], wanted environments [B]) -> samples [B, ...]
Translator = Callable[[Tensor, Tensor, Tensor], Tensor]


class Perception:
    """The defaults suit samples that are rows of numbers. `PictureDenoiser` has those for pictures."""

    def perceive(self, clean: Tensor) -> Tensor:
        """What `summarise` and the classifiers are shown of samples on the CPU."""
        return clean

    def summarise(self, clean: Tensor) -> dict[str, Tensor]:
        """Named descriptions [B, D] of perceived samples, each a view in which `auto` looks for environments.

        The best ones see one aspect of style and little of the content. One that shows content too, as a
        pretrained network's features do, should be named `embedding`.
        """
        return {"values": clean.flatten(1)}

    def summarise_conditions(self, conditions: Tensor) -> Tensor:
        """A description [B, D] of continuous conditions. It must give away nothing about the samples."""
        return conditions.flatten(1)

    def build_features(self, shape: torch.Size, width: int) -> nn.Module:
        """An untrained classifier trunk, from perceived samples [B, *shape] to features [B, width]."""
        return nn.Sequential(
            nn.Flatten(), nn.Linear(shape.numel(), width), nn.SiLU(), nn.Linear(width, width), nn.SiLU()
        )

    def fit_translator(self, clean: Tensor, environments: Tensor) -> Translator | None:
        """A cheap way to move samples between environments. It is used only if it passes a test."""
        return None
