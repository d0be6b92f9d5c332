"""The biased sets of A²'s appendix. Images are in [-1, 1]; a sample is aligned when its attribute equals its label."""

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd
import torch
from torch.nn import functional as F

from benchmarks.classifiers.corruptions import corrupt
from benchmarks.planted import CLASSES, DIGIT_COLOURS
from benchmarks.sources import read_mnist_layout
from invdiff.data.pixels import read_images
from invdiff.engine.hardware import seeded
from invdiff.readers.images.layouts import list_images

RATIOS = ("95", "98", "99", "99.5", "one-shot")
COLOUR_SPREADS = torch.tensor([0.05, 0.02, 0.01, 0.005])


@dataclass(frozen=True)
class Split:
    images: torch.Tensor
    labels: torch.Tensor
    attributes: torch.Tensor | None = None
    names: list[str] | None = None

    def name_of(self, label):
        """The class as a prompt."""
        return self.names[label] if self.names else str(int(label))


class Splits(NamedTuple):
    training: Split
    test: Split
    validation: Split | None = None
    """As biased as the training set."""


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
        return Splits(
            painted(colour, images[:55_000], labels[:55_000], ratio, side),
            painted(colour, *read_mnist_layout(folder, "t10k"), "10", side),
            painted(colour, images[55_000:], labels[55_000:], ratio, side),
        )


def corrupted_cifar(folder, ratio, side, seed):
    def read(split):
        paths = sorted(folder.glob(f"{split}/*/*.*"))
        labels = pd.Series([path.parent.name for path in paths]).factorize()[0]
        return (read_images(paths, side) + 1) * 127.5, torch.tensor(labels)

    with seeded(seed):
        return Splits(painted(corrupt, *read("train"), ratio, side), painted(corrupt, *read("test"), "10", side))


def downloaded(folder, ratio, side, seed):
    """BAR, BFFHQ or Waterbirds, as its makers lay it out."""

    def read(split):
        listing = list_images(folder, split)
        labels, names = listing.table["bird" if "bird" in listing.table else "text"].factorize(sort=True)
        known = next((listing.table[name] for name in ("place", "bias") if name in listing.table), None)
        attributes = None if known is None else torch.tensor(known.factorize(sort=True)[0])
        return Split(read_images(listing.paths, side), torch.tensor(labels), attributes, list(names))

    return Splits(read("train"), read("test"))
