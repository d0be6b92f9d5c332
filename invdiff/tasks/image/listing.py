"""Which images a folder holds, and what its metadata says about each."""

import csv
import json
import logging
import os
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from invdiff.errors import InvdiffError, some_of

IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif", ".jp2", ".tga"),
    *(".pbm", ".pgm", ".ppm", ".pnm"),
    # Pillow reads these only with a plug-in. Listing them gets them named, not skipped.
    *(".heic", ".heif", ".jxl", ".dng", ".exr", ".svg"),
}
TABLE_SUFFIXES = {".csv", ".tsv", ".jsonl", ".parquet"}
METADATA_NAMES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
CAPTION_COLUMNS = ("text", "caption", "prompt")
HELD_BACK_SPLITS = {"test", "testing", "val", "valid", "validation", "dev", "eval"}
TRAINING_SPLITS = {"train", "training"}
MOST_IMAGES = 100_000

log = logging.getLogger(__name__)


def tidy(text: str) -> str:
    """Text that differs only in its spaces, or in how its accents are encoded, is the same prompt."""
    return " ".join(unicodedata.normalize("NFC", text).split())


@dataclass(frozen=True)
class Listing:
    """`table` is all text, has a row for each image in order of file name, and lower-case column names."""

    folder: Path
    table: pd.DataFrame
    origin: str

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


def parse_csv(lines: list[str]) -> pd.DataFrame:
    for start, line in enumerate(lines[:20]):
        for delimiter in ",;\t|":
            header = [
                name.strip().lower()
                for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            ]
            if "file_name" in header:
                reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
                rows = []
                for row in reader:
                    if any(cell.strip() for cell in row[len(header) :]):
                        raise ValueError(
                            f"line {start + 1 + reader.line_num} has more fields than the header; "
                            f"put quotes around text that contains {delimiter!r}"
                        )
                    rows.append((row + [""] * len(header))[: len(header)])
                return pd.DataFrame(rows, columns=header)
    raise ValueError("it has no file_name column")


def parse_jsonl(lines: list[str]) -> pd.DataFrame:
    rows = []
    for number, line in enumerate(lines, start=1):
        try:
            rows.append(dict(json.loads(line.strip() or "{}")))
        except (ValueError, TypeError):
            raise ValueError(f"line {number} is not a JSON object") from None
    return pd.DataFrame(rows, dtype=object)


def as_text(value: object) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def read_metadata(path: Path) -> pd.DataFrame:
    try:
        if path.suffix.lower() == ".parquet":
            table = pd.read_parquet(path)
        else:
            with path.open(encoding="utf-8-sig") as file:
                table = (parse_csv if path.suffix.lower() == ".csv" else parse_jsonl)(file.readlines())
    except UnicodeDecodeError:
        raise InvdiffError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, TypeError, csv.Error) as error:
        raise InvdiffError(f"{path} cannot be read: {error}.") from None
    table = table.astype(object).where(table.notna(), "").map(as_text)
    table.columns = [str(name).strip().lower() for name in table.columns]
    table = table.loc[(table != "").any(axis=1), table.columns != ""]
    if table.columns.has_duplicates:
        raise InvdiffError(f"{path} has two columns named '{table.columns[table.columns.duplicated()][0]}'.")
    if "file_name" not in table or table.empty:
        raise InvdiffError(f"{path} needs a file_name column and at least one row.")
    if (table["file_name"] == "").any():
        raise InvdiffError(
            f"{path} has no file_name in data row {some_of(list(table.index[table['file_name'] == ''] + 1))}."
        )
    return table


def from_metadata(folder: Path, metadata: list[Path], images: list[Path], unused: set[str]) -> Listing:
    if len({path.parent for path in metadata}) < len(metadata):
        raise InvdiffError(f"Keep one metadata file in each folder. Found {some_of(metadata)}.")
    tables = [read_metadata(path) for path in metadata]
    for path, table in zip(metadata, tables, strict=True):
        prefix = path.parent.relative_to(folder)
        table["file_name"] = [(prefix / name.replace("\\", "/")).as_posix() for name in table["file_name"]]
    table, origin = pd.concat(tables).fillna("").sort_values("file_name"), some_of(metadata)
    table = table[~table["file_name"].str.split("/").str[0].isin(unused)]
    repeated = table["file_name"][table["file_name"].duplicated()]
    if len(repeated):
        raise InvdiffError(f"{origin} lists these images more than once: {some_of(list(repeated))}.")
    unlisted = sorted(set(images) - {folder / name for name in table["file_name"]})
    if unlisted:
        log.warning(f"Leaving out {len(unlisted)} images that {origin} does not list: {some_of(unlisted)}.")
    return Listing(folder, table, origin)


def from_names(folder: Path, images: list[Path]) -> Listing:
    """Captions from a text file beside each image or, failing any, from the names of the sub-folders."""
    notes = [image.with_suffix(".txt") for image in images]
    if any(note.is_file() for note in notes):
        try:
            captions = [note.read_text(encoding="utf-8-sig").strip() if note.is_file() else "" for note in notes]
        except UnicodeDecodeError:
            raise InvdiffError(f"A caption file in {folder} is not UTF-8 text. Save them as UTF-8.") from None
    else:
        loose = [image.name for image in images if image.parent == folder]
        if loose:
            raise InvdiffError(
                f"{folder} has no prompt for {some_of(loose)}. "
                "Add a metadata.csv with file_name and text, or put the images in a sub-folder for each prompt."
            )
        captions = [image.parent.name for image in images]
    table = pd.DataFrame({"file_name": [image.relative_to(folder).as_posix() for image in images], "text": captions})
    return Listing(folder, table.sort_values("file_name"), str(folder))


def unused_splits(folder: Path, files: list[Path]) -> set[str]:
    """The sub-folders beside a training split. With no test split in sight, `train` is a prompt like `car`."""
    tops = {file.relative_to(folder).parts[0] for file in files if file.suffix.lower() in IMAGE_SUFFIXES}
    names = {top.lower() for top in tops}
    if not (names & TRAINING_SPLITS and names & HELD_BACK_SPLITS):
        return set()
    unused = {top for top in tops if top.lower() not in TRAINING_SPLITS}
    log.warning(f"Using only the train split of {folder}, and not {some_of(sorted(unused))}.")
    return unused


def list_images(folder: Path) -> Listing:
    if not folder.is_dir():
        raise InvdiffError(f"{folder} is not a folder.")
    files = visible_files(folder)
    unused = unused_splits(folder, files)
    files = [file for file in files if file.relative_to(folder).parts[0] not in unused]
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    if not images:
        raise InvdiffError(f"{folder} holds no images.")
    if len(images) > MOST_IMAGES:
        raise InvdiffError(f"{folder} holds {len(images):,} images, and the limit is {MOST_IMAGES:,}.")
    metadata = [file for file in files if file.name.lower() in METADATA_NAMES]
    if metadata:
        return from_metadata(folder, metadata, images, unused)
    tables = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]
    if tables:
        raise InvdiffError(
            f"Found {some_of(tables)} but no metadata.csv. If it holds the captions, name it metadata.csv "
            "(or .jsonl, .parquet); if not, move it out of the folder."
        )
    return from_names(folder, images)
