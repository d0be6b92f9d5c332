"""A pipeline from where people keep one: a hub, a folder, a single file, or an object of their own."""

import copy
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn

from invdiff.backbones.pretrained.attachment import is_guided
from invdiff.backbones.pretrained.families import TAKEN, family_of
from invdiff.backbones.pretrained.memory import check_room
from invdiff.engine.hardware import best_device, half_precision
from invdiff.errors import InvdiffError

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
# diffusers' names for what a single file holds. It calls any file that it does not know "v1".
SINGLE_FILES = ("v1", "v2", "xl_base", "sd3", "sd35_medium", "sd35_large", "flux-dev", "flux-schnell")
V1_WEIGHT = "model.diffusion_model.input_blocks.0.0.weight"
NETWORKS = ("unet", "transformer")
# Stable Diffusion 1.x and 2.x have fewer weights than this. Larger pipelines are never held in float32.
MOST_IN_FLOAT32 = 1.5e9


def settings_for(file: Path) -> str:
    """Where a single file's settings and tokenizers are: beside it, or else with the model that it is a version of."""
    from diffusers.loaders.single_file_utils import fetch_diffusers_config, infer_diffusers_model_type

    if file.suffix != ".safetensors":
        raise InvdiffError(f"{file} is no .safetensors file. Other checkpoints can run code, so convert it first.")
    try:
        weights = load_file(file)
    except SafetensorError as error:
        raise InvdiffError(f"Cannot read {file}: {error}.") from None
    if (file.parent / "model_index.json").exists():
        return str(file.parent)
    kind = infer_diffusers_model_type(weights)
    if kind not in SINGLE_FILES or (kind == "v1" and V1_WEIGHT not in weights):
        holds = "no whole model, but perhaps a LoRA or a VAE" if kind == "v1" else f"a model of the kind '{kind}'"
        raise InvdiffError(f"{file} holds {holds}. A single file must be Stable Diffusion or FLUX.1.")
    return fetch_diffusers_config(weights)["pretrained_model_name_or_path"]


def weight_counts(source: str, index: dict[str, Any]) -> dict[str, int]:
    """Of the network and the text encoders, from their settings alone, so before anything large is downloaded."""
    counts = {}
    for name, entry in index.items():
        if (name in NETWORKS or name.startswith("text_encoder")) and entry[0] in ("diffusers", "transformers"):
            kind = getattr(import_module(entry[0]), entry[1])
            with torch.device("meta"):
                if entry[0] == "diffusers":
                    model = kind.from_config(kind.load_config(source, subfolder=name))
                else:
                    model = kind(kind.config_class.from_pretrained(source, subfolder=name))
            counts[name] = sum(weight.numel() for weight in model.parameters())
    return counts


def precision_for(source: str, index: dict[str, Any], must_fit: bool) -> torch.dtype:
    # Early DDPMs keep their files in no subfolder, and all are small.
    counts = weight_counts(source, index) if "vae" in index else {}
    device = best_device()
    dtype = half_precision(device) if sum(counts.values()) > MOST_IN_FLOAT32 else torch.float32
    if must_fit:
        # Beside an accelerator, the text encoders can stay in main memory.
        held = sum(count for name, count in counts.items() if name in NETWORKS or device.type == "cpu")
        check_room(source, held * (dtype if device.type == "cpu" else half_precision(device)).itemsize, device)
    return dtype


def from_repository(kind: Any, source: str, options: dict[str, Any], small_files_first: bool) -> Any:
    """Many repositories have their weights in half precision too, and some have no others."""
    variants = ("fp16", None, "bf16") if small_files_first else (None, "fp16", "bf16")
    errors = {}
    for variant in [options["variant"]] if "variant" in options else variants:
        try:
            return kind.from_pretrained(source, **options | {"variant": variant})
        except (OSError, ValueError) as error:
            errors[variant] = error
    raise errors[options.get("variant")]


def from_file(kind: Any, file: Path, source: str, index: dict[str, Any], options: dict[str, Any]) -> Any:
    import diffusers
    from diffusers.loaders.single_file_utils import SingleFileComponentError

    if not hasattr(kind, "from_single_file"):
        raise InvdiffError(f"diffusers reads no {kind.__name__} from a single file. Give the model's folder.")
    if "transformer" in index and not any(name.startswith(("vae.", "first_stage_model.")) for name in load_file(file)):
        # Such a file holds the network alone.
        precision = {name: value for name, value in options.items() if name.endswith("dtype")}
        load = getattr(diffusers, index["transformer"][1]).from_single_file
        network = load(str(file), config=source, subfolder="transformer", **precision)
        return from_repository(kind, source, options | {"transformer": network}, small_files_first=True)
    try:
        return kind.from_single_file(str(file), config=source, **options)
    except SingleFileComponentError as error:
        cause = error.message.splitlines()[0]
        raise InvdiffError(f"{file} lacks a part. {cause} Load it in diffusers, and pass the pipeline.") from None


def read_pipeline(source: str, must_fit: bool, options: dict[str, Any]) -> Any:
    import diffusers

    file = Path(source) if Path(source).is_file() else None
    repository = settings_for(file) if file else source
    index = diffusers.DiffusionPipeline.load_config(repository)
    if index["_class_name"] not in PIPELINES:
        raise InvdiffError(f"{source} is a {index['_class_name']}. {TAKEN}")
    kind, dtype = getattr(diffusers, index["_class_name"]), options.get("dtype", options.get("torch_dtype"))
    # diffusers asks for a part that was saved as absent, such as Stable Diffusion 3's T5.
    options = {name: None for name, entry in index.items() if entry == [None, None]} | options
    if dtype is None:
        # Left alone, transformers keeps a half-precision file's type and diffusers does not.
        options = options | {"torch_dtype": (dtype := precision_for(repository, index, must_fit))}
    if not file:
        return from_repository(kind, source, options, small_files_first=dtype != torch.float32)
    pipeline = from_file(kind, file, repository, index, options)
    pipeline.register_to_config(_name_or_path=source)
    return pipeline


def own_copy(pipeline: Any) -> Any:
    """A user's pipeline as one that may be moved, cast and frozen. Until then the two share their weights' memory."""
    from accelerate.hooks import remove_hook_from_module

    if is_guided(family_of(pipeline).network):
        raise InvdiffError("The pipeline has a guide on it. Call invdiff.detach(pipeline) first.")
    own = copy.copy(pipeline)
    for name, part in pipeline.components.items():
        if isinstance(part, nn.Module):
            part = getattr(part, "_orig_mod", part)
            if any(weight.is_meta or not weight.is_floating_point() for weight in part.parameters()):
                raise InvdiffError(f"The pipeline's {name} is quantised, or offloaded layer by layer. Load it plainly.")
            views = {id(weight): nn.Parameter(weight.data, requires_grad=False) for weight in part.parameters()}
            setattr(own, name, remove_hook_from_module(copy.deepcopy(part, views), recurse=True))
    return own
