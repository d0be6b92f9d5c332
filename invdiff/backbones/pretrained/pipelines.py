"""Loading a diffusers pipeline, and telling whether one holds the model that a guide was trained for."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from invdiff.backbones.pretrained.families import TAKEN, family_of
from invdiff.backbones.pretrained.steering import layers_like
from invdiff.encoders.hub import fetching
from invdiff.errors import InvdiffError

NAMED_MODELS = {"sd14": "CompVis/stable-diffusion-v1-4"}
PIPELINES = (
    "StableDiffusionPipeline",
    "StableDiffusionXLPipeline",
    "StableDiffusion3Pipeline",
    "FluxPipeline",
    "PixArtAlphaPipeline",
    "PixArtSigmaPipeline",
    "DiTPipeline",
    "DDPMPipeline",
    "DDIMPipeline",
)
PROBED_LAYERS = 16
PROBES_PER_LAYER = 32
# Rounding to bfloat16 moves weights by 0.2% of their size.
WIDEST_DIFFERENCE = 0.003


def load_pipeline(name: str, option: str = "--backbone", **options: Any) -> Any:
    source = NAMED_MODELS.get(name, name)
    if Path(source).is_file():
        raise InvdiffError(
            f"{source} is a single file. Make a folder of it with diffusers: "
            "StableDiffusionPipeline.from_single_file(FILE).save_pretrained(FOLDER)."
        )
    with fetching(source, option):
        import diffusers

        kind = diffusers.DiffusionPipeline.load_config(source)["_class_name"]
        if kind not in PIPELINES:
            raise InvdiffError(f"{source} is a {kind}. {TAKEN}")
        # Left alone, transformers keeps a half-precision file's type and diffusers does not.
        precision = {} if "dtype" in options else {"torch_dtype": torch.float32}
        return getattr(diffusers, kind).from_pretrained(source, **precision | options)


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
