"""Which images a folder holds, and what its metadata says about each."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from invdiff.errors import InvdiffError, some_of
from invdiff.tasks.prompted.examples import tidy
from invdiff.tasks.prompted.metadata import CAPTION_COLUMNS, read_metadata

IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".jp2", ".tga"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
    # Pillow reads these only with a plug-in. Listing them gets them named, not skipped.
    *(".heic", ".heif", ".jxl", ".dng", ".exr", ".svg"),
}
TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".parquet"}
METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
HELD_BACK_SPLITS = {"test", "testing", "val", "valid", "validation", "dev", "eval"}
TRAINING_SPLITS = {"train", "training"}
MOST_IMAGES = 1_000_000

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Listing:
    """`table` is all text, has a row for each image in order of file name, and lower-case column names."""

    folder: Path
    table: pd.DataFrame
    origin: str

    @classmethod
    def checked(cls, folder: Path, table: pd.DataFrame, origin: str) -> "Listing":
        repeated = table["file_name"][table["file_name"].duplicated()]
        if len(repeated):
            raise InvdiffError(f"{origin} lists these images more than once: {some_of(list(repeated))}.")
        if not 0 < len(table) <= MOST_IMAGES:
            raise InvdiffError(
                f"{origin} lists {len(table):,} images to use, and the limits are 1 and {MOST_IMAGES:,}."
            )
        return cls(folder, table.sort_values("file_name"), origin)

    @property
    def paths(self) -> list[Path]:
        return [self.folder / name for name in self.file_names]

    @property
    def file_names(self) -> list[str]:
        return list(self.table["file_name"])

    def column(self, name: str) -> list[str]:
        if name.lower() not in self.table:
            raise InvdiffError(f"{self.origin} has no column '{name}'. It has: {some_of(list(self.table), 12)}.")
        values = self.table[name.lower()]
        if (values == "").any():
            raise InvdiffError(
                f"{self.origin} has no '{name}' for {some_of(list(self.table['file_name'][values == '']))}."
            )
        return list(map(tidy, values))

    def captions(self, name: str | None) -> list[str]:
        present = [name] if name else [column for column in CAPTION_COLUMNS if column in self.table]
        if len(present) != 1:
            raise InvdiffError(
                f"{self.origin} needs exactly one of the columns {some_of(CAPTION_COLUMNS)}, and has "
                f"{some_of(list(self.table), 12)}. Name the captions with --caption-column."
            )
        return self.column(present[0])


def is_text(name: str) -> bool:
    return name.encode(errors="replace").decode() == name


def visible_files(folder: Path) -> list[Path]:
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__MACOSX"]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
        if len(found) > 2 * MOST_IMAGES + len(METADATA_NAMES):
            raise InvdiffError(f"{folder} holds too many files: the limit is {MOST_IMAGES:,} images.")
    garbled = [ascii(str(path)) for path in found if path.suffix.lower() in IMAGE_SUFFIXES and not is_text(str(path))]
    if garbled:
        raise InvdiffError(f"Rename these files, whose names are not UTF-8: {some_of(garbled)}.")
    return sorted(found)


def from_metadata(folder: Path, metadata: list[Path], images: list[Path], unused: set[str]) -> Listing:
    if len({path.parent for path in metadata}) < len(metadata):
        raise InvdiffError(f"Keep one metadata file in each folder. Found {some_of(metadata)}.")
    tables = [read_metadata(path) for path in metadata]
    for path, table in zip(metadata, tables, strict=True):
        prefix = path.parent.relative_to(folder)
        table["file_name"] = [(prefix / name.replace("\\", "/")).as_posix() for name in table["file_name"]]
    table, origin = pd.concat(tables).fillna(""), some_of(metadata)
    table = table[~table["file_name"].str.split("/").str[0].isin(unused)]
    unlisted = sorted(set(images) - {folder / name for name in table["file_name"]})
    if unlisted:
        log.warning(f"Leaving out {len(unlisted)} images that {origin} does not list: {some_of(unlisted)}.")
    return Listing.checked(folder, table, origin)


def from_names(folder: Path, images: list[Path], captioned: bool) -> Listing:
    """Captions from a text file beside each image or, failing any, from the names of the sub-folders."""
    notes = [image.with_suffix(".txt") for image in images]
    if any(note.is_file() for note in notes):
        try:
            captions = [note.read_text(encoding="utf-8-sig").strip() if note.is_file() else "" for note in notes]
        except UnicodeDecodeError:
            raise InvdiffError(f"A caption file in {folder} is not UTF-8 text. Save them as UTF-8.") from None
    else:
        loose = [image.name for image in images if image.parent == folder]
        if loose and captioned:
            raise InvdiffError(
                f"{folder} has no prompt for {some_of(loose)}. "
                "Add a metadata.csv with file_name and text, or put the images in a sub-folder for each prompt."
            )
        captions = [image.parent.name for image in images]
    table = pd.DataFrame({"file_name": [image.relative_to(folder).as_posix() for image in images], "text": captions})
    return Listing.checked(folder, table, str(folder))


def unused_splits(folder: Path, files: list[Path]) -> set[str]:
    """The sub-folders beside a training split. With no test split in sight, `train` is a prompt like `car`."""
    tops = {file.relative_to(folder).parts[0] for file in files if file.suffix.lower() in IMAGE_SUFFIXES}
    names = {top.lower() for top in tops}
    if not (names & TRAINING_SPLITS and names & HELD_BACK_SPLITS):
        return set()
    unused = {top for top in tops if top.lower() not in TRAINING_SPLITS}
    log.warning(f"Using only the train split of {folder}, and not {some_of(sorted(unused))}.")
    return unused


def list_folder(folder: Path, files: list[Path], captioned: bool) -> Listing:
    """A Hugging Face image folder."""
    unused = unused_splits(folder, files)
    files = [file for file in files if file.relative_to(folder).parts[0] not in unused]
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        raise InvdiffError(f"{folder} holds no images.")
    metadata = [file for file in files if file.name.lower() in METADATA_NAMES]
    if metadata:
        return from_metadata(folder, metadata, images, unused)
    tables = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]
    if tables:
        raise InvdiffError(
            f"Found {some_of(tables)} but no metadata.csv. If it holds the captions, name it metadata.csv "
            "(or .jsonl, .parquet); if not, move it out of the folder."
        )
    return from_names(folder, images, captioned)
