"""A training set with invdiff's images added, made as a user would make it: from a folder of labelled images."""

import shutil
from dataclasses import dataclass

import torch

import invdiff
from benchmarks.classifiers.sets import Split
from invdiff.augment.choice import CannotRestyle, choose
from invdiff.augment.survey import Survey
from invdiff.data.pixels import read_images, to_pictures
from invdiff.readers.images.layouts import list_images
from invdiff.runs.image_folder import write_image_folder
from invdiff.settings.requests import AugmentRequest


@dataclass(frozen=True)
class Generator:
    settings: dict
    share: float
    """Images added for each real one."""


def fitted(training, settings, folder, seed):
    images, run = folder / "images", folder / "run"
    if (run / "run.json").exists():
        return invdiff.load(run)
    if not (images / "metadata.csv").exists():
        shutil.rmtree(images, ignore_errors=True)
        images.mkdir(parents=True)
        write_image_folder(images, to_pictures(training.images), [training.name_of(one) for one in training.labels])
    return invdiff.fit(task="image", data=images, out=run, seed=seed, **settings)


def default_method(folder, seed):
    """What `--method auto` takes for a fitted run. No images are made."""
    run = invdiff.load(folder / "run")
    return (
        choose(Survey(run, run.examples().data, seed), AugmentRequest(out="unused", num=1, seed=seed))[0]
        if run.shortcut_found
        else None
    )


def augmented(training, method, generator, folder, seed):
    """None if there is no guide to sample, or the images cannot be restyled."""
    run, out = fitted(training, generator.settings, folder, seed), folder / method
    if method == "sample" and not run.has_guide:
        return None
    if not (out / "metadata.csv").exists():
        try:
            run.augment(round(generator.share * len(training.labels)), out=out, method=method, seed=seed)
        except CannotRestyle:
            return None
    listing, known = list_images(out), {training.name_of(label): label for label in training.labels.unique().tolist()}
    images = read_images(listing.paths, training.images.shape[-1])
    labels = torch.tensor([known[text] for text in listing.captions(None)])
    return Split(torch.cat([training.images, images]), torch.cat([training.labels, labels]))
