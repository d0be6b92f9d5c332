"""Writing to a user's folder: one process at a time, losing nothing, and leaving enough behind to resume."""

import errno
import hashlib
import json
import logging
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock, Timeout

from invdiff.errors import InvdiffError
from invdiff.processes import on_first, process_number
from invdiff.run_folder import BASE_SAMPLES, MADE_BY, MANIFEST, StrPath, own_files, read_manifest, reading

UNFINISHED = ".invdiff-unfinished"
PLACED = "placed.json"

log = logging.getLogger(__name__)


def _flush(path: Path) -> None:
    with path.open("ab") as file:
        os.fsync(file.fileno())


@dataclass
class Workspace:
    folder: Path
    progress: Path
    writes: bool
    """Of several processes, only the first does."""
    history: str = ""

    def keep(self, name: str, contents: bytes) -> None:
        partial = self.progress / "partial"
        try:
            partial.write_bytes(contents)
            _flush(partial)
            partial.replace(self.progress / name)
        finally:
            partial.unlink(missing_ok=True)

    @property
    def placed(self) -> set[str]:
        """The files that unfinished commands began to move into the folder."""
        names = set()
        for path in self.progress.parent.glob(f"*/{PLACED}"):
            with reading(path, "Delete it."):
                names.update(json.loads(path.read_bytes()))
        return names


_current: ContextVar[Workspace | None] = ContextVar("workspace", default=None)
current_workspace = _current.get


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


@contextmanager
def _locked(folder: Path, progress: Path) -> Iterator[None]:
    """If no progress was made, it takes away the folders that it made."""
    made = [path for path in (folder.resolve(), *folder.resolve().parents) if not path.exists()]
    (folder.resolve() / UNFINISHED).mkdir(parents=True, exist_ok=True)
    try:
        lock = lock_of(folder).acquire()
    except Timeout:
        raise InvdiffError(f"Another process is writing to {folder}. Wait for it, or choose another --out.") from None
    try:
        with lock:
            if progress.exists():
                log.info(f"Resuming the unfinished work in {folder}.")
            progress.mkdir(exist_ok=True)
            for abandoned in [*progress.glob(".invdiff-*"), *progress.parent.glob("done-*")]:
                shutil.rmtree(abandoned)
            yield
            # One rename ends it, so a kill cannot leave a finished command with part of its progress.
            shutil.rmtree(progress.rename(progress.with_name(f"done-{progress.name}")))
    finally:
        # With a tracker's logs and no run yet, it is the only sign that the folder is ours.
        if (folder / MANIFEST).exists() or not holds_anything(folder):
            with suppress(OSError):
                progress.rmdir()
        if not any(path.is_dir() for path in progress.parent.glob("*")):
            shutil.rmtree(progress.parent, ignore_errors=True)
        with suppress(OSError):
            for path in made:
                path.rmdir()


@contextmanager
def working(folder: Path, command: object) -> Iterator[None]:
    """Hold `folder` for one command. Its `repr` tells whether what an earlier process left there is its own."""
    workspace = Workspace(folder, progress_folder(folder, command), writes=process_number() == 0)
    try:
        with ExitStack() as stack:
            on_first(lambda: stack.enter_context(_locked(folder, workspace.progress)))
            stack.callback(_current.reset, _current.set(workspace))
            yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InvdiffError("The disk is full. Free some space, and the same command resumes.") from None


def _place(scratch: Path, folder: Path, replace: bool, new_run: bool, workspace: Workspace | None) -> None:
    names = [path.relative_to(scratch).as_posix() for path in sorted(scratch.rglob("*")) if path.is_file()]
    names.sort(key=lambda name: name in (MANIFEST, "metadata.csv", "metadata.jsonl"))
    earlier = workspace.placed if workspace else set()
    outdated = own_files(folder) if new_run and (replace or earlier) else set()
    others = set(workspace.progress.parent.glob("*/")) - {workspace.progress} if workspace else set()
    if new_run or not replace:
        outdated |= earlier
        if taken := [name for name in names if name not in outdated and os.path.lexists(folder / name)]:
            kept = scratch.rename(folder.resolve().with_name(f"{folder.resolve().name}{scratch.name}"))
            raise InvdiffError(f"Something else wrote {folder / taken[0]} meanwhile, so the result is in {kept}.")
        if workspace:
            workspace.keep(PLACED, json.dumps([*outdated, *names]).encode())
    else:
        # Measuring finishes a fit that was stopped after it placed its model, and leaves any other to resume.
        others = {other for other in others if (other / PLACED).exists()}
    for other in others:
        shutil.rmtree(other)
    if new_run:
        # The checkpoints go soon, so the model must outlast a power cut by then.
        for name in names:
            if "/" not in name:
                _flush(scratch / name)
    folder.resolve().mkdir(exist_ok=True)
    # The manifest goes first and comes last, so that a mixture of two runs never opens.
    for stale in sorted(outdated, key=lambda name: name != MANIFEST):
        inside = BASE_SAMPLES if stale.startswith(f"{BASE_SAMPLES}/") else ""
        if not (path := folder / inside / Path(stale).name).is_dir():
            path.unlink(missing_ok=True)
    if any(stale.startswith(BASE_SAMPLES) for stale in outdated):
        with suppress(OSError):  # The user's own files keep it.
            (folder / BASE_SAMPLES).rmdir()
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        (scratch / name).replace(folder / name)


@contextmanager
def staged(folder: Path, replace: bool, new_run: bool = False) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` on success. A new run replaces only an old run's own."""
    workspace = current_workspace()
    parent = folder.resolve().parent
    parent.mkdir(parents=True, exist_ok=True)
    # Inside an existing folder, since that may be a mount point or the only place that we may write.
    home = workspace.progress if workspace else folder if folder.is_dir() else parent
    with TemporaryDirectory(prefix=".invdiff-", dir=None if process_number() else home) as name:
        yield Path(name)
        # The other processes wait here, so none reads the files before they are in place.
        on_first(lambda: _place(Path(name), folder, replace, new_run, workspace))
