"""Which images a folder holds, and what its metadata says about each."""

import hashlib
import logging
import os
import posixpath
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from invdiff.errors import InvdiffError, some_of
from invdiff.readers.images.folder_names import folder_prompts, is_kohya
from invdiff.readers.metadata import CAPTION_COLUMNS, read_metadata
from invdiff.readers.text import tidy

IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".jp2", ".tga"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
    # Pillow reads these only with a plug-in. Listing them gets them named, not skipped.
    *(".heic", ".heif", ".jxl", ".dng", ".exr", ".svg"),
}
TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".xls", ".ods"}
# A file with one of these names is meant to hold captions, whatever its type.
TABLE_STEMS = {"metadata", "captions"}
CAPTION_SUFFIXES = (".txt", ".caption")
METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
FILE_COLUMNS = ("file_name", "image", "filename", "file", "image_path", "file_path", "path")
SPLITS = {
    "train": {"train", "training"},
    "valid": {"val", "valid", "validation", "dev"},
    "test": {"test", "testing", "eval"},
}
MOST_IMAGES = 1_000_000

log = logging.getLogger(__name__)


class NoPrompts(InvdiffError):
    """Nothing in the folder gives any image a prompt."""


@dataclass(frozen=True)
class Listing:
    """`table` is all text, has a row for each image in order of file name, and lower-case column names."""

    folder: Path
    table: pd.DataFrame
    origin: str

    @classmethod
    def checked(cls, folder: Path, table: pd.DataFrame, origin: str) -> Listing:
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

    def fingerprint(self) -> str:
        """Of the files' bytes, which must be readable."""
        hasher = hashlib.sha256()
        for path in self.paths:
            hasher.update(hashlib.sha256(path.read_bytes()).digest())
        return hasher.hexdigest()

    def without(self, rows: Sequence[bool]) -> Listing:
        return replace(self, table=self.table[[not row for row in rows]])

    def labels(self, name: str) -> list[str]:
        """A column that may have gaps."""
        if name.lower() not in self.table:
            raise InvdiffError(f"{self.origin} has no column '{name}'. It has: {some_of(list(self.table), 12)}.")
        return list(map(tidy, self.table[name.lower()]))

    def column(self, name: str) -> list[str]:
        values = self.labels(name)
        if bare := [file for file, value in zip(self.file_names, values, strict=True) if not value]:
            raise InvdiffError(f"{self.origin} has no '{name}' for {some_of(bare)}.")
        return values

    def captions(self, name: str | None) -> list[str]:
        present = [name] if name else [column for column in CAPTION_COLUMNS if column in self.table]
        if len(present) != 1:
            raise InvdiffError(
                f"{self.origin} needs exactly one of the columns {some_of(CAPTION_COLUMNS)}, and has "
                f"{some_of(list(self.table), 12)}. Name the captions with --caption-column."
            )
        return self.column(present[0])


def names_within(folder: Path, home: Path, names: Collection[str], origin: Path) -> list[str]:
    """The paths that a table gives from `home`, as plain ones from `folder`. Joined to any folder, they stay in it."""
    root, start = folder.resolve(), home.relative_to(folder).as_posix()

    def plain(name: str) -> str | None:
        path = posixpath.normpath(posixpath.join(start, name.replace("\\", "/")))
        if not (path.startswith(("/", "..")) or ":" in path):
            return path
        # Links in the folder are the user's own, so a path is resolved only if it seems to lead out.
        whole = Path(os.path.normpath(root / path))
        whole = whole if whole.is_relative_to(root) or "\0" in path else whole.resolve()
        return whole.relative_to(root).as_posix() if whole.is_relative_to(root) else None

    paths = list(map(plain, names))
    if outside := [name for name, path in zip(names, paths, strict=True) if path is None]:
        raise InvdiffError(
            f"{origin} lists files outside {folder}: {some_of(outside)}. "
            "Point --data at a folder that holds them, or link them into this one."
        )
    return list(filter(None, paths))


def is_text(name: str) -> bool:
    return name.encode(errors="replace").decode() == name


def is_followed(folder: Path) -> bool:
    """A link back to one of its own parents would list the same images again and again."""
    if folder.name.startswith(".") or folder.name in ("__MACOSX", "lost+found"):
        return False
    return not (folder.is_symlink() and folder.resolve() in (parent.resolve() for parent in folder.absolute().parents))


def refuse_unreadable(error: OSError) -> None:
    raise InvdiffError(f"The folder {error.filename} cannot be read: {error.strerror}.")


def visible_files(folder: Path) -> list[Path]:
    found: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=refuse_unreadable, followlinks=True):
        folders[:] = [name for name in folders if is_followed(Path(parent, name))]
        found += [Path(parent, name) for name in names if not name.startswith(".")]
        if len(found) > 2 * MOST_IMAGES + len(METADATA_NAMES):
            raise InvdiffError(f"{folder} holds too many files: the limit is {MOST_IMAGES:,} images.")
    garbled = [ascii(str(path)) for path in found if path.suffix.lower() in IMAGE_SUFFIXES and not is_text(str(path))]
    if garbled:
        raise InvdiffError(f"Rename these files, whose names are not UTF-8: {some_of(garbled)}.")
    return sorted(found)


def read_file_table(path: Path) -> pd.DataFrame:
    # In Parquet, `image` holds the pictures themselves.
    keys = FILE_COLUMNS[:1] if path.suffix.lower() == ".parquet" else FILE_COLUMNS
    table = read_metadata(path, *keys)
    return table.rename(columns={next(key for key in keys if key in table): "file_name"})


def from_metadata(folder: Path, metadata: list[Path], images: list[Path], unused: set[str]) -> Listing:
    if len({path.parent for path in metadata}) < len(metadata):
        raise InvdiffError(f"Keep one metadata file in each folder. Found {some_of(metadata)}.")
    tables = [read_file_table(path) for path in metadata]
    # macOS and editors encode the same accent differently.
    on_disk = {image.relative_to(folder).as_posix() for image in images}
    # A table may also give bare names for images that lie in a sub-folder.
    uses = Counter(map(posixpath.basename, on_disk))
    bare = {posixpath.basename(name): name for name in on_disk if uses[posixpath.basename(name)] == 1}
    spelt = {unicodedata.normalize("NFC", key): name for key, name in (bare | {one: one for one in on_disk}).items()}
    for path, table in zip(metadata, tables, strict=True):
        names = names_within(folder, path.parent, table["file_name"], path)
        table["file_name"] = [
            one if one in on_disk else spelt.get(unicodedata.normalize("NFC", one), one) for one in names
        ]
    table, origin = pd.concat(tables).fillna(""), some_of(metadata)
    table = table[~table["file_name"].str.split("/").str[0].isin(unused)]
    unlisted = sorted(on_disk.difference(table["file_name"]))
    if unlisted:
        log.warning(f"Leaving out {len(unlisted)} images that {origin} does not list: {some_of(unlisted)}.")
    return Listing.checked(folder, table, origin)


def caption_files(images: list[Path], files: list[Path]) -> list[Path | None]:
    """For each image such as a.jpg: a.txt, a.jpg.txt or a.caption, if there is one."""
    notes = {file.with_suffix(""): file for file in files if file.suffix.lower() in CAPTION_SUFFIXES}
    return [notes.get(image.with_suffix("")) or notes.get(image) if notes else None for image in images]


def read_caption(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig").strip()
    except UnicodeDecodeError:
        raise InvdiffError(f"{path} is not UTF-8 text. Save the caption files as UTF-8.") from None


def from_names(folder: Path, images: list[Path], notes: list[Path | None], captioned: bool) -> Listing:
    """Captions from a text file beside each image or, failing any, from the names of the sub-folders."""
    if any(notes):
        captions = [read_caption(note) if note else "" for note in notes]
        if captioned and (bare := [image for image, text in zip(images, captions, strict=True) if not text]):
            raise InvdiffError(f"These images have no caption file, or an empty one: {some_of(bare)}.")
    else:
        loose = [image.name for image in images if image.parent == folder]
        if loose and captioned:
            raise (NoPrompts if len(loose) == len(images) else InvdiffError)(
                f"{folder} has no prompt for {some_of(loose)}. "
                "Add a metadata.csv with file_name and text, or put the images in a sub-folder for each prompt."
            )
        parents = {image.parent for image in images}
        prompts = folder_prompts(folder, parents) if captioned else {parent: parent.name for parent in parents}
        captions = [prompts[image.parent] for image in images]
    table = pd.DataFrame({"file_name": [image.relative_to(folder).as_posix() for image in images], "text": captions})
    return Listing.checked(folder, table, str(folder))


def unused_splits(folder: Path, files: list[Path], split: str) -> set[str]:
    """The sub-folders beside that of `split`. With no other split in sight, `train` is a prompt like `car`."""
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    tops = {image.relative_to(folder).parts[0] for image in images}
    trained = {home.parent.name for home in {image.parent for image in images} if is_kohya(home)} & tops
    if trained and tops - trained:
        log.warning(
            f"Using only the training pictures in {folder / min(trained)}, and not {some_of(sorted(tops - trained))}."
        )
        return tops - trained
    names = {top.lower() for top in tops}
    if not (names & SPLITS["train"] and names & (SPLITS["valid"] | SPLITS["test"])):
        return set()
    if not names & SPLITS[split]:
        split = "valid" if split == "test" else "test"
    unused = {top for top in tops if top.lower() not in SPLITS[split]}
    log.warning(f"Using only the {split} split of {folder}, and not {some_of(sorted(unused))}.")
    return unused


def list_folder(folder: Path, files: list[Path], captioned: bool, split: str = "train") -> Listing:
    """A Hugging Face image folder."""
    unused = unused_splits(folder, files, split)
    files = [file for file in files if file.relative_to(folder).parts[0] not in unused]
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        raise InvdiffError(f"{folder} holds no images.")
    metadata = [file for file in files if file.name.lower() in METADATA_NAMES]
    if metadata:
        return from_metadata(folder, metadata, images, unused)
    notes = caption_files(images, files)
    others = set(files).difference(images, notes)
    tables = sorted(one for one in others if one.suffix.lower() in TABLE_SUFFIXES or one.stem.lower() in TABLE_STEMS)
    if tables and captioned:
        raise InvdiffError(
            f"Found {some_of(tables)} but no metadata.csv. If it holds the captions, save it as metadata.csv "
            "(or .jsonl, .parquet) with the columns file_name and text; if not, move it out of the folder."
        )
    return from_names(folder, images, notes, captioned)
