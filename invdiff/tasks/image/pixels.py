"""Image files to tensors in [-1, 1], and back."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median_low

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torch import Tensor

from invdiff.errors import InvdiffError, some_of
from invdiff.progress import track

DEFAULT_SIDES = (8, 32)
UNREADABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)


def usual_side(paths: Sequence[Path]) -> int:
    """The images' own short side, within what `mini` trains on quickly: resizing can hide a fine texture."""
    sides = []
    for path in paths[:: 1 + len(paths) // 100]:
        try:
            with Image.open(path) as image:
                sides.append(min(image.size))
        except UNREADABLE:
            continue  # read_images names it.
    return min(max(median_low(sides or [0]), DEFAULT_SIDES[0]), DEFAULT_SIDES[1])


def read_image(path: Path, side: int) -> np.ndarray:
    """Upright RGB, the centre square, [side, side, 3]. Transparent parts are white."""
    with Image.open(path) as opened:
        opened.draft("RGB", (4 * side, 4 * side))
        if opened.mode == "F" or (opened.mode == "I" and opened.format == "TIFF"):
            raise InvdiffError(f"{path} has 32-bit pixels, whose range is unknown. Save it with 8 or 16 bits.")
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit values where it should scale them.
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(ImageOps.fit(image.convert("RGB"), (side, side), Image.Resampling.BILINEAR))


def read_images(paths: Sequence[Path], side: int) -> Tensor:
    images, faults = np.zeros((len(paths), side, side, 3), np.uint8), []
    for row in track(range(len(paths)), "Reading images"):
        try:
            images[row] = read_image(paths[row], side)
        except UNREADABLE:
            faults.append(f"{paths[row]} ({'damaged or of an unsupported type' if paths[row].exists() else 'missing'})")
    if faults:
        raise InvdiffError(f"{len(faults)} of {len(paths)} images cannot be read: {some_of(faults, 200)}.")
    return torch.from_numpy(images).permute(0, 3, 1, 2).contiguous() / 127.5 - 1


def to_pictures(images: Tensor) -> list[Image.Image]:
    arrays = ((images + 1) * 127.5).round().clamp(0, 255).byte().permute(0, 2, 3, 1).numpy()
    return [Image.fromarray(array) for array in arrays]


def write_image_folder(folder: Path, pictures: Sequence[Image.Image], captions: Sequence[str]) -> None:
    names = [f"{number:06d}.png" for number in range(len(pictures))]
    for name, picture in zip(names, pictures, strict=True):
        picture.save(folder / name)
    pd.DataFrame({"file_name": names, "text": captions}).to_csv(folder / "metadata.csv", index=False)
