"""One thin adapter for each family of diffusers models: how its pipeline calls its network."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from invdiff.engine.cache import Record
from invdiff.errors import InvdiffError

Arguments = dict[str, Any]
TAKEN = "invdiff takes Stable Diffusion 1.x, 2.x, XL and 3, FLUX.1, PixArt, DiT and DDPMs."
STATES, POOLED, MASK, LABELS = "encoder_hidden_states", "pooled_projections", "encoder_attention_mask", "class_labels"
USUAL_STEPS, DISTILLED_STEPS = 20, 4
WIDTH_STEP = 32


def outermost(pipeline: Any) -> Any:
    """The pipeline's UNet or transformer, with the wrapper that `torch.compile` may have put on it."""
    for name in ("unet", "transformer"):
        if (network := getattr(pipeline, name, None)) is not None:
            return network
    raise InvdiffError(f"A {type(pipeline).__name__} has no UNet and no transformer. {TAKEN}")


def network_of(pipeline: Any) -> Any:
    return getattr(outermost(pipeline), "_orig_mod", outermost(pipeline))


def narrowed(widths: list[int], size: float) -> list[int]:
    """The paper's widths for Stable Diffusion 1.4 at 1/8, 1/4, 1/2, 3/4 and 1. At 3/4 only the widest stages shrink."""
    scaled = [width if 0.5 < size < 1 and width < max(widths) else size * width for width in widths]
    return [WIDTH_STEP * max(1, round(width / WIDTH_STEP)) for width in scaled]


class Family:
    """A condition is a `Record` whose names are the network's own arguments. Layers are regular expressions."""

    part: ClassVar[str]
    """What the pipeline, and a LoRA file, call the network."""
    sample: ClassVar[str]
    """The argument that takes x_t."""
    encoded: ClassVar[Mapping[str, int]] = {}
    """The place of each part of a condition in what `encode_prompt` returns."""
    extras: ClassVar[tuple[str, ...]] = ()
    """The arguments that a guide needs besides x_t, the timestep and the condition."""
    condition_layers: ClassVar[str]
    time_embedders: ClassVar[str]
    last_layer: ClassVar[str]
    flow: ClassVar[bool] = False
    empty_side_first: ClassVar[bool] = True
    has_empty: ClassVar[bool] = True
    """Whether it samples with classifier-free guidance."""

    def __init__(self, pipeline: Any) -> None:
        self.pipeline, self.network = pipeline, network_of(pipeline)
        self.config = self.network.config
        self.reduction: int = 2 ** (len(vae.config.block_out_channels) - 1) if (vae := self.vae) is not None else 1
        if vae is not None and self.channels != vae.config.latent_channels:
            raise InvdiffError(
                "The model takes a mask, a depth map or a picture, and invdiff can give it only a prompt."
            )

    @property
    def vae(self) -> Any:
        return getattr(self.pipeline, "vae", None)

    @property
    def channels(self) -> int:
        return self.config.in_channels

    @property
    def latent_side(self) -> int:
        return self.config.sample_size

    @property
    def step(self) -> int:
        """What the side of a latent must be a multiple of."""
        return self.config.patch_size

    @property
    def classes(self) -> int:
        return 0

    @property
    def distilled(self) -> bool:
        """Whether it is made for a few steps and no guidance, which no setting of a pipeline states."""
        name = str(self.pipeline.name_or_path or "").replace("\\", "/").rpartition("/")[2]
        return "turbo" in name.lower()

    @property
    def usual_steps(self) -> int:
        return DISTILLED_STEPS if self.distilled else USUAL_STEPS

    @property
    def usual_guidance_scale(self) -> float:
        return self._default("guidance_scale") or 1.0 if self.has_empty and not self.distilled else 1.0

    def _default(self, option: str) -> Any:
        parameter = inspect.signature(self.pipeline.__call__).parameters.get(option)
        return parameter and parameter.default

    def arguments(self, noisy: Tensor, timesteps: Tensor, condition: Record) -> Arguments:
        return self.with_condition({self.sample: noisy, "timestep": timesteps}, condition)

    def prediction(self, output: Tensor, noisy: Tensor) -> Tensor:
        """Without the variance that some networks learn too."""
        return output[:, : self.channels]

    def timestep(self, given: Arguments) -> float:
        return float(torch.as_tensor(given["timestep"]).flatten()[0])

    def condition(self, given: Arguments) -> Record:
        return {name: given[name] for name in self.encoded or [LABELS] if given.get(name) is not None}

    def with_condition(self, given: Arguments, condition: Record) -> Arguments:
        return given | condition

    def for_guide(self, given: Arguments) -> Arguments:
        """Without what a ControlNet or an image prompt adds, which only the base has layers for."""
        return {name: given[name] for name in (self.sample, "timestep", *self.extras) if name in given}

    def takes_emphasis(self, layer: str) -> bool:
        """Whether this one of the `condition_layers` may be driven harder than it was in training."""
        return True

    def narrower(self, size: float) -> dict[str, Any]:
        """The changes to the network's settings that give it `size` times the width."""
        raise NotImplementedError


class UNet(Family):
    """A `UNet2DModel`, with classes or none."""

    part, sample, last_layer = "unet", "sample", "conv_out"
    condition_layers, time_embedders = r"time_emb_proj", r"time_embedding"
    has_empty: ClassVar[bool] = False

    def __init__(self, pipeline: Any) -> None:
        super().__init__(pipeline)
        if self.config.out_channels not in (self.channels, 2 * self.channels):
            raise InvdiffError(
                "The model takes a mask, a depth map or a picture, and invdiff can give it only a prompt."
            )
        if self.network.class_embedding is not None and (self.encoded or not self.classes):
            raise InvdiffError("The model takes a further embedding, and invdiff can give it only a prompt or a class.")
        if self.config.get("time_cond_proj_dim"):
            raise InvdiffError("The model takes its guidance scale as an input, and invdiff can give it only a prompt.")

    @property
    def step(self) -> int:
        return 2 ** (len(self.config.block_out_channels) - 1)

    @property
    def classes(self) -> int:
        return self.config.num_class_embeds or 0

    def takes_emphasis(self, layer: str) -> bool:
        """With no prompt to set them, the colours come from the outer blocks, where emphasis would tint the picture."""
        if self.encoded or self.classes:
            return True
        side, number, *_ = layer.split(".")
        count = len(self.config.block_out_channels)
        return side == "mid_block" or (int(number) if side == "down_blocks" else count - 1 - int(number)) >= count // 2

    def narrower(self, size: float) -> dict[str, Any]:
        widths = narrowed(list(self.config.block_out_channels), size)
        groups = min(self.config.norm_num_groups or WIDTH_STEP, widths[0] // 4)
        return {"block_out_channels": widths, "norm_num_groups": groups, "attention_head_dim": None}


class StableDiffusion(UNet):
    encoded: ClassVar[Mapping[str, int]] = {STATES: 0}
    condition_layers, has_empty = r"attn2\.to_[kv]", True

    @property
    def distilled(self) -> bool:
        # The turbo and lightning models ship with this sampler, whose first step is at pure noise.
        scheduler = self.pipeline.scheduler
        sampler = (scheduler.config.get("timestep_spacing"), scheduler.config.get("prediction_type"))
        return super().distilled or (
            type(scheduler).__name__.startswith("Euler") and sampler == ("trailing", "epsilon")
        )

    def narrower(self, size: float) -> dict[str, Any]:
        changes = super().narrower(size)
        # This key is the number of heads. Attention costs as much for a narrow head as for a wide one.
        heads = [width // WIDTH_STEP for width in changes["block_out_channels"]]
        return changes | {"attention_head_dim": heads, "transformer_layers_per_block": 1}


class StableDiffusionXL(StableDiffusion):
    encoded: ClassVar[Mapping[str, int]] = {STATES: 0, POOLED: 2}

    def arguments(self, noisy: Tensor, timesteps: Tensor, condition: Record) -> Arguments:
        side = noisy.shape[-1] * self.reduction
        sizes = noisy.new_tensor([side, side, 0, 0, side, side]).expand(len(noisy), 6)
        given = {self.sample: noisy, "timestep": timesteps, "added_cond_kwargs": {"time_ids": sizes}}
        return self.with_condition(given, condition)

    def condition(self, given: Arguments) -> Record:
        return {STATES: given[STATES], POOLED: given["added_cond_kwargs"]["text_embeds"]}

    def with_condition(self, given: Arguments, condition: Record) -> Arguments:
        added = given["added_cond_kwargs"] | {"text_embeds": condition[POOLED]}
        return given | {STATES: condition[STATES], "added_cond_kwargs": added}

    def for_guide(self, given: Arguments) -> Arguments:
        return super().for_guide(given) | {"added_cond_kwargs": {"time_ids": given["added_cond_kwargs"]["time_ids"]}}


class Transformer(Family):
    part, sample, last_layer = "transformer", "hidden_states", "proj_out"
    time_embedders = r"timestep_embedder"
    widths: ClassVar[tuple[str, ...]] = ()
    """The settings that must equal the width of all heads together."""

    def narrower(self, size: float) -> dict[str, Any]:
        heads = max(1, round(size * self.config.num_attention_heads))
        return {"num_attention_heads": heads} | dict.fromkeys(self.widths, heads * self.config.attention_head_dim)


class StableDiffusion3(Transformer):
    encoded: ClassVar[Mapping[str, int]] = {STATES: 0, POOLED: 2}
    condition_layers = r"context_embedder|text_embedder\.linear_[12]|add_[qkv]_proj"
    flow, widths = True, ("caption_projection_dim",)


class Flux(Transformer):
    """Its network takes a sequence of 2 × 2 patches. FLUX.1-dev has guidance built in, at its pipeline's default."""

    encoded: ClassVar[Mapping[str, int]] = {STATES: 0, POOLED: 1}
    extras, condition_layers = ("guidance", "txt_ids", "img_ids"), StableDiffusion3.condition_layers
    flow, has_empty = True, False

    @property
    def channels(self) -> int:
        return self.config.in_channels // 4

    @property
    def latent_side(self) -> int:
        return self.pipeline.default_sample_size

    @property
    def step(self) -> int:
        return 2

    @property
    def distilled(self) -> bool:
        return not self.config.guidance_embeds

    def arguments(self, noisy: Tensor, timesteps: Tensor, condition: Record) -> Arguments:
        rows, _, height, width = noisy.shape
        places = self.pipeline._prepare_latent_image_ids(rows, height // 2, width // 2, noisy.device, noisy.dtype)
        return super().arguments(self.pipeline._pack_latents(noisy, *noisy.shape), timesteps / 1000, condition) | {
            "guidance": None if self.distilled else noisy.new_full((rows,), self._default("guidance_scale")),
            "txt_ids": noisy.new_zeros(condition[STATES].shape[1], 3),
            "img_ids": places,
        }

    def prediction(self, output: Tensor, noisy: Tensor) -> Tensor:
        return self.pipeline._unpack_latents(output, *noisy.shape[2:], 1)

    def timestep(self, given: Arguments) -> float:
        return 1000 * super().timestep(given)


class PixArt(Transformer):
    encoded: ClassVar[Mapping[str, int]] = {STATES: 0, MASK: 1}
    extras, condition_layers, widths = ("added_cond_kwargs",), r"attn2\.to_[kv]", ("cross_attention_dim",)

    def arguments(self, noisy: Tensor, timesteps: Tensor, condition: Record) -> Arguments:
        sides = noisy.new_full((len(noisy), 2), noisy.shape[-1] * self.reduction)
        added = {"resolution": sides, "aspect_ratio": noisy.new_ones(len(noisy), 1)}
        return super().arguments(noisy, timesteps, condition) | {"added_cond_kwargs": added}


class DiT(Transformer):
    condition_layers, last_layer, empty_side_first = r"norm1\.linear", "proj_out_2", False

    @property
    def classes(self) -> int:
        return self.config.num_embeds_ada_norm


FAMILIES: dict[str, type[Family]] = {
    "UNet2DModel": UNet,
    "UNet2DConditionModel": StableDiffusion,
    "SD3Transformer2DModel": StableDiffusion3,
    "FluxTransformer2DModel": Flux,
    "PixArtTransformer2DModel": PixArt,
    "DiTTransformer2DModel": DiT,
}


def family_of(pipeline: Any) -> Family:
    network = network_of(pipeline)
    if (kind := type(network).__name__) not in FAMILIES:
        raise InvdiffError(f"The model's network is a {kind}. {TAKEN}")
    extra_large = network.config.get("addition_embed_type") == "text_time"
    return (StableDiffusionXL if extra_large else FAMILIES[kind])(pipeline)
