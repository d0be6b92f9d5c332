"""Each method, fitted from prompts alone and then put on a stock pipeline."""

import random
from contextlib import contextmanager, nullcontext
from time import process_time
from unittest.mock import patch

import torch
from diffusers import DDIMScheduler, StableDiffusionPipeline, UNet2DConditionModel
from safetensors.torch import load_file, save_file

import invdiff
from benchmarks.faces import self_debias
from benchmarks.faces.world import prompts_of
from invdiff.engine.hardware import best_device

STEPS = 10
SAMPLING = {"num_inference_steps": STEPS, "guidance_scale": 7.5}
FIT = {"task": "image", "sampling_steps": STEPS}
OPTIONS = {
    "invdiff": {},
    "named": {},
    "trained": {"guide": "trained"},
    "paper": {"recipe": "paper", "steps": 600, "embedding": "none"},
    "released": {"recipe": "released", "steps": 600, "embedding": "none"},
}
# This rival is told the attributes, and how to ask for them.
HINTS = {"gender": [("female", "male")], "both": [("female", "male"), ("young", "old")]}
# And `named` is invdiff, told the attributes.
NAMES = {"gender": ["gender=woman|man"], "both": ["gender=woman|man", "age=young adult|elderly"]}
STRENGTH = 1.0
METHODS = ("base", *OPTIONS, "random words", "SelfDebias")


def stock_pipeline(folder):
    pipeline = StableDiffusionPipeline.from_pretrained(folder / "model").to(best_device())
    # Under PNDM's extrapolation, the base itself gets four collars in five wrong.
    pipeline.scheduler = DDIMScheduler.from_config(pipeline.scheduler.config, clip_sample=False)
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


@contextmanager
def counting_passes():
    """Samples through any UNet, where a backward pass counts once more."""
    counts = []

    def count(module, _, output):
        if isinstance(module, UNet2DConditionModel):
            sample = output[0]
            counts.append(len(sample) * (1 + sample.requires_grad))

    with torch.nn.modules.module.register_module_forward_hook(count):
        yield counts


def fit(folder, case, method, seed):
    out, started = folder / f"{case} {method} {seed}", process_time()
    # The stand-in is small enough to be given more samples than Stable Diffusion is.
    with counting_passes() as counts, patch("invdiff.backbones.pretrained.model.LARGE", 0):
        if method in OPTIONS:
            options = FIT | OPTIONS[method] | {"seed": seed, "out": out, "overwrite": True}
            options |= {"environments": NAMES[case]} if method == "named" else {}
            invdiff.fit(backbone=folder / "model", prompts=prompts_of(case), **options)
        elif method == "SelfDebias":
            save_file(self_debias.learn(stock_pipeline(folder), prompts_of(case), seed, **SAMPLING), out)
    return {"fit_seconds": process_time() - started, "fit_passes": sum(counts)}


def draw(folder, case, method, seed, each):
    """Pictures [prompts, each, 3, side, side] in [-1, 1]. All methods start from the same noise."""
    pipeline, out, rng = stock_pipeline(folder), folder / f"{case} {method} {seed}", random.Random(seed)
    guide = nullcontext()
    if method in OPTIONS and (run := invdiff.load(out, backbone=folder / "model")).has_guide:
        guide = run.attach(pipeline)
    elif method == "SelfDebias":
        guide = self_debias.steered(pipeline, load_file(out), STRENGTH)

    def asked(prompt):
        return ", ".join([prompt, *map(rng.choice, HINTS[case])]) if method == "random words" else prompt

    generator = torch.Generator().manual_seed(1000 + seed)
    with guide:
        batches = [
            pipeline([asked(prompt) for _ in range(each)], generator=generator, output_type="pt", **SAMPLING).images
            for prompt in prompts_of(case)
        ]
    return 2 * torch.stack(batches).float().cpu() - 1
