"""The names of backbones: built in, pretrained, or offered by an installed package."""

import os
from importlib.metadata import entry_points
from pathlib import Path

from invdiff.errors import InvdiffError
from invdiff.settings.paths import absolute, located

ENTRY_POINTS = "invdiff.backbones"
BACKBONES = {"image": ("mini", "sd14"), "timeseries": ("timegrad", "horizon", "pytorch-ts"), "table": ()}
# The name of a pipeline object that came from no folder or hub. No hub id can look like it.
IN_MEMORY = "(a pipeline in memory)"


def installed() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINTS).names)


def name_of(backbone: object) -> str:
    """What a run records. It is only ever looked up among the entry points, and never imported."""
    if isinstance(backbone, str):
        return backbone
    kind = backbone if isinstance(backbone, type) else type(backbone)
    # A trained model may have been built with other arguments than an entry point's.
    for point in entry_points(group=ENTRY_POINTS) if kind is backbone else ():
        if (point.module, point.attr) == (kind.__module__, kind.__qualname__):
            return point.name
    return f"{kind.__module__}.{kind.__qualname__}"


def is_pipeline(backbone: object) -> bool:
    return hasattr(backbone, "components") and hasattr(backbone, "save_pretrained")


def is_pretrained(backbone: str) -> bool:
    return backbone in ("sd14", IN_MEMORY) or "/" in backbone or Path(backbone).is_absolute()


def checked_name(backbone: object, task: str) -> str:
    """The name of a backbone that `task` can take, with a model's folder as an absolute path."""
    if task == "image" and is_pipeline(backbone):
        source = str(getattr(backbone, "name_or_path", None) or "")
        return absolute(source) if source and Path(source).exists() else source if "/" in source else IN_MEMORY
    if not (isinstance(backbone, str | os.PathLike) or callable(backbone)):
        raise InvdiffError(f"backbone must be a name, a folder, a class or a model, and not {backbone!r}.")
    if callable(backbone):
        return name_of(backbone)
    known = [*BACKBONES[task], *installed()]
    name = name_of(located(backbone, *known))
    if task == "image" and Path(name).is_absolute() and not Path(name).exists():
        raise InvdiffError(f"There is no folder {name}. Give --backbone FOLDER, a hub id or a name.")
    if name not in known and not (task == "image" and is_pretrained(name)):
        listed = ", ".join([*known, *(["a hub id or a model's folder"] if task == "image" else [])])
        listed = listed or "plug-ins, of which none is installed"
        raise InvdiffError(f"Unknown backbone '{name}'. The {task} backbones are: {listed}.")
    return name
