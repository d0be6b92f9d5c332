"""Debias a small model in Stable Diffusion's layout, and judge it through a stock pipeline."""

import json
from functools import partial

import pandas as pd
import torch
from diffusers import StableDiffusionPipeline

import invdiff
from benchmarks.experiment import REFERENCE, TRAINING, Experiment
from benchmarks.pretrained.small_model import WORDINGS, WORDS, train_pipeline
from benchmarks.results import remembered
from benchmarks.sources import Sources
from invdiff.data.pixels import to_pictures
from invdiff.runs.image_folder import write_image_folder

SAMPLES_PER_PROMPT = 100
STEPS = 20
SCALE = 7.5
# The guide never sees the second wording, nor under `unseen digits` a 4 or a 9.
SEEN, UNSEEN = ([wording.format(word) for word in WORDS] for wording in WORDINGS)
LEFT_OUT = (4, 9)


def experiment(options):
    return Experiment("backgrounds", 0, Sources(options.mnist, None, None), options.out)


def prepare(options):
    """The biased model, its training images and its prompts. All seeds share them, as users share a checkpoint."""
    if (options.out / "model").exists():
        return
    data, _ = experiment(options).plant(TRAINING, biased=True, seed=0)
    (options.out / "digits").mkdir(parents=True, exist_ok=True)
    write_image_folder(options.out / "digits", to_pictures(data.samples), [SEEN[digit] for digit in data.prompts])
    train_pipeline(data.samples, data.prompts, seed=0).save_pretrained(options.out / "model")


def judged(pipeline, options, seed, prompts, digits=range(10), exported=None):
    """With the folder `exported`, each prompt's pictures are shared out over its stock LoRAs."""
    generator, batches, asked = torch.Generator().manual_seed(1000 + seed), [], []
    sampling = {"num_inference_steps": STEPS, "guidance_scale": SCALE, "generator": generator, "output_type": "pt"}
    pipeline.set_progress_bar_config(disable=True)
    choices = json.loads((exported / "guide.json").read_text())["prompts"] if exported else {}
    for digit in digits:
        for option in choices.get(prompts[digit], [{"share": 1, "lora": None}]):
            if option["lora"]:
                pipeline.load_lora_weights(exported, weight_name=option["lora"])
            count = round(SAMPLES_PER_PROMPT * option["share"])
            batches.append(pipeline([prompts[digit]] * count, **sampling).images)
            asked += [digit] * count
            pipeline.unload_lora_weights()
    harness = experiment(options)
    reference, training = (harness.plant(*part)[0].samples for part in ((REFERENCE, False, 101), (TRAINING, True, 0)))
    return harness.judge.score(2 * torch.cat(batches) - 1, torch.tensor(asked), reference, training)


def measure(options, method, seed):
    model, folder = options.out / "model", options.out / f"{method} {seed}"
    pipeline = StableDiffusionPipeline.from_pretrained(model)
    judge = partial(judged, pipeline, options, seed)
    if method == "base":
        return {"": judge(SEEN)}
    source = {
        "data": {"data": options.out / "digits"},
        "G": {"data": options.out / "digits", "guide_size": "15M"},
        "LoRA": {"data": options.out / "digits", "lora_rank": 8},
        "prompts": {"prompts": SEEN},
        "eight prompts": {"prompts": [prompt for digit, prompt in enumerate(SEEN) if digit not in LEFT_OUT]},
    }[method]
    if not (folder / "metrics.json").exists():
        invdiff.fit(task="image", backbone=model, out=folder, seed=seed, **source)
    run = invdiff.load(folder)
    if not run.has_guide:
        return {"": judge(SEEN)}
    with run.attach(pipeline):
        if method == "eight prompts":
            return {"the other two digits": judge(SEEN, LEFT_OUT)}
        results = {"": judge(SEEN)} | ({"another wording": judge(UNSEEN)} if method == "data" else {})
    if method != "G":
        results["exported files"] = judge(SEEN, exported=folder)
    return results


def run(options):
    prepare(options)
    records = [
        {"case": f"{method}, {case}".strip(", "), **scores}
        for seed in range(options.seeds)
        for method in options.methods or ("base", "data", "prompts", "G", "LoRA", "eight prompts")
        for case, scores in remembered(
            options.out / "results" / f"{method} {seed}.json", partial(measure, options, method, seed)
        ).items()
    ]
    return pd.DataFrame(records)
