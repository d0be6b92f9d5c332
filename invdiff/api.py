"""What the commands do, for Python. Options are checked before torch is imported."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from invdiff.engine.processes import on_first
from invdiff.errors import InvdiffError
from invdiff.readers.prompt_lists import read_prompts
from invdiff.runs.claims import claim
from invdiff.runs.folder import GUIDE_FILES, files_of, read_manifest
from invdiff.runs.overlaps import check_apart
from invdiff.runs.places import paths_in
from invdiff.settings.backbones import BACKBONES, checked_name, installed, is_pretrained
from invdiff.settings.commands import DataSettings, FitSettings
from invdiff.settings.images import AuditSettings, DemoSettings, ImageSettings, PictureSettings
from invdiff.settings.judging import ClassifierSettings
from invdiff.settings.paths import StrPath, located
from invdiff.settings.series import SeriesSettings, StudySettings
from invdiff.settings.tables import TableSettings
from invdiff.signatures import by_fields, by_task

if TYPE_CHECKING:
    from invdiff.evaluation.judges.attributes import AttributeClassifier
    from invdiff.runs.run import Run
    from invdiff.runs.workspace import Workspace
    from invdiff.tasks.image.audit_run import AuditRun
    from invdiff.tasks.image.run import ImageRun
    from invdiff.tasks.timeseries.study import Study

SETTINGS: dict[str, type[FitSettings]] = {"image": ImageSettings, "timeseries": SeriesSettings, "table": TableSettings}


@by_task(StudySettings, ImageSettings, TableSettings, SeriesSettings)
def fit(data: Any = None, **options: Any) -> "Study":
    """Find the environments in `data`, train a guide against them, and save the run in `out`.

    The options are the fields of `ImageSettings`, `TableSettings` or `SeriesSettings`, as `task` says.
    """
    return _start("fit", _settings_for(data, options), data, options.get("backbone"))


@by_task(AuditSettings, ImageSettings, TableSettings, SeriesSettings)
def audit(data: Any = None, *, task: str = "image", backbone: Any = None, **options: Any) -> "AuditRun":
    """Say what is tied to the prompts in the folder of pictures `data`, with no model and no training.

    Given a `backbone`, it is `fit` without the guide, and measures that model too.
    """
    if backbone is None and task == "image":
        return _start("audit", AuditSettings.parse(options | {"data": data}))
    if backbone is None and task in SETTINGS:
        raise InvdiffError(f"An audit of the {task} task needs a --backbone.")
    return _start("audit", _settings_for(data, options | {"task": task, "backbone": backbone}), data, backbone)


@by_fields(DemoSettings)
def demo(**options: Any) -> "ImageRun":
    """`fit` on MNIST digits with a planted background shortcut. Only evaluation sees the true backgrounds."""
    return _start("demo", DemoSettings.parse(options | {"backbone": "mini", "data": None}))


@by_fields(ClassifierSettings)
def train_classifier(**options: Any) -> "AttributeClassifier":
    """Train a judge of the columns `attributes` of the image folder `data`, for `evaluate(classifier=out)`."""
    settings = ClassifierSettings.parse(options)
    from invdiff.evaluation.judges.training import save_classifier

    return save_classifier(settings)


def load(run: StrPath, backbone: StrPath | Callable[..., Any] | None = None) -> "Run[Any]":
    """`backbone` is a plug-in's class or model, a pipeline, or where a pretrained model is now."""
    folder = Path(run).expanduser()
    task = read_manifest(folder).get("task")
    chosen = located(backbone, *BACKBONES["image"], *installed())
    if task in ("timeseries", "timeseries-study"):
        from invdiff.tasks.timeseries.run import SeriesRun
        from invdiff.tasks.timeseries.study import Study

        return SeriesRun.load(folder, chosen) if task == "timeseries" else Study.load(folder)
    if task == "audit":
        from invdiff.tasks.image.audit_run import AuditRun

        return AuditRun.load(folder, backbone)
    if task == "pretrained":
        from invdiff.tasks.image.pretrained.run import PretrainedRun

        return PretrainedRun.load(folder, chosen)
    if task == "table":
        from invdiff.tasks.table.run import TableRun

        return TableRun.load(folder, chosen)
    from invdiff.tasks.image.run import ImageRun

    return ImageRun.load(folder, chosen)


def detach(pipeline: Any) -> None:
    """Take a run's guide off a diffusers pipeline, if one is on it."""
    from invdiff.backbones.pretrained import attachment

    attachment.detach(pipeline)


def _settings_for(data: Any, options: dict[str, Any]) -> FitSettings:
    task = options.get("task")
    if not isinstance(task, str) or task not in SETTINGS:
        fault = "Give the task" if task is None else f"Unknown task '{task}'"
        raise InvdiffError(f"{fault}. The tasks are: {', '.join(SETTINGS)}.")
    kind = StudySettings if task == "timeseries" and options.get("holdout_domain") == "all" else SETTINGS[task]
    if task != "image":
        return kind.parse(options | {"data": data})

    name, prompts = checked_name(options.get("backbone"), task), options.get("prompts")
    if data is None and not is_pretrained(name) and prompts is None:
        raise InvdiffError(f"{name} trains on your images: give their folder with --data.")
    listed = read_prompts(prompts) if prompts is not None or data is None else None
    settings = ImageSettings.parse(options | {"data": data, "prompts": listed})
    if settings.out and isinstance(prompts, str | os.PathLike):
        check_apart(settings.out, [prompts])
    return settings


def _start(name: str, settings: DataSettings, data: Any = None, backbone: Any = None) -> Any:
    """Claim the run folder and fill it. `data` and `backbone` are as the user gave them, which may be as objects."""
    if isinstance(settings, PictureSettings) and settings.data and not Path(settings.data).is_dir():
        raise InvdiffError(f"{settings.data} is not a folder.")
    if isinstance(settings, StudySettings) and name == "audit":
        raise InvdiffError("--holdout-domain all compares guides, so it goes with fit and not with audit.")
    command = (name, settings.task, settings.model_dump(exclude_unset=True))
    files = files_of(settings.kind, settings.model_dump()) | set(GUIDE_FILES if settings.kind == "pretrained" else ())
    folder = on_first(lambda: claim(settings.out, name, settings.overwrite, command, settings.task, files))
    check_apart(folder, paths_in(settings.model_dump()))
    from invdiff.runs.workspace import working

    with working(folder, command, settings.log_with) as workspace:
        return _run(settings, data, backbone, workspace, guided=name != "audit")


def _run(settings: DataSettings, data: Any, backbone: Any, workspace: "Workspace", guided: bool) -> "Run[Any]":
    """Each task's libraries are imported only when it is asked for."""
    from invdiff import pipeline

    through_pipeline = partial(pipeline.fit, workspace=workspace, overwrite=settings.overwrite, guided=guided)
    if isinstance(settings, FitSettings) and (backbone is None or isinstance(backbone, str | os.PathLike)):
        backbone = settings.backbone
    match settings:
        case AuditSettings():
            from invdiff.tasks.image.audit import audit_pictures

            return audit_pictures(settings, workspace)
        case ImageSettings(kind="pretrained"):
            from invdiff.tasks.image.pretrained.base import explaining_memory
            from invdiff.tasks.image.pretrained.task import PretrainedTask

            with explaining_memory():
                return through_pipeline(partial(PretrainedTask, settings, backbone))
        case ImageSettings():
            from invdiff.tasks.image.task import ImageTask

            return through_pipeline(partial(ImageTask, settings, backbone))
        case TableSettings():
            from invdiff.tasks.table.task import TableTask

            return through_pipeline(partial(TableTask, settings, backbone, data))
        case StudySettings():
            from invdiff.tasks.timeseries.study import run_study

            return run_study(settings, data, backbone, workspace)
        case _:
            from invdiff.tasks.timeseries.task import SeriesTask

            return through_pipeline(partial(SeriesTask.read, cast(SeriesSettings, settings), data, backbone))
