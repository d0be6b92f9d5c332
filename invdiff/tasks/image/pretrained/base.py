"""A pipeline, loaded and set up as the settings ask."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from invdiff.backbones.pretrained.model import Pretrained
from invdiff.engine.hardware import best_device, has_bfloat16
from invdiff.errors import InvdiffError
from invdiff.settings.images import ImageSettings


def as_base(pipeline: Any, settings: ImageSettings) -> Pretrained:
    for part in pipeline.components.values():
        if isinstance(part, nn.Module):
            part.requires_grad_(False).eval()
    base = Pretrained(
        pipeline.to(best_device()),
        balanced=settings.rules.balances,
        side=settings.resolution,
        sampling_steps=settings.sampling_steps,
        micro_batch=settings.micro_batch,
        embedding=settings.embedding_model,
    )
    base.budget = replace(
        base.budget, **settings.model_dump(include={"batch_size", "trial_samples"}, exclude_none=True)
    )
    return base.eval()


def freeze(base: Pretrained, settings: ImageSettings) -> None:
    """A large base that no guide is copied from needs only the precision that it runs at."""
    base.requires_grad_(False)
    if base.large and has_bfloat16(base.device) and (settings.training_guide_size or settings.lora_rank):
        base.bfloat16()


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        words = str(error).lower()
        if not (
            isinstance(error, MemoryError | torch.OutOfMemoryError)
            or "allocate memory" in words
            or "out of memory" in words
        ):
            raise
        raise InvdiffError(
            "Out of memory. These help, the first most: --micro-batch 1, a smaller --guide-size such as 15M, "
            "a lower --resolution."
        ) from None
