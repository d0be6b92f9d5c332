"""The one rule for every output: it may not be an input, hold one or lie inside one, wherever links lead."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import BaseModel

from invdiff.errors import InvdiffError
from invdiff.runs.folder import BASE_SAMPLES, COMMON_FILES, LORA_FILE, TASK_FILES
from invdiff.runs.places import paths_in
from invdiff.settings.paths import StrPath

# A larger folder is refused when it is read.
MOST_ENTRIES = 2_000_010


def reach(path: Path) -> Iterator[str]:
    """Where `path` really is, and where each link inside it leads."""
    waiting = [os.path.realpath(path)]
    seen, entries = set(waiting), 0
    yield waiting[0]
    while waiting and entries < MOST_ENTRIES:
        folder = waiting.pop()
        try:
            children = [one for one in os.scandir(folder) if not one.name.startswith(".")]
        except OSError:
            continue  # It is a file, or its reader names the fault.
        entries += len(children)
        for child in children:
            target = os.path.realpath(child) if child.is_symlink() else child.path
            # Readers do not follow a link back to one of its own parents.
            if target in seen or within(folder, target):
                continue
            if child.is_symlink():
                yield target
            if os.path.isdir(target) if child.is_symlink() else child.is_dir():  # noqa: PTH112
                seen.add(target)
                waiting.append(target)


def within(inner: str, outer: str) -> bool:
    return (inner + os.sep).startswith(outer.rstrip(os.sep) + os.sep)


def inputs_of(run: Path, settings: BaseModel) -> list[Path]:
    """What a command on a run may read, now or later. Other places in the run folder are free."""
    files = {*COMMON_FILES, LORA_FILE, BASE_SAMPLES}.union(*TASK_FILES.values())
    return [*paths_in(settings.model_dump()), *(run / name for name in sorted(files))]


def check_apart(out: StrPath, inputs: Iterable[StrPath]) -> None:
    real = os.path.realpath(Path(out).expanduser())
    for given in inputs:
        for place in reach(Path(given).expanduser()):
            if within(real, place) or within(place, real):
                relation = "is" if real == place else "would lie inside" if within(real, place) else "holds"
                raise InvdiffError(f"The output {out} {relation} the input {place}. Give an --out apart from it.")
