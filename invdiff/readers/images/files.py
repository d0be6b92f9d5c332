"""One image file, whatever its orientation, depth or transparency, as 8-bit RGB."""

import struct
import warnings
from collections.abc import Sequence
from pathlib import Path
from statistics import median_low

import numpy as np
from PIL import Image, ImageOps

from invdiff.errors import InvdiffError

DEFAULT_SIDES = (8, 32)
# Pillow refuses larger images from their header.
MOST_PIXELS = 2 * (Image.MAX_IMAGE_PIXELS or 0)
UNREADABLE = (
    OSError,
    SyntaxError,
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    struct.error,
    Image.DecompressionBombError,
)


def open_image(path: Path) -> Image.Image:
    """Only the header is read. Pillow would warn of images that are within the limit."""
    with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
        return Image.open(path)


def usual_side(paths: Sequence[Path], largest: int = DEFAULT_SIDES[1]) -> int:
    """The images' own short side, by default within what `mini` trains on quickly: resizing can hide a texture."""
    sides = []
    for path in paths[:: 1 + len(paths) // 100]:
        try:
            with open_image(path) as image:
                sides.append(min(image.size))
        except UNREADABLE:
            continue  # read_images names it.
    return min(max(median_low(sides or [0]), DEFAULT_SIDES[0]), largest)


def eight_bits(image: Image.Image, path: Path) -> Image.Image:
    """Pillow's own conversion clips 16-bit values where it should scale them."""
    values = np.asarray(image)
    if 0 < values.max() < 2**12:
        raise InvdiffError(
            f"{path} (16-bit pixels that stay under 4,096, so nearly black: scale them to the full range)"
        )
    return Image.fromarray((values / 257).round().clip(0, 255).astype(np.uint8))


def read_picture(path: Path, side: int) -> Image.Image:
    """Upright RGB, to be shown at `side` pixels. Transparent parts are white."""
    with open_image(path) as opened:
        opened.draft("RGB", (4 * side, 4 * side))
        if opened.mode == "F" or (opened.mode == "I" and opened.format == "TIFF"):
            raise InvdiffError(f"{path} (32-bit pixels, whose range is unknown: save it with 8 or 16 bits)")
        image = ImageOps.exif_transpose(opened)
    if image.mode.startswith("I"):
        image = eight_bits(image, path)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def read_image(path: Path, side: int) -> np.ndarray:
    """The centre square, [side, side, 3]."""
    return np.asarray(ImageOps.fit(read_picture(path, side), (side, side), Image.Resampling.BILINEAR))
