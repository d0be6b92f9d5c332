"""Loading a diffusers pipeline, and telling whether one holds the model that a guide was trained for."""

import inspect
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from invdiff.encoders.hub import fetching
from invdiff.errors import InvdiffError

NAMED_MODELS = {"sd14": "CompVis/stable-diffusion-v1-4"}
PIPELINES = ("StableDiffusionPipeline", "StableDiffusionXLPipeline", "DDPMPipeline", "DDIMPipeline")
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
            raise InvdiffError(f"{source} is a {kind}. invdiff takes Stable Diffusion 1.x, 2.x and XL, and DDPMs.")
        # Left alone, transformers keeps a half-precision file's type and diffusers does not.
        precision = {} if "dtype" in options else {"torch_dtype": torch.float32}
        return getattr(diffusers, kind).from_pretrained(source, **precision | options)


def usual_guidance_scale(pipeline: Any) -> float:
    parameter = inspect.signature(pipeline.__call__).parameters.get("guidance_scale")
    return parameter.default if parameter else 1.0


def uncompiled(unet: Any) -> Any:
    return getattr(unet, "_orig_mod", unet)


def signature(unet: nn.Module) -> list[float]:
    """A few weights of the residual blocks' convolutions, which fine-tuning moves and attention LoRAs do not."""
    layers = [layer for name, layer in sorted(unet.named_modules()) if "resnets" in name and name.endswith(".conv1")]
    weights = [layer.weight.flatten() for layer in layers[:: math.ceil(len(layers) / PROBED_LAYERS)]]
    if any(weight.is_meta for weight in weights):
        raise InvdiffError("The UNet's weights are offloaded. Attach the guide first, and then enable offloading.")
    return torch.cat([one[:: max(1, len(one) // PROBES_PER_LAYER)][:PROBES_PER_LAYER] for one in weights]).tolist()


def matches(unet: nn.Module, expected: Sequence[float]) -> bool:
    found = signature(unet)
    return len(found) == len(expected) and math.dist(found, expected) <= WIDEST_DIFFERENCE * math.hypot(*expected)
