"""Labelled images that fill the rare environments, as training data for a classifier."""

from invdiff.tasks.image.augmentation.writing import Augmentation, augment

__all__ = ["Augmentation", "augment"]
