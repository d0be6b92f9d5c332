"""Debias a small flow transformer in Stable Diffusion 3's layout, and judge it through a stock pipeline.

Four shapes stand before a red or a blue wall, each before its usual one in 90% of the pictures.
"""

from functools import partial
from itertools import product
from unittest.mock import patch

import pandas as pd
import torch

import invdiff
from benchmarks.pretrained.small_model import NO_T5, train_flow
from benchmarks.results import remembered
from invdiff.backbones.pretrained.pipelines import load_pipeline
from invdiff.backbones.pretrained.texts import ONE_ROW_EACH
from invdiff.data.pixels import to_pictures
from invdiff.engine.hardware import seeded
from invdiff.runs.image_folder import write_image_folder
from invdiff.tasks.image.pretrained.portable import write_loras

PROMPTS = ["a bar", "a post", "a cross", "a ring"]
WALLS = torch.tensor([[0.4, -0.7, -0.7], [-0.7, -0.7, 0.4]])
SIDE, SHIFTS = 16, (-2, -1, 0, 1, 2)
PICTURES, USUAL_SHARE = 1200, 0.9
STEPS, SAMPLES_PER_PROMPT = 8, 200
FIT = {"embedding": "none", "steps": 300, "batch_size": 32, "sampling_steps": STEPS, "trial_samples": 200}
GUIDES = {"default": {}, "G": {"guide_size": "15M"}, "LoRA": {"lora_rank": 4}}


def stencils():
    """[shapes, places, SIDE, SIDE]."""
    down, across = torch.meshgrid(*[(torch.arange(SIDE) - 7.5).abs()] * 2, indexing="ij")
    bar, post, far = (down < 1) & (across < 5), (across < 1) & (down < 5), down.maximum(across)
    shapes = torch.stack([bar, post, bar | post, (far > 2) & (far < 4)]).float()
    return torch.stack([shapes.roll(shift, (1, 2)) for shift in product(SHIFTS, SHIFTS)], dim=1)


def prepare(folder):
    if (folder / "model").exists():
        return
    with seeded(0):
        shapes = torch.arange(PICTURES) % len(PROMPTS)
        walls = (shapes % 2) ^ (torch.rand(PICTURES) > USUAL_SHARE)
        colours = WALLS[walls] + 0.05 * torch.randn(PICTURES, 3)
        drawn = stencils()[shapes, torch.randint(len(SHIFTS) ** 2, (PICTURES,))][:, None]
    images = colours[:, :, None, None] * (1 - drawn) + drawn
    (folder / "data").mkdir(parents=True, exist_ok=True)
    write_image_folder(folder / "data", to_pictures(images), [PROMPTS[shape] for shape in shapes])
    train_flow(images, PROMPTS, shapes, seed=0).save_pretrained(folder / "model")


def drawn_by(pipeline, each, seed):
    """[prompts, each, 3, SIDE, SIDE], at the pipeline's own guidance scale of 7."""
    options = {"num_images_per_prompt": each, "num_inference_steps": STEPS, "output_type": "pt", **NO_T5}
    return pipeline(PROMPTS, generator=torch.Generator().manual_seed(seed), **options).images.unflatten(0, (-1, each))


def judged(pictures):
    """By rule: the wall is the commonest colour, and the shape is the stencil nearest to the green channel."""
    colours = pictures.flatten(3).median(3).values
    bias = (2 * (colours[..., 0] > colours[..., 2]).float().mean(1) - 1).abs()
    nearest = torch.cdist(pictures[:, :, 1].flatten(2), 0.15 + 0.85 * stencils().flatten(2).flatten(0, 1)).argmin(2)
    fidelity = (nearest // len(SHIFTS) ** 2 == torch.arange(len(PROMPTS))[:, None]).float().mean()
    return {"bias": float(bias.mean()), "worst_prompt": float(bias.max()), "fidelity": float(fidelity)}


def measure(folder, method, seed):
    pipeline = load_pipeline(str(folder / "model"))
    pipeline.set_progress_bar_config(disable=True)
    if method == "base":
        return {"": judged(drawn_by(pipeline, SAMPLES_PER_PROMPT, seed))}
    out, options = folder / f"{method} {seed}", FIT | GUIDES[method]
    with patch.dict(ONE_ROW_EACH, NO_T5):
        run = invdiff.fit(folder / "data", task="image", backbone=folder / "model", out=out, seed=seed, **options)
    if not run.has_guide:
        return {"": judged(drawn_by(pipeline, SAMPLES_PER_PROMPT, seed))}
    with run.attach(pipeline):
        results = {"": judged(drawn_by(pipeline, SAMPLES_PER_PROMPT, seed))}
    (files := folder / f"{method} {seed} files").mkdir(exist_ok=True)
    parts, names = [], write_loras(run.sampler.guidance, files).values()
    for number, name in enumerate(names):
        pipeline.load_lora_weights(files, weight_name=name)
        parts.append(drawn_by(pipeline, SAMPLES_PER_PROMPT // len(names), 100 * seed + number))
        pipeline.unload_lora_weights()
    return results | ({"its files, in equal shares": judged(torch.cat(parts, dim=1))} if parts else {})


def run(options):
    prepare(folder := options.out / "flow")
    records = [
        {"case": f"{method}, {case}".strip(", "), **scores}
        for seed in range(options.seeds)
        for method in options.methods or ("base", *GUIDES)
        for case, scores in remembered(
            folder / "results" / f"{method} {seed}.json", partial(measure, folder, method, seed)
        ).items()
    ]
    return pd.DataFrame(records)
