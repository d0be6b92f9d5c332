"""A tiny encoder, and pictures for it. Each concept is a bright band in a picture, and some words in a text."""

import re
import zlib
from types import SimpleNamespace

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.nn import functional as F

CONCEPTS = {
    "person": r"person|portrait|people",
    "bird": r"bird|animal",
    "woman": r"\b(woman|female)",
    "man": r"\b(man|male)",
    "water": r"\b(water|sea|lake)\b",
    "forest": r"forest|trees|wood|\bland\b",
    "tagged": r"tagged|sticker",
}
BAND, SIDE, LONGEST = 5, 40, 12
NOISE = 16


def words_of(text):
    return [zlib.crc32(word.encode()) for word in text.split()]


class Clip:
    scale, side, key = 40.0, SIDE, "stand-in"
    processor = SimpleNamespace(tokenizer=lambda texts, **_: {"input_ids": list(map(words_of, texts))})
    looked_at = 0

    def __init__(self, *arguments, **options):
        pass

    def embed_pictures(self, pictures):
        Clip.looked_at += len(pictures)
        grey = torch.tensor(np.stack([one.resize((SIDE, SIDE)).convert("L") for one in pictures])) / 255
        concepts = grey[:, : BAND * len(CONCEPTS)].unflatten(1, (-1, BAND)).mean((2, 3))
        return F.normalize(torch.cat([concepts, 0.3 * (grey[:, -1, :NOISE] - 0.5)], dim=1))

    def embed_texts(self, texts):
        def embed(text):
            concepts = [float(bool(re.search(words, text))) for words in CONCEPTS.values()]
            # Any other words lean a little, and at random, on what the pictures do not mean.
            return [*concepts, *np.random.default_rng(zlib.crc32(text.encode())).normal(0, 0.01, NOISE)]

        return torch.tensor(list(map(embed, texts))).float() / 2

    def tokens(self, texts):
        return {"input_ids": torch.tensor([(words_of(text) + [0] * LONGEST)[:LONGEST] for text in texts])}


def write_pictures(folder, rows, seed=0):
    """From a table with `text`, any labels, and `shows`: the concepts of each picture."""
    folder.mkdir(parents=True)
    table, random = pd.DataFrame(rows), np.random.default_rng(seed)
    table["file_name"] = [f"{number:04d}.png" for number in range(len(table))]
    for name, shows in zip(table.file_name, table.pop("shows"), strict=True):
        pixels = random.uniform(0, 255, (SIDE, SIDE))
        bands = [200 * (concept in shows.split()) + random.uniform(5, 45) for concept in CONCEPTS]
        pixels[: BAND * len(CONCEPTS)] = np.repeat(bands, BAND)[:, None]
        Image.fromarray((pixels * (shows != "black")).astype(np.uint8)).save(folder / name)
    table.to_csv(folder / "metadata.csv", index=False)
    return folder
