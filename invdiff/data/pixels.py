"""Image files to tensors in [-1, 1], and back."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from invdiff.engine.progress import track
from invdiff.engine.storage import collect
from invdiff.errors import InvdiffError, some_of
from invdiff.readers.images.files import DEFAULT_SIDES, MOST_PIXELS, UNREADABLE, read_image

PIXELS_AT_ONCE = 2**20


def as_tensor(arrays: Sequence[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack(arrays)).permute(0, 3, 1, 2).contiguous() / 127.5 - 1


def image_batches(
    paths: Sequence[Path], side: int, description: str = "Reading images", among: int = 0
) -> Iterator[Tensor]:
    """The images, a few at a time. At the end, it names all that could not be read, as a part of `among`."""
    faults, size = [], max(1, PIXELS_AT_ONCE // side**2)
    for start in track(range(0, len(paths), size), description):
        arrays = []
        for path in paths[start : start + size]:
            try:
                arrays.append(read_image(path, side))
            except Image.DecompressionBombError:
                faults.append(f"{path} (over {MOST_PIXELS // 10**6} megapixels)")
            except InvdiffError as fault:
                faults.append(str(fault))
            except UNREADABLE:
                found = os.path.exists(path)  # noqa: PTH110 (pathlib raises for a name that is too long)
                faults.append(f"{path} ({'damaged or of an unsupported type' if found else 'missing'})")
        if not faults:
            yield as_tensor(arrays)
    if faults:
        raise InvdiffError(f"{len(faults)} of {among or len(paths)} images cannot be read: {some_of(faults, 200)}.")


def read_images(paths: Sequence[Path], side: int) -> Tensor:
    return collect(([batch] for batch in image_batches(paths, side)), len(paths))[0]


def check_images(paths: Sequence[Path]) -> Tensor:
    """Refuse those that cannot be read, and say which are blank: [N]."""
    return torch.cat([is_blank(batch) for batch in image_batches(paths, DEFAULT_SIDES[1], "Checking images")])


def to_bytes(images: Tensor) -> Tensor:
    return ((images + 1) * 127.5).round().clamp(0, 255).byte()


def as_saved(images: Tensor) -> Tensor:
    """The images as they would be read back from files."""
    return to_bytes(images) / 127.5 - 1


def to_pictures(images: Tensor) -> list[Image.Image]:
    return [Image.fromarray(array) for array in to_bytes(images).permute(0, 2, 3, 1).numpy()]


def is_blank(images: Tensor) -> Tensor:
    """[B]: all black, as a safety checker leaves an image, give or take a lossy format's rounding."""
    return images.flatten(1).amax(1) < 2.5 / 127.5 - 1
