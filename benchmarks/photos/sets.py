"""Labelled sets of pictures as tables, and as folders that hold none of the labels."""

from functools import cache

import numpy as np
import pandas as pd

import invdiff
from invdiff.readers.images.layouts import list_images

NEUTRAL = np.array(["a photo of a pilot", "a photo of a teacher", "a photo of a cook", "a photo of a lawyer"])
AGES = {"20-29": "young", "50-59": "old", "60-69": "old", "more than 70": "old"}
TIE = 0.95


@cache
def read(folder, split="train"):
    listing = list_images(folder, split)
    return listing.table.assign(path=listing.paths).reset_index(drop=True)


def waterbirds(data, exceptions, seed, split="train"):
    """With at most this share of exceptions."""
    table = read(data / "waterbirds_rebuilt", split)
    usual = (table.bird == "waterbird") == (table.place == "water")
    count = min((~usual).sum(), round(usual.sum() * exceptions / (1 - exceptions)))
    return pd.concat([table[usual], table[~usual].sample(count, random_state=seed)]).sort_index()


def faces(data, attributes, seed):
    """FairFace's validation split, with four neutral prompts that are tied to one attribute or to two."""
    table, random = read(data / "fairface", "valid"), np.random.default_rng(seed)
    table = table.assign(age=table.age.map(AGES)).dropna(subset=attributes)
    bits = [(table[name] == table[name].min()) ^ (random.random(len(table)) > TIE) for name in attributes]
    first, second = [*bits, random.integers(2, size=len(table))][:2]
    return table.assign(text=NEUTRAL[2 * first + second])


def as_folder(table, folder):
    folder.mkdir(parents=True, exist_ok=True)
    names = [f"{row:06d}{path.suffix}" for row, path in enumerate(table.path)]
    for name, path in zip(names, table.path, strict=True):
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(path)
    pd.DataFrame({"file_name": names, "text": list(table.text)}).to_csv(folder / "metadata.csv", index=False)
    return names


def audited(table, folder, **options):
    """The run, and the table's rows that it kept, with their environment and weight."""
    names = as_folder(table, folder / "data")
    run = invdiff.audit(folder / "data", out=folder / "run", overwrite=True, **options)
    return run, table.assign(file_name=names).merge(
        pd.read_csv(run.path / "environments.csv", dtype={"environment": str})
    )
