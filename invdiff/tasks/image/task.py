"""An image folder, for a model of pixels that invdiff trains or is handed."""

from pathlib import Path
from typing import Any

from invdiff.backbones import mini, plugins
from invdiff.data import Dataset
from invdiff.data.environments import Environments
from invdiff.environments.grouper import Clues
from invdiff.method.balance import Outcome
from invdiff.pipeline import Job
from invdiff.prompted.aim import Aim
from invdiff.prompted.task import PromptedTask
from invdiff.settings.images import ImageSettings
from invdiff.tasks.image.image_set import read_image_set
from invdiff.tasks.image.looking import blank_notes, colour_guess, look_at, read_clues, vocabulary_for
from invdiff.tasks.image.run import ImageManifest, ImageRun, build_base


class ImageTask(PromptedTask[ImageRun]):
    settings: ImageSettings

    def __init__(self, settings: ImageSettings, backbone: plugins.Backbone) -> None:
        self.settings, self.examples = settings, read_image_set(settings, settings.label_columns)
        self.aim, self.side = Aim.of(settings, self.examples), self.examples.data.samples.shape[-1]
        self.base = build_base(backbone, self.side, len(self.examples.prompts), settings.seed, settings.embedding_model)
        self.base_steps = 0 if plugins.is_trained(backbone) else mini.default_training_steps(self.side)

    def encode(self, job: Job) -> Dataset:
        settings, examples = self.settings, self.examples
        self.clues, notes = Clues(guess=colour_guess(examples.data.samples.mean((2, 3)))), list[str]()
        paths = [Path(settings.data, name) for name in examples.names] if settings.data else []
        if paths and (vocabulary := vocabulary_for(settings, paths, self.aim)):
            captions = [examples.prompts[number] for number in examples.data.prompts.tolist()]
            self.clues, notes = read_clues(look_at(paths), vocabulary, settings, examples, captions)
        self.notes = [*notes, *blank_notes(examples)]
        return examples.data

    def make_run(self, record: dict[str, Any], environments: Environments, outcome: Outcome, job: Job) -> ImageRun:
        return ImageRun(job.folder, ImageManifest(side=self.side, **record))
