"""Users' paths, made absolute, and invdiff's own."""

import os
from pathlib import Path
from typing import Annotated, Any

from invdiff.settings.options import Converted, from_user

StrPath = str | os.PathLike[str]


def cache_folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    folder = Path(os.environ.get("INVDIFF_CACHE") or shared / "invdiff").expanduser()
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    return folder


def absolute(path: Any) -> Any:
    return str(Path(path).expanduser().resolve()) if isinstance(path, str | os.PathLike) else path


def located(model: Any, *reserved: str) -> Any:
    """A model's folder as an absolute path. A hub id stays, and a `reserved` name wins over a folder."""
    if not isinstance(model, str | os.PathLike) or model in ("", *reserved):
        return model
    name = os.fspath(model)
    is_folder = Path(name).expanduser().exists() or name.startswith((".", "~")) or name.count("/") > 1
    return absolute(name) if is_folder else name


def is_file(text: object) -> bool:
    """Of an entry in `environments`."""
    return str(text).lower().endswith(".csv")


File = Converted[StrPath | None, Annotated[str | None, from_user(absolute)]]
Folder = Converted[StrPath, Path]
OptionalFolder = Converted[StrPath | None, Path | None]
