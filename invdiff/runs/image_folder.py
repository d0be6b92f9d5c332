"""The image folders that `sample` and `augment` write."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from PIL import Image

from invdiff.readers.text import are_plain

MOST_BYTES_LISTED = 2**32
Method = Literal["sample", "a2", "restyle"]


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
    # No CSV cell is both safe in a spreadsheet and exact for a trainer.
    if not are_plain(table["text"]):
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


@dataclass(frozen=True)
class Augmentation:
    path: Path
    method: Method
    count: int
    """The images written. A safety checker can make them fewer than were asked for."""
