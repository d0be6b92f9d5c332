"""What the commands do, for Python. Options are checked before torch is imported."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, overload

from invdiff.errors import InvdiffError
from invdiff.overlaps import check_apart
from invdiff.places import paths_in
from invdiff.processes import on_first
from invdiff.run_folder import StrPath, files_of, read_manifest
from invdiff.settings import Settings, Validated, is_file
from invdiff.tasks.image.prompt_lists import read_prompts
from invdiff.tasks.image.settings import AuditSettings, ImageSettings, is_pretrained
from invdiff.tasks.prompted import plugins
from invdiff.tasks.table.settings import TableSettings
from invdiff.tasks.timeseries.settings import NAMED_DATA, SeriesSettings
from invdiff.tracking import tracked
from invdiff.workspace import claim, working

if TYPE_CHECKING:
    from invdiff.tasks.image.judges.training import AttributeClassifier
    from invdiff.tasks.image.run import ImageRun
    from invdiff.tasks.pretrained.run import PretrainedRun
    from invdiff.tasks.table.run import TableRun
    from invdiff.tasks.timeseries.run import SeriesRun
    from invdiff.tasks.timeseries.study import Study

BACKBONES = {"image": ("mini", "sd14"), "timeseries": ("timegrad", "horizon", "pytorch-ts"), "table": ()}
# (folder, overwrite, train_guide) -> run
Fitter = Callable[[Path, bool, bool], Any]


class _Command(Protocol):
    """For type checkers: the run that each task gives."""

    @overload
    def __call__(self, *, task: Literal["image"], backbone: Literal["mini"], **options: Any) -> "ImageRun": ...
    @overload
    def __call__(self, *, task: Literal["image"], backbone: Literal["sd14"], **options: Any) -> "PretrainedRun": ...
    @overload
    def __call__(self, *, task: Literal["table"], **options: Any) -> "TableRun": ...
    @overload
    def __call__(self, *, task: Literal["timeseries"], holdout_domain: Literal["all"], **options: Any) -> "Study": ...
    @overload
    def __call__(self, *, task: Literal["timeseries"], **options: Any) -> "SeriesRun": ...
    @overload
    def __call__(self, *, task: str, **options: Any) -> Any: ...


def _typed_by_task(function: Callable[..., Any]) -> _Command:
    return function


@_typed_by_task
def fit(
    *,
    task: str,
    backbone: "plugins.Backbone | StrPath",
    data: Any = None,
    out: StrPath | None = None,
    overwrite: bool = False,
    log_with: str | Sequence[str] = (),
    **settings: Any,
) -> Any:
    """Find the environments in `data`, train a guide against them, and save the run in `out`.

    It returns an `ImageRun`, a `PretrainedRun`, a `TableRun`, a `SeriesRun`, or with `holdout_domain="all"` a `Study`.
    """
    return _start("fit", task, backbone, data, out, overwrite, log_with, settings)


def audit(
    data: Any = None,
    *,
    task: str = "image",
    backbone: "plugins.Backbone | StrPath | None" = None,
    out: StrPath | None = None,
    overwrite: bool = False,
    log_with: str | Sequence[str] = (),
    **settings: Any,
) -> Any:
    """Say what is tied to the prompts in the folder of pictures `data`, with no model and no training.

    It returns an `AuditRun`. Given a `backbone`, it is `fit` without the guide, and measures that model too.
    """
    if backbone is None and task != "image" and task in BACKBONES:
        raise InvdiffError(f"An audit of the {task} task needs a --backbone.")
    return _start("audit", task, backbone, data, out, overwrite, log_with, settings)


def demo(*, out: StrPath | None = None, overwrite: bool = False, **settings: Any) -> "ImageRun":
    """`fit` on MNIST digits with a planted background shortcut. Only evaluation sees the true backgrounds."""
    return _start("demo", "image", "mini", None, out, overwrite, (), settings | {"attributes": ["background"]})


def load(run: StrPath, backbone: "plugins.Backbone | StrPath | None" = None) -> Any:
    """`backbone` is a plug-in's class, or where a pretrained model is now."""
    folder, chosen = Path(run).expanduser(), _located(backbone)
    task = read_manifest(folder).get("task")
    if task in ("timeseries", "timeseries-study"):
        from invdiff.tasks.timeseries.run import SeriesRun
        from invdiff.tasks.timeseries.study import Study

        if backbone is not None:
            raise InvdiffError(f"{folder} holds its own model, and takes no backbone.")
        return (SeriesRun if task == "timeseries" else Study).load(folder)
    if task == "audit":
        from invdiff.tasks.image.audit_run import AuditRun

        return AuditRun.load(folder, backbone)
    if task == "pretrained":
        from invdiff.tasks.pretrained.run import PretrainedRun

        return PretrainedRun.load(folder, chosen)
    if task == "table":
        from invdiff.tasks.table.run import TableRun

        return TableRun.load(folder, chosen)
    from invdiff.tasks.image.run import ImageRun

    return ImageRun.load(folder, chosen)


def train_classifier(*, out: StrPath, **options: Any) -> "AttributeClassifier":
    """Train a judge of the columns `attributes` of the image folder `data`, for `evaluate(classifier=out)`."""
    from invdiff.tasks.image.judges import training

    return training.train_classifier(out=out, **options)


def detach(pipeline: Any) -> None:
    """Take a run's guide off a diffusers pipeline, if one is on it."""
    from invdiff.backbones.pretrained import attachment

    attachment.detach(pipeline)


def _absolute(path: Any) -> str | None:
    return str(Path(path).expanduser().resolve()) if isinstance(path, str | os.PathLike) else None


def _located(backbone: Any) -> Any:
    """A model's folder as an absolute path. A backbone's name wins over a folder of that name."""
    if not isinstance(backbone, str | os.PathLike) or any(backbone in names for names in BACKBONES.values()):
        return backbone
    exists = backbone != "" and Path(backbone).expanduser().exists()
    return _absolute(backbone) if exists and backbone not in plugins.installed() else os.fspath(backbone)


def _with_absolute_paths(options: dict[str, Any], task: str) -> dict[str, Any]:
    options, given = dict(options), options.get("environments")
    if task != "timeseries" and given is not None:
        names = [
            _absolute(one) if is_file(one) else one for one in (given if isinstance(given, list | tuple) else [given])
        ]
        options["environments"] = [str(one) for one in names]
    if options.get("catalogue") not in (None, "none", ""):
        options["catalogue"] = _absolute(options["catalogue"]) or options["catalogue"]
    for name in ("encoder", "embedding"):
        if (model := options.get(name)) and model not in ("none", "dinov2") and isinstance(model, str | os.PathLike):
            local = Path(model).expanduser().exists() or os.fspath(model).startswith((".", "~"))
            options[name] = _absolute(model) if local else os.fspath(model)
    return options


def _check_backbone(task: str, backbone: Any) -> None:
    if task not in BACKBONES:
        raise InvdiffError(f"Unknown task '{task}'. The tasks are: {', '.join(BACKBONES)}.")
    takes_plugins = task != "timeseries"
    if isinstance(backbone, str):
        if backbone in BACKBONES[task] or (task == "image" and is_pretrained(backbone)):
            return
    elif takes_plugins:
        return
    known = [*BACKBONES[task], *(plugins.installed() if takes_plugins else ())]
    if backbone not in known:
        listed = ", ".join([*known, *(["a hub id or a model's folder"] if task == "image" else [])])
        listed = listed or "plug-ins, of which none is installed"
        raise InvdiffError(f"Unknown backbone '{plugins.name_of(backbone)}'. The {task} backbones are: {listed}.")


def _start(
    name: str,
    task: str,
    backbone: Any,
    data: Any,
    out: StrPath | None,
    overwrite: bool,
    log_with: str | Sequence[str],
    options: dict[str, Any],
) -> Any:
    backbone = _located(backbone)
    _check_backbone(task, backbone)
    options = _with_absolute_paths(options, task) | {"data": _absolute(data)}
    if name == "audit" and backbone is None:
        settings, fitter = _pictures(options)
    else:
        prepare = {"image": _images, "timeseries": _series, "table": _table}[task]
        settings, fitter = prepare(name, backbone, data, options | {"backbone": plugins.name_of(backbone)})
    command = (name, task, settings.model_dump(exclude_unset=True))
    values = settings.model_dump()
    kind = (
        "audit" if backbone is None else "pretrained" if task == "image" and is_pretrained(values["backbone"]) else task
    )
    files = files_of("timeseries-study" if values.get("holdout_domain") == "all" else kind, values)
    folder = on_first(lambda: claim(out, name, overwrite, command, task, files))
    check_apart(folder, [*paths_in(values), *filter(None, [_absolute(options.get("prompts"))])])
    with working(folder, command), tracked([log_with] if isinstance(log_with, str) else log_with, folder):
        return fitter(folder, overwrite, name != "audit")


def _pictures(options: dict[str, Any]) -> tuple[Validated, Fitter]:
    if options["data"] is None:
        raise InvdiffError("Give the folder of pictures: invdiff audit FOLDER.")
    if for_models := [
        name for name in options if name in ImageSettings.model_fields.keys() - AuditSettings.model_fields
    ]:
        raise InvdiffError(
            f"{for_models[0]} is for a model, and this audit has none. Leave it out, or give a --backbone."
        )
    settings = AuditSettings.parse(options)
    if not Path(settings.data).is_dir():
        raise InvdiffError(f"{settings.data} is not a folder.")
    from invdiff.tasks.image.audit import audit_pictures

    return settings, lambda folder, overwrite, _: audit_pictures(settings, folder, overwrite)


def _images(name: str, backbone: Any, data: Any, options: dict[str, Any]) -> tuple[Settings, Fitter]:
    if data is not None and options["data"] is None:
        raise InvdiffError("For images, data is the path of a folder.")
    pretrained = is_pretrained(options["backbone"])
    if options.get("prompts") is not None or (pretrained and data is None):
        options["prompts"] = read_prompts(options.get("prompts"))
    settings = ImageSettings.parse(options)
    if not pretrained and data is None and name != "demo":
        raise InvdiffError(f"{settings.backbone} trains on your images: give their folder with --data.")
    if settings.data and not Path(settings.data).is_dir():
        raise InvdiffError(f"{settings.data} is not a folder.")
    if pretrained:
        from invdiff.tasks.pretrained.fitting import fit_pretrained

        return settings, partial(fit_pretrained, settings)
    from invdiff.tasks.image.fitting import fit_images

    return settings, partial(fit_images, backbone, settings)


def _series(name: str, backbone: Any, data: Any, options: dict[str, Any]) -> tuple[Settings, Fitter]:
    data = "sample" if data is None else data
    source = data if isinstance(data, str) and data in NAMED_DATA else options["data"]
    settings = SeriesSettings.parse(options | {"data": source, "weights": _absolute(options.get("weights"))})
    from invdiff.tasks.timeseries.fitting import fit_series

    return settings, partial(fit_series, data, settings)


def _table(name: str, backbone: Any, data: Any, options: dict[str, Any]) -> tuple[Settings, Fitter]:
    settings = TableSettings.parse(options)
    from invdiff.tasks.table.fitting import fit_table

    return settings, partial(fit_table, data, backbone, settings)
