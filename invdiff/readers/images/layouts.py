"""Public data sets as their makers lay them out, and the choice between those and a plain image folder."""

import logging
import re
from pathlib import Path

import pandas as pd

from invdiff.errors import InvdiffError, some_of
from invdiff.readers.images.listing import (
    IMAGE_SUFFIXES,
    METADATA_NAMES,
    Listing,
    caption_files,
    list_folder,
    names_within,
    visible_files,
)
from invdiff.readers.metadata import NoSuchColumn, read_metadata
from invdiff.readers.prompt_lists import with_article
from invdiff.readers.text import tidy

SPLIT_NUMBERS = {"train": "0", "valid": "1", "test": "2"}
RACES = {
    **dict.fromkeys(("white", "middle eastern", "latino hispanic"), "White"),
    **dict.fromkeys(("east asian", "southeast asian"), "Asian"),
    "indian": "Indian",
    "black": "Black",
}
ALIGNED = "img_align_celeba"
LABEL_AND_BIAS = re.compile(r"\d+_(\d+)_(\d+)")
CLASS_AND_NUMBER = re.compile(r"(.+)_\d+")

log = logging.getLogger(__name__)


def find(files: list[Path], *names: str) -> Path | None:
    return next((file for name in names for file in files if file.name.lower() == name), None)


def decoded(table: pd.DataFrame, column: str, meanings: dict[str, str], origin: Path) -> pd.Series:
    if column not in table:
        raise InvdiffError(f"{origin} has no column '{column}'.")
    plain = {one: tidy(one.lower().replace("_", " ")) for one in table[column].unique()}
    values = table[column].map({one: meanings.get(key.lstrip("+").removesuffix(".0")) for one, key in plain.items()})
    if values.isna().any():
        row = table[values.isna()].iloc[0]
        raise InvdiffError(f"{origin}: '{column}' is {row[column]!r} for {row.iloc[0]}, not {'/'.join(meanings)}.")
    return values


def listed(folder: Path, home: Path, names: pd.Series, table: pd.DataFrame, origin: Path, split: str) -> Listing:
    """`names` are relative to `home`."""
    if table.empty:
        raise InvdiffError(f"{origin} has no images in the {split} split. Point at the folder that holds them.")
    table = table.assign(file_name=names_within(folder, home, names, origin))
    log.info(f"Using the {len(table):,} images of the {split} split in {origin}.")
    return Listing.checked(folder, table, str(origin))


def waterbirds(folder: Path, path: Path, split: str) -> Listing:
    table = read_metadata(path, "img_filename")
    table = table[decoded(table, "split", {number: name for name, number in SPLIT_NUMBERS.items()}, path) == split]
    species = table["img_filename"].str.extract(r"\d+\.([^/\\]+)[/\\]", expand=False).fillna("")
    table = table.assign(
        text=[name and with_article(name.replace("_", " ").lower()) for name in species],
        bird=decoded(table, "y", {"0": "landbird", "1": "waterbird"}, path),
        place=decoded(table, "place", {"0": "land", "1": "water"}, path),
    )
    return listed(folder, path.parent, table["img_filename"], table, path, split)


def celeba_table(path: Path, columns: list[str] | None = None) -> pd.DataFrame:
    if path.suffix.lower() == ".csv":
        return read_metadata(path, "image_id")
    rows = [line.split() for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines()]
    rows = [row for row in rows if row]
    if columns is None:
        if len(rows) < 3 or rows[0] != [str(len(rows) - 2)]:
            raise InvdiffError(f"{path} must start with its number of rows. It may have been cut short.")
        columns, rows = [name.lower() for name in rows[1]], rows[2:]
    if uneven := [row[0] for row in rows if len(row) != 1 + len(columns)]:
        raise InvdiffError(f"{path} needs {len(columns)} value(s) for {some_of(uneven)}.")
    return pd.DataFrame(rows, columns=["image_id", *columns])


def celeba(folder: Path, path: Path, files: list[Path], split: str) -> Listing:
    table = celeba_table(path)
    partition = find(files, "list_eval_partition.txt", "list_eval_partition.csv")
    if partition is None:
        raise InvdiffError(f"{folder} needs CelebA's list_eval_partition file, to keep its test images out.")
    table = table.merge(
        celeba_table(partition, ["partition"]).filter(["image_id", "partition"]), "left", "image_id"
    ).fillna("")
    splits = decoded(table, "partition", {number: name for name, number in SPLIT_NUMBERS.items()}, partition)
    table = table[splits == split].drop(columns="partition")
    # A column that the user has added stays as it is.
    signs = [name for name in table if name in ("male", "blond_hair") or table[name].isin(["-1", "-1.0"]).any()]
    flags = {name: decoded(table, name, {"1": "yes", "-1": "no"}, path) for name in signs}
    hair = decoded(table, "blond_hair", {"1": "with", "-1": "without"}, path)
    table = table.assign(**flags, text="a face of a celebrity " + hair + " blond hair")
    # Kaggle's copy nests the folder of images in another, and the full download has uncropped ones of the same names.
    wanted = set(table["image_id"])
    homes = sorted({file.parent for file in files if file.name in wanted}, key=lambda one: (one.name != ALIGNED, one))
    return listed(folder, homes[0] if homes else folder / ALIGNED, table["image_id"], table, path, split)


def fairface(folder: Path, path: Path, split: str) -> Listing:
    table = read_metadata(path, "file")
    gender = decoded(table, "gender", {"female": "female", "male": "male"}, path)
    table = table.assign(text="a face of a " + gender, gender=gender, race=decoded(table, "race", RACES, path))
    return listed(folder, path.parent, table["file"], table, path, split)


def named_by_parts(folder: Path, images: list[Path], pattern: re.Pattern[str], split: str) -> Listing:
    matches = [pattern.fullmatch(image.stem) for image in images]
    if odd := [image for image, match in zip(images, matches, strict=True) if not match]:
        raise InvdiffError(f"These are not named as the other images of {folder} are: {some_of(odd)}.")
    table = pd.DataFrame([match.groups() for match in matches if match], columns=["text", "bias"][: pattern.groups])
    return listed(folder, folder, pd.Series([str(image.relative_to(folder)) for image in images]), table, folder, split)


def aligned_and_conflicting(folder: Path, images: list[Path], homes: list[Path], split: str) -> Listing:
    """CMNIST, Corrupted CIFAR-10 and BFFHQ."""
    wanted = {"align", "conflict"} if split == "train" else {split}
    chosen = [image for image in images if wanted.intersection(image.relative_to(folder).parts)]
    if len(homes) > 1 and any(image.is_relative_to(homes[0]) for image in chosen):
        raise InvdiffError(f"{folder} holds several ratios. Point --data at one of them: {some_of(homes)}.")
    return named_by_parts(folder, chosen, LABEL_AND_BIAS, split)


def are_named_by_class(images: list[Path]) -> bool:
    """As BAR's are. A camera's names, such as IMG_0001, have one class or capitals."""
    classes = [match[1] for image in images if (match := CLASS_AND_NUMBER.fullmatch(image.stem))]
    return 2 * len(classes) > len(images) and len({name for name in classes if not name.isupper()}) > 1


def list_images(folder: Path, split: str = "train", captioned: bool = True) -> Listing:
    """`split` is `train`, `valid` or `test`. Without `captioned`, images need no prompt."""
    if not folder.is_dir():
        raise InvdiffError(f"{folder} is not a folder.")
    files = visible_files(folder)
    if find(files, *METADATA_NAMES):
        try:
            return list_folder(folder, files, captioned, split)
        except NoSuchColumn as fault:
            try:
                return waterbirds(folder, fault.path, split)
            except NoSuchColumn:
                raise fault from None
    if path := find(files, "list_attr_celeba.txt", "list_attr_celeba.csv"):
        return celeba(folder, path, files, split)
    if path := find(files, "fairface_label_train.csv", "fairface_label_val.csv"):
        name = f"fairface_label_{'train' if split == 'train' else 'val'}.csv"
        if (wanted := find(files, name)) is None:
            raise InvdiffError(f"{folder} has {path.name}, and needs {name} for FairFace's {split} split.")
        return fairface(folder, wanted, split)
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    parents = {image.parent for image in images}
    if not any(caption_files(images, files)):
        homes = sorted({one.parents[1] for one in parents if one.relative_to(folder).parent.name == "align"})
        if homes and any(LABEL_AND_BIAS.fullmatch(image.stem) for image in images):
            return aligned_and_conflicting(folder, images, homes, split)
        if parents == {folder / "train", folder / "test"} and are_named_by_class(images):
            return named_by_parts(folder, [one for one in images if one.parent.name == split], CLASS_AND_NUMBER, split)
    return list_folder(folder, files, captioned, split)
