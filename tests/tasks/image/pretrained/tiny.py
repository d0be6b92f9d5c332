"""An untrained pipeline of each family, whose pictures have 8 × 8 pixels."""

import copy
import inspect
from functools import cache

import diffusers
import torch
from transformers import CLIPTextModelWithProjection, T5Config, T5EncoderModel

from benchmarks.pretrained.small_model import TEXT_WIDTH, flow_pipeline, untrained_pipeline
from invdiff.engine.hardware import seeded

PROMPTS, CLASSES = ["a gull", "a wren"], ["0", "1"]
# The usual hundreds would take most of the tests' time.
T5_TOKENS = 6
HEADS = {"num_attention_heads": 2, "attention_head_dim": 12, "num_layers": 1}


def changed(network, seed=1, **changes):
    """A network with other weights, and perhaps other settings."""
    with seeded(seed):
        return type(network)(**{key: value for key, value in network.config.items() if key[0] != "_"} | changes)


def t5(parts):
    sizes = {"d_model": TEXT_WIDTH, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    return T5EncoderModel(T5Config(vocab_size=len(parts.tokenizer), **sizes))


def sd2(parts):
    parts.unet = changed(parts.unet, use_linear_projection=True, attention_head_dim=[1, 2], upcast_attention=True)
    settings = {"prediction_type": "v_prediction", "clip_sample": False}
    parts.scheduler = diffusers.DDIMScheduler.from_config(parts.scheduler.config, **settings)
    return parts


def xl(parts, scheduler=diffusers.EulerDiscreteScheduler, **settings):
    added = {"addition_embed_type": "text_time", "addition_time_embed_dim": 4, "cross_attention_dim": 2 * TEXT_WIDTH}
    unet = changed(parts.unet, projection_class_embeddings_input_dim=TEXT_WIDTH + 6 * 4, **added)
    texts = (parts.text_encoder, CLIPTextModelWithProjection(parts.text_encoder.config), *[parts.tokenizer] * 2)
    scheduler = scheduler.from_config(parts.scheduler.config, **settings or {"prediction_type": "v_prediction"})
    return diffusers.StableDiffusionXLPipeline(parts.vae, *texts, unet, scheduler)


def turbo(parts):
    return xl(parts, timestep_spacing="trailing")


def sd3(parts):
    pipeline = flow_pipeline(PROMPTS, 8, heads=2, layers=2)
    pipeline.vae.register_to_config(shift_factor=0.3)
    return pipeline


def flux(parts):
    texts = {"joint_attention_dim": TEXT_WIDTH, "pooled_projection_dim": TEXT_WIDTH, "guidance_embeds": True}
    network = diffusers.FluxTransformer2DModel(
        in_channels=16, num_single_layers=1, axes_dims_rope=(4, 4, 4), **texts, **HEADS
    )
    parts.vae.register_to_config(shift_factor=0.3)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(use_dynamic_shifting=True)
    encoders = (parts.text_encoder, parts.tokenizer, t5(parts), parts.tokenizer)
    return diffusers.FluxPipeline(scheduler, parts.vae, *encoders, network)


def pixart(parts):
    sizes = {"sample_size": 4, "out_channels": 8, "cross_attention_dim": 24, "caption_channels": TEXT_WIDTH}
    network = diffusers.PixArtTransformer2DModel(**sizes, **HEADS)
    scheduler = diffusers.DDIMScheduler(clip_sample=False)
    return diffusers.PixArtSigmaPipeline(parts.tokenizer, t5(parts), parts.vae, network, scheduler)


def dit(parts):
    network = diffusers.DiTTransformer2DModel(sample_size=4, out_channels=8, **HEADS | {"num_layers": 2})
    return diffusers.DiTPipeline(network, parts.vae, diffusers.DDIMScheduler(clip_sample=False))


def classes(parts):
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2, "layers_per_block": 1}
    unet = diffusers.UNet2DModel(8, block_out_channels=(16, 16), norm_num_groups=4, num_class_embeds=2, **blocks)
    return diffusers.DDIMPipeline(unet, diffusers.DDIMScheduler())


FAMILIES = {one.__name__: one for one in (sd2, xl, turbo, sd3, flux, pixart, dit, classes)}


@cache
def _made(family):
    with seeded(0):
        pipeline = FAMILIES[family](untrained_pipeline(PROMPTS, 8, widths=(16, 16)))
    for part in pipeline.components.values():
        if isinstance(part, torch.nn.Module):
            part.eval()
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def tiny(family):
    return copy.deepcopy(_made(family))


def prompts_of(family):
    return CLASSES if family in ("dit", "classes") else PROMPTS


@torch.no_grad()
def stock_pictures(pipeline, prompts, **options):
    """In [-1, 1], from seed 0, by the pipeline's own code. diffusers has none for a UNet with classes."""
    with seeded(0):
        if isinstance(pipeline, diffusers.DDIMPipeline):
            noisy, labels = torch.randn(len(prompts), 3, 8, 8), torch.tensor(list(map(int, prompts)))
            pipeline.scheduler.set_timesteps(2)
            for step in pipeline.scheduler.timesteps:
                noise = pipeline.unet(noisy, step, labels).sample
                noisy = pipeline.scheduler.step(noise, step, noisy, use_clipped_model_output=True).prev_sample
            return noisy
        if isinstance(pipeline, diffusers.DiTPipeline):
            prompts = list(map(int, prompts))
        elif isinstance(pipeline, diffusers.PixArtSigmaPipeline):
            options |= {"use_resolution_binning": False, "clean_caption": False}
        elif isinstance(pipeline, diffusers.FluxPipeline):
            options |= {"height": 8, "width": 8}
        if "max_sequence_length" in inspect.signature(pipeline.__call__).parameters:
            options = {"max_sequence_length": T5_TOKENS} | options
        return 2 * pipeline(prompts, num_inference_steps=2, output_type="pt", **options).images - 1
