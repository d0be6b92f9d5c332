"""Move the mix of classes of someone else's model, google/ddpm-cifar10-32, toward requested shares."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression

import invdiff
from benchmarks.pretrained.photos import CLASSES, MODEL, photos
from benchmarks.results import remembered
from invdiff.data.pixels import as_tensor, to_pictures
from invdiff.runs.image_folder import write_image_folder

SHARES = dict.fromkeys(CLASSES, 0) | {"ship": 0.4, "frog": 0.3, "automobile": 0.3}
TRAINING, JUDGING = 3000, 1500
SAMPLES = 96
# Far below the defaults for a model of this size, so that one core can run it.
SETTINGS = {"sampling_steps": 8, "trial_samples": 32}
GUIDES = {"default": {"steps": 1000}, "LoRA": {"steps": 300, "lora_rank": 8}}


def measure(options, guide, seed):
    images, labels = photos(options.cifar)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
    training, judging, data = order[:TRAINING], order[-JUDGING:], options.out / "cifar"
    if not (data / "metadata.csv").exists():
        data.mkdir(parents=True, exist_ok=True)
        write_image_folder(data, to_pictures(images[training]), [CLASSES[label] for label in labels[training]])
    folder = options.out / f"ddpm {guide} {seed}"
    if not (folder / "metrics.json").exists():
        settings = {"environments": "text", "shares": SHARES, "seed": seed, **SETTINGS, **GUIDES[guide]}
        invdiff.fit(task="image", backbone=MODEL, data=data, out=folder, **settings)
    run = invdiff.load(folder)
    judge = LogisticRegression(C=0.1, max_iter=1000).fit(run.base.embedding(images[judging]), labels[judging])
    figures = {}
    for name, delta in (("before", 0), ("after", None)):
        samples = as_tensor(run.sample(num=SAMPLES, delta=delta, seed=1000 + seed))
        mix = np.bincount(judge.predict(run.base.embedding(samples)), minlength=len(CLASSES)) / SAMPLES
        figures[name] = float(np.abs(mix - list(SHARES.values())).sum() / 2)
    return figures


def run(options):
    return pd.DataFrame(
        {"case": f"{guide}: total variation distance"}
        | remembered(options.out / "results" / f"ddpm {guide} {seed}.json", partial(measure, options, guide, seed))
        for guide in GUIDES
        for seed in range(options.seeds)
    )
