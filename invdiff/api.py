"""What the commands do, for Python. Options are checked before torch is imported."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from invdiff.errors import InvdiffError
from invdiff.run_folder import StrPath, claim, read_manifest
from invdiff.tasks.image.settings import ImageSettings

if TYPE_CHECKING:
    from invdiff.tasks.image.run import ImageRun


def fit(
    *,
    task: str,
    backbone: str,
    data: StrPath,
    out: StrPath | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> "ImageRun":
    """Find the shortcuts in `data`, train a guide against them, and save the run in `out`."""
    return _start(_settings(task, backbone, data, settings), out, "fit", overwrite)


def audit(
    *,
    task: str,
    backbone: str,
    data: StrPath,
    out: StrPath | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> "ImageRun":
    """As `fit`, but only find and report the environments."""
    return _start(_settings(task, backbone, data, settings), out, "audit", overwrite)


def demo(*, out: StrPath | None = None, overwrite: bool = False, **settings: Any) -> "ImageRun":
    """`fit` on MNIST digits with a planted background shortcut. Only evaluation sees the true backgrounds."""
    fixed = {"backbone": "mini", "data": None, "attributes": ["background"]}
    return _start(ImageSettings.parse(settings | fixed), out, "demo", overwrite)


def load(run: StrPath) -> "ImageRun":
    folder = Path(run).expanduser()
    read_manifest(folder)
    from invdiff.tasks.image.run import ImageRun

    return ImageRun.load(folder)


def _settings(task: str, backbone: str, data: StrPath | None, settings: dict[str, Any]) -> ImageSettings:
    if task != "image":
        raise InvdiffError(f"Unknown task '{task}'. The tasks are: image.")
    if backbone != "mini":
        raise InvdiffError(f"Unknown backbone '{backbone}'. The image backbones are: mini.")
    if data is None:
        raise InvdiffError("mini trains on your images: give their folder with --data.")
    return ImageSettings.parse({"backbone": backbone, "data": str(Path(data).expanduser().resolve()), **settings})


def _start(settings: ImageSettings, out: StrPath | None, command: str, overwrite: bool) -> "ImageRun":
    folder = claim(out, command, overwrite)
    if settings.data and folder.resolve().is_relative_to(settings.data):
        raise InvdiffError(f"The run folder {folder} would lie among the training images. Give an --out outside them.")
    from invdiff.tasks.image.fitting import fit_images

    return fit_images(settings, folder, overwrite, train_guide=command != "audit")
