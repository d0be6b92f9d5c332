"""Whether an output folder is free, or holds only what this command may replace."""

import hashlib
import os
from collections.abc import Collection
from contextlib import suppress
from importlib.metadata import version
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from invdiff.errors import InvdiffError
from invdiff.runs.folder import MADE_BY, MANIFEST, own_files, read_manifest
from invdiff.settings.paths import StrPath

UNFINISHED = ".invdiff-unfinished"
PLACED = "placed.json"


def progress_folder(folder: Path, command: object) -> Path:
    return folder / UNFINISHED / hashlib.sha256(repr((version("invdiff"), command)).encode()).hexdigest()[:16]


def lock_of(folder: Path) -> FileLock:
    return FileLock(folder / UNFINISHED / "lock", blocking=False)


def in_use(folder: Path) -> bool:
    with suppress(Timeout), lock_of(folder):
        return False
    return True


def holds_anything(path: Path) -> bool:
    return path.exists() and (not path.is_dir() or any(one.name != UNFINISHED for one in path.iterdir()))


def check_replaceable(path: Path, task: str | None, files: Collection[str]) -> None:
    """Only a run of the same task makes way, and only with the files that it wrote."""
    try:
        manifest, own = read_manifest(path), own_files(path)
    except InvdiffError as fault:
        raise InvdiffError(f"{fault} It is not replaced: choose another --out.") from None
    held = MADE_BY.get(manifest["task"], manifest["task"])
    if manifest.get("exported") or task not in (None, held):
        what = "an export" if manifest.get("exported") else f"a run of the {held} task"
        raise InvdiffError(f"{path} holds {what}, which is not replaced. Choose another --out.")
    if taken := sorted(name for name in files if name not in own and os.path.lexists(path / name)):
        raise InvdiffError(f"{path / taken[0]} is not the run's own file. Move it, or choose another --out.")


def claim(
    out: StrPath | None,
    name: str,
    overwrite: bool,
    command: object = None,
    task: str | None = None,
    files: Collection[str] = (),
) -> Path:
    """The folder for a new run: `out`, or else the first of runs/NAME, runs/NAME-2, ... that is free or its own.

    The run will be of `task`, and write `files`.
    """

    def is_unfinished(path: Path) -> bool:
        progress = progress_folder(path, command)
        return (progress / PLACED).exists() if (path / MANIFEST).exists() else progress.exists()

    if out is None:
        choices = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
        return next(path for path in choices if not path.exists() or (is_unfinished(path) and not in_use(path)))
    path = Path(out).expanduser()
    if (path / MANIFEST).exists():
        check_replaceable(path, task, files)
        if not overwrite and not is_unfinished(path):
            raise InvdiffError(f"{path} already holds a run. Choose another --out, or pass --overwrite.")
    elif holds_anything(path) and not (path / UNFINISHED).exists():
        raise InvdiffError(f"{path} exists and is not a run folder. Choose another --out.")
    return path


def claim_empty(out: StrPath, command: object) -> Path:
    path = Path(out).expanduser()
    if holds_anything(path) and not (progress_folder(path, command) / PLACED).exists():
        raise InvdiffError(f"{path} exists and is not an empty folder. Choose another --out.")
    return path
