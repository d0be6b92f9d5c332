"""The networks whose features FID and the attribute classifiers are computed from."""

import json
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from invdiff.backbones import pictures
from invdiff.backbones.embedding import Embedding
from invdiff.backbones.inception import INCEPTION, Inception
from invdiff.backbones.published import published_file
from invdiff.backbones.vgg import VGG16, Vgg16
from invdiff.batches import in_batches
from invdiff.errors import InvdiffError
from invdiff.hardware import best_device
from invdiff.hub import fetching
from invdiff.tasks.image.judges.settings import NETWORKS, SUMMARIES
from invdiff.tasks.image.settings import DEFAULT_EMBEDDING

# Images [B, 3, H, H] in [-1, 1] to features [B, D], both on the CPU.
Extractor = Callable[[Tensor], Tensor]

DEFAULT_WEIGHTS = dict(zip(NETWORKS, (INCEPTION, VGG16, DEFAULT_EMBEDDING), strict=True))
IMAGES_AT_ONCE = 16


def summaries(images: Tensor) -> Tensor:
    """Colours, texture and layout, which need no download."""
    return torch.cat(list(pictures.summarise(pictures.thumbnails(images)).values()), dim=1)


def load_extractor(name: str, option: str) -> Extractor:
    """`name` is a network's, a hub id or a folder, and `option` is how a user changes it."""
    if name == SUMMARIES:
        return summaries
    weights = DEFAULT_WEIGHTS.get(name, name)
    if "/" not in weights.replace("\\", "/"):
        raise InvdiffError(f"{option} takes {', '.join(NETWORKS)}, {SUMMARIES}, a hub id or a folder, not '{name}'.")
    with fetching(weights, option):
        config = json.loads(published_file(weights, "config.json").read_bytes())
    kind = config.get("architecture") or config.get("model_type")
    if kind == "dinov2":
        return Embedding(weights)
    if kind not in ("inception_v3", "vgg16"):
        raise InvdiffError(f"{option} takes timm's inception_v3 or vgg16, or a DINOv2, and '{name}' is {kind}.")
    network = Vgg16(weights, option, whole=True) if kind == "vgg16" else Inception(weights, option)
    # In full precision, so that a figure does not depend on the hardware.
    return partial(in_batches, network, best_device(), size=IMAGES_AT_ONCE)
