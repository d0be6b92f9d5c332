"""Public images to plant shortcuts on, as floats in [0, 1] of shape [N, C, side, side]."""

import gzip
import tarfile
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F


def read_idx(path, header):
    return torch.from_numpy(np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header).copy())


def read_mnist_layout(folder, split="train"):
    images = read_idx(folder / f"{split}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
    return images, read_idx(folder / f"{split}-labels-idx1-ubyte.gz", 8).long()


def read_class_archive(path, split=None):
    with tarfile.open(path) as archive:
        found = {
            member.name: np.array(Image.open(BytesIO(archive.extractfile(member).read())).convert("RGB"))
            for member in archive
            if member.name.endswith(".jpg") and split in (None, *Path(member.name).parts)
        }
    names = sorted(found)
    _, labels = np.unique([Path(name).parent.name for name in names], return_inverse=True)
    images = torch.from_numpy(np.stack([found[name] for name in names])).permute(0, 3, 1, 2)
    return images, torch.from_numpy(labels)


@dataclass(frozen=True)
class Sources:
    mnist: Path
    fashion: Path
    cifar: Path

    def read(self, name, side):
        """Images and class labels, in an order that is shuffled but always the same."""
        reader = read_class_archive if name == "cifar" else read_mnist_layout
        images, labels = reader(getattr(self, name))
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))[:30_000]
        resized = F.interpolate(images[order] / 255, (side, side), mode="bilinear", antialias=True)
        return resized, labels[order]
