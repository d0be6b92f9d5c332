"""Where a run's inputs are, recorded so that run.json gives no absolute path away.

A path is written as it leads from the run folder, so the two can move together. The cache on this machine remembers
the whole path, for a run that moves alone.
"""

import hashlib
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from invdiff.settings.paths import cache_folder

PATH_SETTINGS = ("data", "backbone", "weights", "embedding", "encoder", "text_model", "catalogue", "environments")


def is_path(name: str, value: object) -> bool:
    """Of a setting's value. Among environments, only a file is one."""
    whole = name in PATH_SETTINGS and isinstance(value, str) and Path(value).is_absolute()
    return whole and (name != "environments" or str(value).lower().endswith(".csv"))


def mapped(settings: Mapping[str, Any], change: Callable[[str, Any], Any]) -> dict[str, Any]:
    """The settings after `change(name, value)` on each value, or each item of a list, that could be a path."""

    def each(name: str, value: Any) -> Any:
        return [change(name, one) for one in value] if isinstance(value, list) else change(name, value)

    return {name: each(name, value) if name in PATH_SETTINGS else value for name, value in settings.items()}


def paths_in(settings: Mapping[str, Any]) -> list[Path]:
    lists = {name: value if isinstance(value, list) else [value] for name, value in settings.items()}
    return [Path(one) for name, values in lists.items() for one in values if is_path(name, one)]


def hidden(settings: Mapping[str, Any], home: Path | None) -> tuple[dict[str, Any], dict[str, str]]:
    """The settings with their paths led from `home`, and the cache's key for each. With no home, only names stay."""
    keys = {}

    def hide(name: str, value: Any) -> Any:
        if not is_path(name, value):
            return value
        path = Path(value)
        # A way that leads through the root would spell out the whole path.
        near = home and home.resolve().parts[:2] == path.parts[:2]
        text = Path(os.path.relpath(path, home.resolve())).as_posix() if home and near else f".../{path.name}"
        keys[text] = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
        with suppress(OSError):  # Without it, the user can still say where the path leads.
            (cache_folder() / "places").mkdir(exist_ok=True)
            (cache_folder() / "places" / keys[text]).write_bytes(os.fsencode(path))
        return text

    return mapped(settings, hide), keys


def found(settings: Mapping[str, Any], keys: Mapping[str, str], home: Path) -> dict[str, Any]:
    """The reverse of `hidden`. A far path's name is also looked for beside the run."""

    def find(_: str, value: Any) -> Any:
        if not isinstance(value, str) or value not in keys:
            return value
        choices = [Path(os.path.normpath(home.resolve() / value.replace(".../", "../", 1)))]
        with suppress(OSError):
            remembered = Path(os.fsdecode((cache_folder() / "places" / Path(keys[value]).name).read_bytes()))
            choices.insert(0 if value.startswith(".../") else 1, remembered)
        return str(next(filter(os.path.exists, choices), choices[0]))

    return mapped(settings, find)
