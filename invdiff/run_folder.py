"""The run folder: claiming one, writing it without losing anything, and reading it back."""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from safetensors import SafetensorError

from invdiff.errors import InvdiffError

FORMAT_VERSION = 1
MANIFEST = "run.json"
# Every kind of run's files, so that a new run leaves none of an old one's behind.
RUN_FILES = (
    *("base.safetensors", "guidance.safetensors", "environments.safetensors", "environments.csv"),
    *("metrics.json", "report.html", "samples.png", "environments.png", "forecasts.png", "domains.png"),
)
StrPath = str | os.PathLike[str]


def holds_anything(path: Path) -> bool:
    return path.exists() and (not path.is_dir() or any(path.iterdir()))


def claim(out: StrPath | None, name: str, overwrite: bool) -> Path:
    """The folder for a new run: `out`, or else the first free one of runs/NAME, runs/NAME-2, ..."""
    if out is None:
        choices = (Path("runs", name if number == 1 else f"{name}-{number}") for number in count(1))
        return next(path for path in choices if not path.exists())
    path = Path(out).expanduser()
    if (path / MANIFEST).exists():
        if not overwrite:
            raise InvdiffError(f"{path} already holds a run. Choose another --out, or pass --overwrite.")
    elif holds_anything(path):
        raise InvdiffError(f"{path} exists and is not a run folder. Choose another --out.")
    return path


@contextmanager
def staged(folder: Path, replace: bool, outdated: Sequence[str] = ()) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `folder` on success. Of the others, only `outdated` go.

    Entering it shows at once whether `folder` can be written.
    """
    parent = folder.resolve().parent
    parent.mkdir(parents=True, exist_ok=True)
    # Inside an existing folder, since that may be a mount point or the only place that we may write.
    with TemporaryDirectory(prefix=".invdiff-", dir=folder if folder.is_dir() else parent) as name:
        scratch = Path(name)
        yield scratch
        files = sorted(scratch.iterdir(), key=lambda file: file.name == MANIFEST)
        if not replace and any((folder / file.name).exists() for file in files):
            kept = scratch.rename(parent / f"{folder.resolve().name}{scratch.name}")
            raise InvdiffError(f"Something else wrote to {folder} meanwhile, so the result is in {kept}.")
        folder.resolve().mkdir(exist_ok=True)
        for stale in outdated if replace else ():
            (folder / stale).unlink(missing_ok=True)
        for file in files:
            file.replace(folder / file.name)


@contextmanager
def reading(path: Path, advice: str = "") -> Iterator[Path]:
    try:
        yield path
    except (OSError, SafetensorError, RuntimeError, KeyError, ValueError):
        raise InvdiffError(f"{path} is missing or damaged. {advice}".strip()) from None


def write_manifest(folder: Path, contents: dict[str, Any]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **contents}, indent=2, ensure_ascii=False)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


def read_manifest(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST
    if not path.is_file():
        raise InvdiffError(f"{folder} is not a run folder: it has no {MANIFEST}.")
    try:
        contents = json.loads(path.read_bytes())
        version = contents.pop("format_version")
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InvdiffError(f"{path} is damaged.") from None
    if version != FORMAT_VERSION:
        raise InvdiffError(
            f"{folder} has format version {version}, and this invdiff reads {FORMAT_VERSION}. Upgrade invdiff."
        )
    return contents
