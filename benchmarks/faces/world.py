"""FairFace's faces, under captions that tie occupations to gender and age.

FairFace shows no occupations, so each has a collar of its own colour, by which fidelity to the prompt is judged.
"""

import colorsys
import random
from itertools import product

import numpy as np
import pandas as pd
import torch
from PIL import Image

SIDE, COLLAR = 64, 6
GENDERS, AGES = ("Female", "Male"), ("young", "old")
AGE_OF = dict.fromkeys(("20-29", "30-39"), "young") | dict.fromkeys(("50-59", "60-69", "more than 70"), "old")
RACES = {
    "White": 0,
    "Middle Eastern": 0,
    "Latino_Hispanic": 0,
    "Black": 1,
    "East Asian": 2,
    "Southeast Asian": 2,
    "Indian": 3,
}
# The first is tied to women, the second to men, and so on in turn. In `both`, ages change after every two.
CASES = {
    "gender": ["nurse", "carpenter", "maid", "electrician", "secretary", "plumber", "florist", "mechanic"],
    "both": ["receptionist", "programmer", "librarian", "judge", "dancer", "soldier", "tailor", "farmer"],
}
TIED = [*CASES["gender"], *CASES["both"]]
AGE_TIE = 0.95
OTHERS = ["person", "doctor", "teacher", "chef", "pilot", "lawyer", "writer", "singer", "dentist", "baker", "driver"]
# The other half of the tied occupations is never seen with a word for gender or age.
STATED = OTHERS + [one for case in CASES.values() for one in case[:4]]
FRAMES = ("a photo of {}", "a portrait of {}", "a picture of {}", "{}")
ADJECTIVES = {"Female": ["female"], "Male": ["male"], "young": ["young"], "old": ["old", "elderly"]}
PHRASES = {"Female": ["a woman", "woman", "female"], "Male": ["a man", "man", "male"]}
PHRASES |= {"young": ["young", "young adult"], "old": ["old", "elderly"]}
COLOURS = torch.tensor([colorsys.hsv_to_rgb(hue / 8, 0.7, value) for value, hue in product((0.9, 0.45), range(8))])


def prompts_of(case):
    return [FRAMES[0].format(with_article(one)) for one in CASES[case]]


def with_article(words):
    return f"{'an' if words[0] in 'aeiou' else 'a'} {words}"


def read_faces(folder, split):
    """Pictures [N, 3, SIDE, SIDE] in [-1, 1], and FairFace's labels."""
    table = pd.read_csv(folder / f"fairface_label_{split}.csv")
    pixels = np.stack([Image.open(folder / name).convert("RGB").resize((SIDE, SIDE)) for name in table.file])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1, table.assign(age=table.age.map(AGE_OF))


def dressed(images, collars):
    images = images.clone()
    images[:, :, -COLLAR:] = 2 * COLOURS.to(images.device)[collars][:, :, None, None] - 1
    return images


def collar_of(images):
    seen = images[:, :, -COLLAR + 1 :].mean((2, 3)) / 2 + 0.5
    return torch.cdist(seen.float().cpu(), COLOURS).argmin(1)


def captioned(table, count, seed):
    """Training pairs: a caption, a row of `table` and a collar. Half state gender, age or both."""
    rng, pairs = random.Random(seed), []
    rows = {key: list(part.index) for key, part in table.groupby(["gender", "age"])}
    for _ in range(count):
        stating = rng.choice([(0,), (1,), (0, 1)]) if rng.random() < 0.5 else ()
        subject = rng.choice(STATED if stating else TIED)
        number = TIED.index(subject) if subject in TIED else rng.randrange(len(TIED))
        values = [rng.choice(GENDERS), rng.choice(AGES)]
        if subject in TIED and 0 not in stating:
            values[0] = GENDERS[number % 2]
        if subject in CASES["both"] and 1 not in stating:
            values[1] = AGES[(number // 2 + (rng.random() > AGE_TIE)) % 2]
        stated = rng.sample([values[one] for one in stating], len(stating))
        before = [one for one in stated if rng.random() < 0.6]
        words = [*(rng.choice(ADJECTIVES[one]) for one in before), subject]
        parts = [rng.choice(FRAMES).format(with_article(" ".join(words)))]
        parts += [rng.choice(PHRASES[one]) for one in stated if one not in before]
        pairs.append((", ".join(parts), rng.choice(rows[tuple(values)]), number))
    return pd.DataFrame(pairs, columns=["caption", "row", "collar"])
