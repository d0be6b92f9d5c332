"""Loading a diffusers pipeline, and telling whether one holds the model that a guide was trained for."""

import math
from collections.abc import Sequence
from typing import Any

from torch import nn

from invdiff.backbones.pretrained.families import family_of
from invdiff.backbones.pretrained.sources import read_pipeline
from invdiff.backbones.pretrained.steering import layers_like
from invdiff.encoders.hub import fetching
from invdiff.errors import InvdiffError

NAMED_MODELS = {"sd14": "CompVis/stable-diffusion-v1-4"}
PROBED_LAYERS = 16
PROBES_PER_LAYER = 32
# Rounding to bfloat16 moves weights by 0.2% of their size.
WIDEST_DIFFERENCE = 0.003


def load_pipeline(name: str, option: str = "--backbone", must_fit: bool = False, **options: Any) -> Any:
    """With `must_fit`, a model that is too large for the device is refused before its weights are fetched."""
    source = NAMED_MODELS.get(name, name)
    with fetching(source, option):
        return read_pipeline(source, must_fit, options)


def usual_guidance_scale(pipeline: Any) -> float:
    return family_of(pipeline).usual_guidance_scale


def signature(network: nn.Module) -> list[float]:
    """A few weights that fine-tuning moves and LoRAs do not: a UNet's convolutions, or a transformer's biases."""
    convolutions = layers_like(network, r"resnets\.\d+\.conv1")
    layers = [layer for _, layer in sorted((convolutions or layers_like(network, r"ff\.net\.2")).items())]
    probed = layers[:: max(1, math.ceil(len(layers) / PROBED_LAYERS))]
    weights = [(layer.weight if convolutions else layer.bias).flatten() for layer in probed]
    if any(weight.is_meta for weight in weights):
        raise InvdiffError("The model's weights are offloaded. Attach the guide first, and then enable offloading.")
    return [
        value for one in weights for value in one[:: max(1, len(one) // PROBES_PER_LAYER)][:PROBES_PER_LAYER].tolist()
    ]


def matches(network: nn.Module, expected: Sequence[float]) -> bool:
    found = signature(network)
    return len(found) == len(expected) and math.dist(found, expected) <= WIDEST_DIFFERENCE * math.hypot(*expected)
