"""Image files to tensors in [-1, 1], and back."""

import os
import re
import struct
import warnings
from collections.abc import Iterable, Iterator, Sequence
from io import BytesIO
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image, ImageOps
from torch import Tensor

from invdiff.errors import InvdiffError, some_of
from invdiff.progress import track
from invdiff.report import as_cell
from invdiff.storage import collect

DEFAULT_SIDES = (8, 32)
TILE = 208
PIXELS_AT_ONCE = 2**20
MOST_BYTES_LISTED = 2**32
# Pillow refuses larger images from their header.
MOST_PIXELS = 2 * (Image.MAX_IMAGE_PIXELS or 0)
UNREADABLE = (OSError, SyntaxError, ValueError, TypeError, LookupError, struct.error, Image.DecompressionBombError)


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


def as_tile(picture: Image.Image) -> bytes:
    """A JPEG for the report, of the whole picture."""
    resampling = Image.Resampling.NEAREST if max(picture.size) <= DEFAULT_SIDES[1] else Image.Resampling.LANCZOS
    ImageOps.pad(picture, (TILE, TILE), resampling, "white").save(file := BytesIO(), "JPEG", quality=80)
    return file.getvalue()


def file_tile(path: Path) -> bytes:
    return as_tile(read_picture(path, TILE))


def is_blank(images: Tensor) -> Tensor:
    """[B]: all black, as a safety checker leaves an image, give or take a lossy format's rounding."""
    return images.flatten(1).amax(1) < 2.5 / 127.5 - 1


def file_name(number: int) -> str:
    return f"{number:06d}.png"


def write_image_folder(folder: Path, pictures: Iterable[Image.Image], captions: Sequence[str]) -> None:
    write_captioned(folder, zip(pictures, captions, strict=True))


def write_captioned(folder: Path, pairs: Iterable[tuple[Image.Image, str]]) -> int:
    rows = []
    for number, (picture, caption) in enumerate(pairs):
        rows.append((file_name(number), caption))
        picture.save(folder / rows[-1][0])
    table = pd.DataFrame(rows, columns=["file_name", "text"])
    # No CSV cell is both safe in a spreadsheet and exact for a trainer. Some spreadsheets split at ; or a tab.
    if any(as_cell(part) != part for text in set(table["text"]) for part in re.split("[;\t]", text)):
        table.to_json(folder / "metadata.jsonl", orient="records", lines=True, force_ascii=False)
    else:
        table.to_csv(folder / "metadata.csv", index=False)
    return len(rows)


class SavedPictures(Sequence[Image.Image]):
    """The images of a folder that `write_captioned` wrote, each read when it is asked for."""

    def __init__(self, folder: Path, count: int) -> None:
        self.folder, self.numbers = folder.resolve(), range(count)

    @classmethod
    def of(cls, folder: Path, count: int, side: int) -> Sequence[Image.Image]:
        """A plain list, if the images fit in memory."""
        pictures = cls(folder, count)
        return list(pictures) if 3 * count * side**2 <= MOST_BYTES_LISTED else pictures

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in self.numbers[index]]
        with Image.open(self.folder / file_name(self.numbers[index])) as picture:
            return picture.copy()
