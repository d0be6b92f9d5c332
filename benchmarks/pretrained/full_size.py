"""Time and memory at Stable Diffusion 1.4's size: its architecture with random weights, and its real VAE."""

import resource
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from statistics import median
from time import perf_counter

import pandas as pd
import torch
from diffusers import AutoencoderKL, StableDiffusionPipeline, UNet2DConditionModel
from transformers import CLIPTextConfig, CLIPTextModel

from benchmarks.pretrained.small_model import untrained_pipeline
from invdiff.backbones.pretrained.attachment import NetworkAttachment
from invdiff.backbones.pretrained.pipelines import load_pipeline
from invdiff.data import Dataset
from invdiff.method.guidance import Guidance, GuideConfig
from invdiff.method.rebalancing import Draws
from invdiff.method.training import train_guide
from invdiff.settings.images import ImageSettings
from invdiff.tasks.image.pretrained.base import as_base, freeze
from invdiff.tasks.image.pretrained.task import with_defaults

PROMPT = "a photo of a gull"
SIDE = 512
STEPS = 4


def prepare(folder):
    if folder.exists():
        return
    small = untrained_pipeline([PROMPT], 16)
    small.tokenizer.model_max_length = 77
    text = CLIPTextConfig(hidden_size=768, intermediate_size=3072, num_attention_heads=12, projection_dim=768)
    unet = UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
    assert unet.num_parameters() == 859_520_964
    vae = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse")
    parts = (vae, CLIPTextModel(text), small.tokenizer, unet, small.scheduler, None, None)
    StableDiffusionPipeline(*parts, requires_safety_checker=False).save_pretrained(folder)


def loaded(folder, recipe):
    settings = ImageSettings(backbone=str(folder), data="", recipe=recipe, steps=STEPS, batch_size=1, embedding="none")
    base = as_base(load_pipeline(str(folder)), settings)
    settings = with_defaults(settings, base)
    freeze(base, settings)
    return base, settings, GuideConfig(size=settings.training_guide_size, delta=settings.training_delta)


def training_step(folder, recipe):
    """`released` encodes its image and prompt in every step, as the authors' script does."""
    base, settings, config = loaded(folder, recipe)
    image, marks, add_noise = torch.rand(1, 3, SIDE, SIDE) * 2 - 1, [], base.add_noise

    def marked(clean, noise, level):
        marks.append(perf_counter())
        if recipe == "released":
            clean = base.encode(image)
            base.texts._encode([PROMPT])
        return add_noise(clean, noise, level)

    base.add_noise = marked
    config.shares = [[[0.5, 0.5]]] if recipe == "auto" else []
    labels = torch.zeros(1, 1, dtype=torch.long)
    draws = Draws(Dataset(base.encode(image), base.texts.number([PROMPT]), labels[0]), labels, torch.ones(1))
    train_guide(base, config, draws, settings)
    seconds = median(torch.tensor(marks, dtype=torch.double).diff().tolist())
    return {"seconds": seconds, "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6}


def sampling_step(folder):
    """Through a stock pipeline with classifier-free guidance, the guide acting in every step."""
    base, _, config = loaded(folder, "auto")
    config.shares = [[[0.5, 0.5]]]
    guide, pipeline = Guidance(base, config).guide.requires_grad_(False), base.pipeline.to(base.unet.dtype)
    pipeline.set_progress_bar_config(disable=True)

    def seconds():
        started = perf_counter()
        pipeline(PROMPT, num_inference_steps=2, output_type="latent")
        return (perf_counter() - started) / len(pipeline.scheduler.timesteps)

    records = []
    for _ in range(STEPS):
        records.append({"case": "sampling, base", "seconds": seconds()})
        with NetworkAttachment(guide, pipeline, config, base.noise, lambda text: None):
            records.append({"case": "sampling, guided", "seconds": seconds()})
    return records[2:]


def run(options):
    folder = options.out / "full-size"
    # A process each, so that each has its own peak of memory.
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        pool.submit(prepare, folder).result()
        records = pool.submit(sampling_step, folder).result()
        recipes = options.methods or ("auto", "released")
        for recipe, figures in zip(recipes, pool.map(partial(training_step, folder), recipes), strict=True):
            records.append({"case": f"training, {recipe}", **figures})
    return pd.DataFrame(records)
