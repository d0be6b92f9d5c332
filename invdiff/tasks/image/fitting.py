"""From an image folder to a run folder, for models that invdiff trains or is handed."""

from pathlib import Path

from invdiff.backbones import mini
from invdiff.tasks.image.image_set import read_image_set
from invdiff.tasks.image.run import ImageManifest, ImageRun, build_base
from invdiff.tasks.image.settings import ImageSettings
from invdiff.tasks.prompted.fitting import Aim, fit_prompted, prepare_base
from invdiff.tasks.prompted.plugins import Backbone
from invdiff.workspace import staged


def fit_images(
    backbone: Backbone, settings: ImageSettings, folder: Path, overwrite: bool, train_guide: bool
) -> ImageRun:
    examples = read_image_set(settings, settings.label_columns)
    aim, side = Aim.of(settings, examples), examples.data.samples.shape[-1]
    base = build_base(backbone, side, len(examples.prompts), settings.seed, settings.embedding_model)
    prepare_base(base, backbone, examples, settings, mini.default_training_steps(side))
    fitted = fit_prompted(base, examples, aim, settings, train_guide)
    run = ImageRun(folder, ImageManifest(side=side, **fitted.record))
    with staged(folder, replace=overwrite, new_run=True) as scratch:
        fitted.write(run, scratch, examples, base)
    # The model is safely stored by now, so a failure from here on loses no training.
    run.measure(examples)
    return run
