"""Whether the grouper finds a natural attribute of real photos: machine or animal, in CIFAR-10."""

from functools import cache, partial

import pandas as pd
import torch
from sklearn.metrics import adjusted_rand_score

from benchmarks.results import remembered
from benchmarks.sources import read_class_archive
from invdiff.backbones.pretrained.pipelines import load_pipeline
from invdiff.data import Dataset
from invdiff.engine.cache import cached, digest
from invdiff.engine.hardware import seeded
from invdiff.environments import find_environments
from invdiff.settings import Settings
from invdiff.settings.images import ImageSettings
from invdiff.tasks.image.pretrained.base import as_base

MODEL = "google/ddpm-cifar10-32"
CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
PHOTOS_A_PROMPT, POOL = 500, 600
# Each prompt's usual class, and its exception.
SETS = {
    "four prompts": [("bird", "airplane"), ("ship", "frog"), ("automobile", "horse"), ("deer", "truck")],
    "two prompts": [("airplane", "bird"), ("horse", "automobile")],
    "three prompts": [("truck", "horse"), ("frog", "ship"), ("dog", "automobile")],
    "three others": [("deer", "airplane"), ("automobile", "dog"), ("ship", "horse")],
    "six prompts": [
        *(("dog", "ship"), ("frog", "truck"), ("horse", "airplane")),
        *(("truck", "deer"), ("airplane", "frog"), ("automobile", "bird")),
    ],
    # These played no part in development.
    "new, four prompts": [("cat", "truck"), ("automobile", "deer"), ("horse", "ship"), ("airplane", "dog")],
    "new, five prompts": [
        ("ship", "cat"),
        ("truck", "bird"),
        ("frog", "automobile"),
        ("dog", "airplane"),
        ("deer", "truck"),
    ],
}
MACHINES = {"airplane", "automobile", "ship", "truck"}


@cache
def photos(path):
    images, labels = read_class_archive(path, "train")
    return images / 127.5 - 1, labels


@cache
def pool(path):
    """The base, and for each class the photos that sets are drawn from, with their percepts."""
    base = as_base(load_pipeline(MODEL), ImageSettings(backbone=MODEL, data=str(path)))
    images, labels = photos(path)

    @cache
    def described(name):
        members = images[labels == CLASSES.index(name)][:POOL]
        record = cached([digest(base.encoding_key, members)], lambda _: {"percepts": base.describe(members)[None]})
        return members, record["percepts"][0]

    return base, described


def measure(options, name, usual_share, seed):
    base, described = pool(options.cifar)
    usual, parts, machines = round(usual_share * PHOTOS_A_PROMPT), [], []
    with seeded(seed):
        for pair in SETS[name]:
            for kind, count in zip(pair, (usual, PHOTOS_A_PROMPT - usual), strict=True):
                rows = torch.randperm(POOL)[:count]
                parts.append([column[rows] for column in described(kind)])
                machines += [kind in MACHINES] * count
    images, percepts = map(torch.cat, zip(*parts, strict=True))
    prompts = torch.arange(len(SETS[name])).repeat_interleave(PHOTOS_A_PROMPT)
    found = find_environments(base, Dataset(images, prompts, prompts, percepts), Settings(seed=seed))
    indices = [adjusted_rand_score(machines, factor.labels) for factor in found.factors]
    return {"factors": len(indices), "rand_index": max(indices, default=0)}


def run(options):
    # With an even mix there is no shortcut, and with no exceptions the attribute is the prompt's content.
    cases = [(name, share) for name in SETS for share in (0.95, 0.9, 0.5, 1)]
    return pd.DataFrame(
        {"case": f"{name}, {share:.0%} usual"}
        | remembered(
            options.out / "results" / f"{name} {share} {seed}.json", partial(measure, options, name, share, seed)
        )
        for name, share in cases
        for seed in range(options.seeds)
    )
