"""Whether the grouper finds a natural attribute of real photos: machine or animal, in CIFAR-10."""

from functools import cache, partial

import pandas as pd
import torch
from sklearn.metrics import adjusted_rand_score

from benchmarks.results import remembered
from benchmarks.sources import read_class_archive
from invdiff.backbones.pretrained.pipelines import load_pipeline
from invdiff.data import Dataset
from invdiff.environments import find_environments
from invdiff.hardware import seeded
from invdiff.tasks.image.settings import ImageSettings
from invdiff.tasks.pretrained.base import as_base

MODEL = "google/ddpm-cifar10-32"
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
PHOTOS_A_PROMPT = 500
# Each prompt's usual class, and its exception.
SETS = {
    "four prompts": [("bird", "airplane"), ("ship", "frog"), ("automobile", "horse"), ("deer", "truck")],
    "two prompts": [("airplane", "bird"), ("horse", "automobile")],
    "three prompts": [("truck", "horse"), ("frog", "ship"), ("dog", "automobile")],
}
MACHINES = {"airplane", "automobile", "ship", "truck"}


@cache
def photos(path):
    images, labels = read_class_archive(path, "train")
    return images / 127.5 - 1, labels


def biased_set(path, pairs, usual_share):
    images, labels = photos(path)
    usual = round(usual_share * PHOTOS_A_PROMPT)
    rows, machines = [], []
    for pair in pairs:
        for name, count in zip(pair, (usual, PHOTOS_A_PROMPT - usual), strict=True):
            members = (labels == CLASSES.index(name)).nonzero()[:, 0]
            rows.append(members[torch.randperm(len(members))[:count]])
            machines += [name in MACHINES] * count
    return images[torch.cat(rows)], torch.arange(len(pairs)).repeat_interleave(PHOTOS_A_PROMPT), machines


def measure(options, name, usual_share, seed):
    settings = ImageSettings(backbone=MODEL, data=str(options.cifar), seed=seed)
    base = as_base(load_pipeline(MODEL), settings)
    with seeded(seed):
        images, prompts, machines = biased_set(options.cifar, SETS[name], usual_share)
    found = find_environments(base, Dataset(images, prompts, prompts, base.describe(images)), settings)
    indices = [adjusted_rand_score(machines, factor.labels) for factor in found.factors]
    return {"factors": len(indices), "rand_index": max(indices, default=0)}


def run(options):
    cases = [(name, 0.95) for name in SETS] + [("four prompts", 0.5)]
    return pd.DataFrame(
        {"case": f"{name}, {share:.0%} usual"}
        | remembered(
            options.out / "results" / f"{name} {share} {seed}.json", partial(measure, options, name, share, seed)
        )
        for name, share in cases
        for seed in range(options.seeds)
    )
