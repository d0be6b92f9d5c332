"""The networks whose features FID and the attribute classifiers are computed from."""

import json
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from invdiff.encoders.embedding import Embedding
from invdiff.encoders.hub import fetching
from invdiff.encoders.inception import INCEPTION, Inception
from invdiff.encoders.published import published_file
from invdiff.encoders.summaries import summarise, thumbnails
from invdiff.encoders.vgg import Vgg16
from invdiff.engine.batches import in_batches
from invdiff.engine.hardware import best_device
from invdiff.errors import InvdiffError
from invdiff.evaluation.judges.judge import IMAGES_AT_ONCE
from invdiff.settings.images import DEFAULT_EMBEDDING
from invdiff.settings.judging import NETWORKS, SUMMARIES
from invdiff.settings.requests import VGG16

# Images [B, 3, H, H] in [-1, 1] to features [B, D], both on the CPU.
Extractor = Callable[[Tensor], Tensor]

DEFAULT_WEIGHTS = dict(zip(NETWORKS, (INCEPTION, VGG16, DEFAULT_EMBEDDING), strict=True))


def summaries(images: Tensor) -> Tensor:
    """Colours, texture and layout, which need no download."""
    return torch.cat(list(summarise(thumbnails(images)).values()), dim=1)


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
