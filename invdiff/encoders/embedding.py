"""A pretrained image embedding, which sees what a photo shows where the summaries see only its style."""

from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.encoders.hub import fetching
from invdiff.engine.batches import in_batches
from invdiff.engine.cache import digest
from invdiff.engine.hardware import best_device, mixed_precision

MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[:, :, None, None]
FULL_SIDE = 224


def viewing_side(side: int) -> int:
    """Small photos need enlarging: at 32 pixels, 168 halves the errors of 112. Smaller ones do not repay the cost."""
    return min(FULL_SIDE, max(28, 7 * (side - 8)))


def standardised(images: Tensor, side: int) -> Tensor:
    """Images in [-1, 1], as networks trained on ImageNet take them."""
    resized = F.interpolate(images / 2 + 0.5, side, mode="bicubic", antialias=True)
    return (resized - MEAN.to(images.device)) / DEVIATION.to(images.device)


class Embedding:
    def __init__(self, name: str) -> None:
        with fetching(name, "--embedding"):
            from transformers import Dinov2Model

            model, loaded = Dinov2Model.from_pretrained(name, output_loading_info=True)
            # transformers would fill missing weights with noise, and say so only in its log.
            if loaded["missing_keys"]:
                raise ValueError("it is not a whole DINOv2 model")
        self.model = model.to(best_device()).eval()

    @cached_property
    def key(self) -> str:
        return digest(self.model)

    def __call__(self, images: Tensor, side: int | None = None) -> Tensor:
        """The class token [B, D] of images [B, 3, H, H] in [-1, 1]."""
        patch = self.model.config.patch_size
        side = side or patch * round(viewing_side(images.shape[-1]) / patch)

        def embed(batch: Tensor) -> Tensor:
            with mixed_precision(batch.device):
                return self.model(standardised(batch, side)).pooler_output

        return in_batches(embed, self.model.device, images, size=32)
