"""Prompts from the names of the folders that hold the images."""

import re
from pathlib import Path

from invdiff.errors import InvdiffError, some_of

# Kohya's trainer reads img/20_name as 20 repeats of "name".
REPEATS_AND_NAME = re.compile(r"\d+_(.+)")


def is_kohya(folder: Path) -> bool:
    return folder.parent.name.lower() == "img" and bool(REPEATS_AND_NAME.fullmatch(folder.name))


def own_name(folder: Path) -> str:
    return folder.name.partition("_")[2] if is_kohya(folder) else folder.name


def folder_prompts(root: Path, folders: set[Path]) -> dict[Path, str]:
    """Each folder's own name or, where several share one, its name at the only level that tells them apart."""
    if len({folder.name for folder in folders}) == len(folders):
        return {folder: own_name(folder) for folder in folders}
    parts = {folder: folder.relative_to(root).parts for folder in folders}
    depths = range(max(map(len, parts.values())))
    levels = [{names[depth] for names in parts.values() if depth < len(names)} for depth in depths]
    # batch0 and batch1 only number parts of one thing.
    worded = [depth for depth in depths if len({re.sub(r"\d+", "", name) for name in levels[depth]}) > 1]
    telling = worded or [depth for depth in depths if len(levels[depth]) > 1]
    if len(telling) != 1 or telling[0] >= min(map(len, parts.values())):
        paths = sorted(map("/".join, parts.values()))
        raise InvdiffError(
            f"It is unclear which folders of {root} name the prompts: {some_of(paths)}. "
            "Add a metadata.csv with file_name and text, or keep one sub-folder for each prompt."
        )
    return {folder: names[telling[0]] for folder, names in parts.items()}
