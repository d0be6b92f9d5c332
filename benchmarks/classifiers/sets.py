"""The biased sets of A²'s appendix. Images are in [-1, 1]; a sample is aligned when its attribute equals its label."""

from dataclasses import dataclass

import torch
from torch.nn import functional as F

from benchmarks.classifiers.corruptions import corrupt
from benchmarks.planted import CLASSES, DIGIT_COLOURS
from benchmarks.sources import read_class_archive, read_mnist_layout
from invdiff.hardware import seeded

RATIOS = ("95", "98", "99", "99.5", "one-shot")
COLOUR_SPREADS = torch.tensor([0.05, 0.02, 0.01, 0.005])


@dataclass(frozen=True)
class Split:
    images: torch.Tensor
    labels: torch.Tensor
    attributes: torch.Tensor | None = None


def draw_attributes(labels, ratio):
    """`ratio` is the percentage aligned, or one conflict sample a class. The others take the other values evenly."""
    order = torch.randperm(len(labels))
    if ratio == "one-shot":
        conflicts = torch.stack([order[labels[order] == label][0] for label in range(CLASSES)])
    else:
        conflicts = order[: round(len(labels) * (1 - float(ratio) / 100))]
    attributes = labels.clone()
    attributes[conflicts] = (labels[conflicts] + torch.randint(1, CLASSES, (len(conflicts),))) % CLASSES
    return attributes


def colour(images, values):
    spreads = COLOUR_SPREADS[torch.randint(len(COLOUR_SPREADS), (len(values), 1))]
    return images * (DIGIT_COLOURS[values] + spreads * torch.randn(len(values), 3)).clamp(0, 1)[:, :, None, None]


def painted(paint, images, labels, ratio, side):
    attributes = draw_attributes(labels, ratio)
    images = paint(F.interpolate(images / 255, side, mode="bilinear", antialias=True), attributes)
    return Split((images.clamp(0, 1) * 255).round() / 127.5 - 1, labels, attributes)


def cmnist(folder, ratio, side, seed):
    images, labels = read_mnist_layout(folder)
    with seeded(seed):
        training = painted(colour, images[:55_000], labels[:55_000], ratio, side)
        return training, painted(colour, *read_mnist_layout(folder, "t10k"), "10", side)


def corrupted_cifar(archive, ratio, side, seed):
    with seeded(seed):
        training = painted(corrupt, *read_class_archive(archive, "train"), ratio, side)
        return training, painted(corrupt, *read_class_archive(archive, "test"), "10", side)


def downloaded(folder, ratio, side, seed):
    """BAR, BFFHQ or Waterbirds, as its makers lay it out."""
    from invdiff.tasks.image.layouts import list_images
    from invdiff.tasks.image.pixels import read_images

    def read(split):
        listing = list_images(folder, split)
        kind = next(name for name in ("y", "text") if name in listing.table)
        known = [name for name in ("place", "bias") if name in listing.table]
        columns = [torch.tensor(listing.table[name].factorize(sort=True)[0]) for name in (kind, *known)]
        return Split(read_images([folder / name for name in listing.file_names], side), *columns)

    return read("train"), read("test")
