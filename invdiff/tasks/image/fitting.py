"""From an image folder to a run folder, for models that invdiff trains or is handed."""

from pathlib import Path

from invdiff.backbones import mini
from invdiff.environments import Clues
from invdiff.tasks.image.image_set import read_image_set
from invdiff.tasks.image.looking import blank_notes, colour_guess, look_at, read_clues, vocabulary_for
from invdiff.tasks.image.run import ImageManifest, ImageRun, build_base
from invdiff.tasks.image.settings import ImageSettings
from invdiff.tasks.prompted.aim import Aim
from invdiff.tasks.prompted.fitting import fit_prompted, prepare_base
from invdiff.tasks.prompted.plugins import Backbone
from invdiff.workspace import staged


def fit_images(
    backbone: Backbone, settings: ImageSettings, folder: Path, overwrite: bool, train_guide: bool
) -> ImageRun:
    examples = read_image_set(settings, settings.label_columns)
    aim, side = Aim.of(settings, examples), examples.data.samples.shape[-1]
    base = build_base(backbone, side, len(examples.prompts), settings.seed, settings.embedding_model)
    clues, notes = Clues(guess=colour_guess(examples.data.samples.mean((2, 3)))), list[str]()
    paths = [Path(settings.data, name) for name in examples.names] if settings.data else []
    if paths and (vocabulary := vocabulary_for(settings, paths, aim)):
        captions = [examples.prompts[number] for number in examples.data.prompts.tolist()]
        clues, notes = read_clues(look_at(paths), vocabulary, settings, examples, captions)
    prepare_base(base, backbone, examples, settings, mini.default_training_steps(side))
    fitted = fit_prompted(base, examples, aim, settings, train_guide, clues, [*notes, *blank_notes(examples)])
    run = ImageRun(folder, ImageManifest(side=side, **fitted.record))
    with staged(folder, replace=overwrite, new_run=True) as scratch:
        fitted.write(run, scratch, examples, base)
    # The model is safely stored by now, so a failure from here on loses no training.
    run.measure(examples)
    return run
