"""A pipeline, loaded and set up as the settings ask."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from invdiff.backbones.pretrained.memory import check_room
from invdiff.backbones.pretrained.model import Pretrained
from invdiff.engine.hardware import best_device, free_memory, half_precision
from invdiff.errors import InvdiffError
from invdiff.settings.images import ImageSettings

# The most of a device's memory that weights take while text encoders are among them.
WEIGHTS_SHARE = 0.7
# A gradient and the optimiser's two moments, in float32.
TRAINING_BYTES = 12


def place(base: Pretrained, fine_tunes: bool) -> None:
    """Freeze a pipeline's parts, and put each on the device in the type that it runs in."""
    device, parts = best_device(), base.pipeline.components
    half = half_precision(device) if base.large else torch.float32
    types: dict[nn.Module, torch.dtype] = {}
    for part in parts.values():
        if isinstance(part, nn.Module):
            own = next(part.requires_grad_(False).eval().parameters()).dtype
            types[part] = own if half != torch.float32 and part is not base.vae else torch.float32
    types[base.network] = torch.float32 if fine_tunes else half

    def new_bytes(some: Iterable[nn.Module]) -> int:
        weights = ((weight, types[part]) for part in some for weight in part.parameters())
        return sum(one.numel() * kind.itemsize for one, kind in weights if one.device.type != device.type)

    # Each text is encoded once, so the encoders are the first to make room.
    encoders = [part for name, part in parts.items() if name.startswith("text_encoder") and part in types]
    spared = encoders if new_bytes(types) > WEIGHTS_SHARE * free_memory(device) else []
    needed = new_bytes(part for part in types if part not in spared)
    check_room("The model", needed, device)
    if fine_tunes:
        check_room("Fine-tuning the model", needed + TRAINING_BYTES * base.network.num_parameters(), device)
    for part, kind in types.items():
        if part in spared:
            nn.Module.to(part, "cpu", kind if kind == half_precision(torch.device("cpu")) else torch.float32)
        else:
            # Casting to the type that it has would spoil the layers that T5 keeps in float32.
            nn.Module.to(part, device, None if kind == next(part.parameters()).dtype else kind)
    if fine_tunes:
        for weight in base.network.parameters():
            weight.data = weight.data.clone()  # It may be a view of the user's own.


def as_base(pipeline: Any, settings: ImageSettings) -> Pretrained:
    """The pipeline is moved, cast and frozen. For a user's own, give `own_copy(pipeline)`."""
    base = Pretrained(
        pipeline,
        balanced=settings.rules.balances,
        side=settings.resolution,
        sampling_steps=settings.sampling_steps,
        micro_batch=settings.micro_batch,
        embedding=settings.embedding_model,
    )
    place(base, bool(settings.base_steps))
    base.eval().fit_to_memory()
    if settings.base_steps and base.pieces.recomputes:
        base.network.enable_gradient_checkpointing()
    base.budget = replace(
        base.budget, **settings.model_dump(include={"batch_size", "trial_samples"}, exclude_none=True)
    )
    return base


def freeze(base: Pretrained, settings: ImageSettings) -> None:
    """A large base that is no longer trained needs only the precision that it runs at."""
    base.requires_grad_(False)
    if base.large and not settings.full:
        base.to(half_precision(base.device))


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
