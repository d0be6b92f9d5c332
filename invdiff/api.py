"""What the commands do, for Python. Options are checked before torch is imported."""

import os
from pathlib import Path
from typing import Any

from invdiff.errors import InvdiffError
from invdiff.run_folder import StrPath, claim, read_manifest
from invdiff.tasks.image.settings import ImageSettings
from invdiff.tasks.timeseries.settings import NAMED_DATA, SeriesSettings

BACKBONES = {"image": ("mini",), "timeseries": ("timegrad", "horizon", "pytorch-ts")}


def fit(
    *, task: str, backbone: str, data: Any = None, out: StrPath | None = None, overwrite: bool = False, **settings: Any
) -> Any:
    """Find the environments in `data`, train a guide against them, and save the run in `out`.

    It returns an `ImageRun`, a `SeriesRun`, or with `holdout_domain="all"` a `Study`.
    """
    return _start("fit", task, data, out, overwrite, settings | {"backbone": backbone})


def audit(
    *, task: str, backbone: str, data: Any = None, out: StrPath | None = None, overwrite: bool = False, **settings: Any
) -> Any:
    """As `fit`, but only find and report the environments."""
    return _start("audit", task, data, out, overwrite, settings | {"backbone": backbone})


def demo(*, out: StrPath | None = None, overwrite: bool = False, **settings: Any) -> Any:
    """`fit` on MNIST digits with a planted background shortcut. Only evaluation sees the true backgrounds."""
    return _start("demo", "image", None, out, overwrite, settings | {"backbone": "mini", "attributes": ["background"]})


def load(run: StrPath) -> Any:
    folder = Path(run).expanduser()
    task = read_manifest(folder).get("task")
    if task == "timeseries":
        from invdiff.tasks.timeseries.run import SeriesRun

        return SeriesRun.load(folder)
    if task == "timeseries-study":
        from invdiff.tasks.timeseries.study import Study

        return Study.load(folder)
    from invdiff.tasks.image.run import ImageRun

    return ImageRun.load(folder)


def _absolute(path: Any) -> str | None:
    return str(Path(path).expanduser().resolve()) if isinstance(path, str | os.PathLike) else None


def _start(command: str, task: str, data: Any, out: StrPath | None, overwrite: bool, options: dict[str, Any]) -> Any:
    if task not in BACKBONES:
        raise InvdiffError(f"Unknown task '{task}'. The tasks are: {', '.join(BACKBONES)}.")
    if options["backbone"] not in BACKBONES[task]:
        known = ", ".join(BACKBONES[task])
        raise InvdiffError(f"Unknown backbone '{options['backbone']}'. The {task} backbones are: {known}.")
    start = _start_images if task == "image" else _start_series
    return start(command, data, claim(out, command, overwrite), overwrite, options)


def _start_images(command: str, data: Any, folder: Path, overwrite: bool, options: dict[str, Any]) -> Any:
    settings = ImageSettings.parse(options | {"data": _absolute(data)})
    if settings.data is None and command != "demo":
        raise InvdiffError("mini trains on your images: give their folder with --data.")
    if settings.data and folder.resolve().is_relative_to(settings.data):
        raise InvdiffError(f"The run folder {folder} would lie among the training images. Give an --out outside them.")
    from invdiff.tasks.image.fitting import fit_images

    return fit_images(settings, folder, overwrite, train_guide=command != "audit")


def _start_series(command: str, data: Any, folder: Path, overwrite: bool, options: dict[str, Any]) -> Any:
    data = "sample" if data is None else data
    name = data if isinstance(data, str) and data in NAMED_DATA else _absolute(data)
    settings = SeriesSettings.parse(options | {"data": name, "weights": _absolute(options.get("weights"))})
    from invdiff.tasks.timeseries.fitting import fit_series

    return fit_series(data, settings, folder, overwrite, train_guide=command != "audit")
