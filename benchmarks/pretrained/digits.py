"""Debias a small model in Stable Diffusion's layout, and judge it through a stock pipeline."""

from benchmarks.experiment import TRAINING, Experiment
from benchmarks.pretrained.small_model import WORDINGS, WORDS, train_pipeline
from benchmarks.sources import Sources
from invdiff.tasks.image.pixels import to_pictures, write_image_folder

SAMPLES_PER_PROMPT = 100
STEPS = 20
SCALE = 7.5
# The guide never sees the second wording, nor under `unseen digits` a 4 or a 9.
SEEN, UNSEEN = ([wording.format(word) for word in WORDS] for wording in WORDINGS)
LEFT_OUT = (4, 9)


def experiment(options):
    return Experiment("backgrounds", 0, Sources(options.mnist, None, None), options.out)


def prepare(options):
    """The biased model, its training images and its prompts. All seeds share them, as users share a checkpoint."""
    if (options.out / "model").exists():
        return
    data, _ = experiment(options).plant(TRAINING, biased=True, seed=0)
    (options.out / "digits").mkdir(parents=True, exist_ok=True)
    write_image_folder(options.out / "digits", to_pictures(data.samples), [SEEN[digit] for digit in data.prompts])
    train_pipeline(data.samples, data.prompts, seed=0).save_pretrained(options.out / "model")
