"""Writing to a user's folder: one process at a time, losing nothing, and leaving enough behind to resume."""

import errno
import json
import logging
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import Timeout

from invdiff.engine.journal import Journal, flush, write_whole
from invdiff.engine.processes import on_first, process_number
from invdiff.engine.tracking import tracked
from invdiff.errors import InvdiffError, reading
from invdiff.runs.claims import PLACED, UNFINISHED, claim_empty, holds_anything, lock_of, progress_folder
from invdiff.runs.folder import BASE_SAMPLES, MANIFEST, own_files
from invdiff.settings.paths import StrPath

log = logging.getLogger(__name__)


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


@dataclass(frozen=True)
class Workspace:
    """A folder that one command holds. `progress` is where it keeps its unfinished work."""

    folder: Path
    progress: Path
    journal: Journal

    @contextmanager
    def staged(self, replace: bool, new_run: bool = False) -> Iterator[Path]:
        """Yield a scratch folder whose files move into place on success. A new run replaces only an old run's own."""
        with scratch_in(self.progress) as scratch:
            yield scratch
            # The other processes wait here, so none reads the files before they are in place.
            on_first(lambda: self._place(scratch, replace, new_run))

    def _placed(self) -> set[str]:
        """The files that unfinished commands began to move into the folder."""
        names = set()
        for path in self.progress.parent.glob(f"*/{PLACED}"):
            with reading(path, "Delete it."):
                names.update(json.loads(path.read_bytes()))
        return names

    def _place(self, scratch: Path, replace: bool, new_run: bool) -> None:
        folder = self.folder
        names = [path.relative_to(scratch).as_posix() for path in sorted(scratch.rglob("*")) if path.is_file()]
        names.sort(key=lambda name: name in (MANIFEST, "metadata.csv", "metadata.jsonl"))
        earlier = self._placed()
        outdated = own_files(folder) if new_run and (replace or earlier) else set()
        others = set(self.progress.parent.glob("*/")) - {self.progress}
        if new_run or not replace:
            outdated |= earlier
            check_untaken(scratch, folder, [name for name in names if name not in outdated])
            write_whole(self.progress / PLACED, json.dumps([*outdated, *names]).encode())
        else:
            # Measuring finishes a fit that was stopped after it placed its model, and leaves any other to resume.
            others = {other for other in others if (other / PLACED).exists()}
        for other in others:
            shutil.rmtree(other)
        if new_run:
            # The checkpoints go soon, so the model must outlast a power cut by then.
            for name in names:
                if "/" not in name:
                    flush(scratch / name)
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
def scratch_in(home: Path) -> Iterator[Path]:
    with TemporaryDirectory(prefix=".invdiff-", dir=None if process_number() else home) as name:
        yield Path(name)


def check_untaken(scratch: Path, folder: Path, names: Sequence[str]) -> None:
    if taken := [name for name in names if os.path.lexists(folder / name)]:
        kept = scratch.rename(folder.resolve().with_name(f"{folder.resolve().name}{scratch.name}"))
        raise InvdiffError(f"Something else wrote {folder / taken[0]} meanwhile, so the result is in {kept}.")


@contextmanager
def working(folder: Path, command: object, trackers: Sequence[str] = ()) -> Iterator[Workspace]:
    """Hold `folder` for one command. Its `repr` tells whether what an earlier process left there is its own."""
    progress = progress_folder(folder, command)
    try:
        with ExitStack() as stack:
            on_first(lambda: stack.enter_context(_locked(folder, progress)))
            yield Workspace(folder, progress, Journal(progress, stack.enter_context(tracked(trackers, folder))))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InvdiffError("The disk is full. Free some space, and the same command resumes.") from None


@contextmanager
def new_folder(out: StrPath, command: object) -> Iterator[tuple[Path, Journal]]:
    """A scratch folder whose files become the new folder `out`. The same `command` resumes after a kill."""
    with working(claim_empty(out, command), command) as workspace, workspace.staged(replace=False) as scratch:
        yield scratch, workspace.journal


@contextmanager
def new_file(path: Path, replace: bool) -> Iterator[Path]:
    """A scratch file that becomes `path` on success."""

    def place() -> None:
        check_untaken(scratch, path.parent, [] if replace else [path.name])
        (scratch / path.name).replace(path)

    path.parent.resolve().mkdir(parents=True, exist_ok=True)
    with scratch_in(path.parent) as scratch:
        yield scratch / path.name
        on_first(place)
