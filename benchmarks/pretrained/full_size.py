"""Time and memory at Stable Diffusion 1.4's size: its architecture with random weights, and nothing downloaded."""

import resource
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from multiprocessing import get_context
from statistics import median
from time import perf_counter

import pandas as pd
import torch
from diffusers import AutoencoderKL, StableDiffusionPipeline, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel

from benchmarks.pretrained.small_model import untrained_pipeline
from invdiff.backbones.pretrained.attachment import attach
from invdiff.backbones.pretrained.model import Pretrained
from invdiff.data import Dataset
from invdiff.engine.hardware import best_device, half_precision
from invdiff.method.guidance import Guidance, GuideConfig
from invdiff.method.rebalancing import Draws
from invdiff.method.training import train_guide
from invdiff.settings.images import ImageSettings
from invdiff.settings.method import GUIDE_SIZES
from invdiff.tasks.image.pretrained.base import as_base

PROMPT = "a photo of a gull"
SIDE = 512
STEPS = 4
GUIDES = {
    "words": {"size": None, "wordings": [["{prompt} on land", "{prompt} on water"]]},
    "condition": {"size": None, "rank": 4, "learns_condition": True},
    "lora": {"size": None, "rank": 4},
    "G": {"size": GUIDE_SIZES["15M"]},
}
RECIPES = ("auto", "released")
# A picture's side, and pictures in a call. A smaller picture makes what a guide does with the prompt weigh more.
ON_AN_ACCELERATOR, ON_A_PROCESSOR = (SIDE, (1, 4)), (128, (1,))
SAMPLING_STEPS = 20


def random_pipeline():
    small = untrained_pipeline([f"{PROMPT} on land or water"], 16)
    small.tokenizer.model_max_length = 77
    text = CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12, projection_dim=768)
    with best_device():
        unet, encoder = UNet2DConditionModel(sample_size=64, cross_attention_dim=768), CLIPTextModel(text)
        vae = AutoencoderKL(
            down_block_types=["DownEncoderBlock2D"] * 4,
            up_block_types=["UpDecoderBlock2D"] * 4,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
            sample_size=SIDE,
        )
    assert (unet.num_parameters(), vae.num_parameters()) == (859_520_964, 83_653_863)
    parts = (vae.eval(), encoder.eval(), small.tokenizer, unet.eval(), small.scheduler, None, None)
    return StableDiffusionPipeline(*parts, requires_safety_checker=False)


def peak_gigabytes():
    on_processor = best_device().type == "cpu"
    return (
        1e3 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if on_processor
        else torch.accelerator.max_memory_allocated()
    ) / 1e9


def training_step(recipe):
    """`released` encodes its image and prompt in every step, as the authors' script does."""
    settings = ImageSettings(backbone="sd14", data="", recipe=recipe, steps=STEPS, batch_size=1, embedding="none")
    base = as_base(random_pipeline(), settings)
    size = GUIDE_SIZES["15M"] if recipe == "auto" else settings.training_guide_size
    config = GuideConfig(size=size, delta=settings.training_delta, shares=[[[0.5, 0.5]]] if recipe == "auto" else [])
    image, marks, add_noise = torch.rand(1, 3, SIDE, SIDE) * 2 - 1, [], base.add_noise

    def marked(clean, noise, level):
        marks.append(perf_counter())
        if recipe == "released":
            clean = base.encode(image).to(clean.device)
            base.texts.encode([PROMPT])
        return add_noise(clean, noise, level)

    base.add_noise = marked
    labels = torch.zeros(1, 1, dtype=torch.long)
    draws = Draws(Dataset(base.encode(image), base.texts.number([PROMPT]), labels[0]), labels, torch.ones(1))
    train_guide(base, config, draws, settings)
    seconds = median(torch.tensor(marks, dtype=torch.double).diff().tolist())
    return [{"case": f"training, {recipe}", "seconds": seconds, "peak_gb": peak_gigabytes()}]


def time_hooks(network):
    """A list that gains the seconds of each call of the network's hooks, which is where a guide does its work."""
    spent = []

    def timed(hook, *arguments):
        started = perf_counter()
        result = hook(*arguments)
        spent.append(perf_counter() - started)
        return result

    for layer in network.modules():
        for hooks in (layer._forward_pre_hooks, layer._forward_hooks):
            hooks.update({key: partial(timed, hook) for key, hook in hooks.items()})
    return spent


def sampling_overhead(pipeline, turns):
    """A whole call of a stock pipeline, with classifier-free guidance and the VAE. The guide acts in every step."""
    on_processor = pipeline.device.type == "cpu"
    side, batches = ON_A_PROCESSOR if on_processor else ON_AN_ACCELERATOR
    pipeline.set_progress_bar_config(disable=True)
    base = Pretrained(pipeline, balanced=True)
    guides = {name: Guidance(base, GuideConfig(delta=1, shares=[[[0.5, 0.5]]], **one)) for name, one in GUIDES.items()}

    def call(name, pictures, steps):
        with attach(guides[name], lambda text: [[0.5, 0.5]]) if name in guides else nullcontext():
            # A shared processor's speed drifts by more than a guide costs. This share of one call does not.
            spent, started = time_hooks(pipeline.unet) if on_processor else [], perf_counter()
            pipeline(PROMPT, side, side, steps, num_images_per_prompt=pictures, output_type="pt").images.cpu()
            seconds = perf_counter() - started
        in_hooks = {"in_hooks_percent": 100 * sum(spent) / (seconds - sum(spent))} if on_processor else {}
        return {"case": f"sampling {pictures}, {name}", "seconds": seconds} | in_hooks

    records = []
    for pictures in batches:
        for name in ("base", *guides):
            call(name, pictures, steps=1)  # A first call sets kernels up.
        for _ in range(turns):
            turn = [call(name, pictures, SAMPLING_STEPS) for name in ("base", *guides)]
            records += [one | {"overhead_percent": 100 * (one["seconds"] / turn[0]["seconds"] - 1)} for one in turn]
    return records


def run(options):
    methods, records = options.methods or ("sampling", *RECIPES), []
    # A process each, so that each has its own peak of memory.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for training in pool.map(training_step, [one for one in methods if one in RECIPES]):
            records += training
    if "sampling" in methods:
        records += sampling_overhead(random_pipeline().to(half_precision(best_device())), options.seeds)
    return pd.DataFrame(records)
