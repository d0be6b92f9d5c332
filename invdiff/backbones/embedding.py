"""A pretrained image embedding, which sees what a photo shows where the summaries see only its style."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.batches import in_batches
from invdiff.cache import digest
from invdiff.hardware import best_device, mixed_precision
from invdiff.hub import fetching

MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
FULL_SIDE = 224
# A small image is enlarged this many times, since a model of 14-pixel patches sees little in it otherwise.
ENLARGEMENT = 3.5


def standardised(images: Tensor, side: int) -> Tensor:
    """Images in [-1, 1], as networks trained on ImageNet take them."""
    resized = F.interpolate(images / 2 + 0.5, side, mode="bicubic", antialias=True)
    return (resized - MEAN.to(images.device)) / DEVIATION.to(images.device)


class Embedding:
    def __init__(self, name: str) -> None:
        with fetching(name, "--embedding"):
            from transformers import Dinov2Model

            self.model = Dinov2Model.from_pretrained(name).to(best_device()).eval()

    @cached_property
    def key(self) -> str:
        return digest(self.model, ENLARGEMENT)

    def __call__(self, images: Tensor, side: int | None = None) -> Tensor:
        """The class token [B, D] of images [B, 3, H, H] in [-1, 1]."""
        patch = self.model.config.patch_size
        side = side or min(FULL_SIDE, patch * round(ENLARGEMENT * images.shape[-1] / patch))

        def embed(batch: Tensor) -> Tensor:
            with mixed_precision(batch.device):
                return self.model(standardised(batch, side)).pooler_output

        return in_batches(embed, self.model.device, images, size=32)
