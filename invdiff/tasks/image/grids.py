"""Pictures of samples in labelled rows."""

from collections.abc import Callable, Mapping, Sequence
from io import BytesIO
from pathlib import Path

import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from torch import Tensor

from invdiff.data import Dataset
from invdiff.data.pixels import to_pictures
from invdiff.environments import Factor
from invdiff.method.sampling import Sampler
from invdiff.readers.images.files import DEFAULT_SIDES, read_picture

TILE, PHOTO_TILE = 48, 96
GAP = 2
MARGIN = 16
HEADING = 28
LONGEST_LABEL = 28
FEWEST_PROMPTS_SHOWN = 4
SAMPLES_SHOWN = 10
EXAMPLES_SHOWN = 20
Decoder = Callable[[Tensor], Tensor]
REPORT_TILE = 208


def draw_grid(labels: Sequence[str], panels: Mapping[str, Sequence[Tensor]]) -> Image.Image:
    """Panels side by side under their headings. Each has a row of images [n, 3, H, W] for each label."""
    font = ImageFont.load_default(15)
    labels = [" ".join(label.split()) for label in labels]
    labels = [label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 3] + "..." for label in labels]
    side = next(iter(panels.values()))[0].shape[-1]
    tile = TILE if side <= TILE else PHOTO_TILE
    resampling = Image.Resampling.NEAREST if side <= tile else Image.Resampling.LANCZOS
    pitch = tile + GAP
    left = int(max(map(font.getlength, labels))) + 2 * MARGIN
    panel_width = pitch * max(len(row) for rows in panels.values() for row in rows) + MARGIN
    canvas = Image.new("RGB", (left + panel_width * len(panels), HEADING + pitch * len(labels) + MARGIN), "white")
    pen = ImageDraw.Draw(canvas)
    for line, label in enumerate(labels):
        pen.text((left - MARGIN, HEADING + pitch * line + tile / 2), label, "black", font, anchor="rm")
    for index, (heading, rows) in enumerate(panels.items()):
        start = left + panel_width * index
        pen.text((start, HEADING / 2), heading, "black", font, anchor="lm")
        for line, row in enumerate(rows):
            for column, picture in enumerate(to_pictures(row)):
                canvas.paste(picture.resize((tile, tile), resampling), (start + pitch * column, HEADING + pitch * line))
    return canvas


def sample_grid(sampler: Sampler, prompt_names: Sequence[str], seed: int, decode: Decoder) -> Image.Image:
    budget = sampler.base.budget
    most = min(budget.shown_samples, budget.trial_samples // 2)
    each = min(SAMPLES_SHOWN, most // min(len(prompt_names), FEWEST_PROMPTS_SHOWN))
    names = prompt_names[: most // each]
    prompts = sampler.each_prompt(each)[: len(names) * each]
    models = {"Before": sampler.unguided(), "After": sampler} if sampler.guidance else {"Base model": sampler}
    panels = {heading: decode(model.sample(prompts, seed)).split(each) for heading, model in models.items()}
    return draw_grid(names, panels)


def environment_grid(data: Dataset, factors: Sequence[Factor], decode: Decoder) -> Image.Image:
    """Training images from each environment, the prompts taking turns so that the exceptions show."""
    labels, rows = [], []
    for factor in factors:
        for index, name in enumerate(factor.names):
            members = (factor.labels == index).nonzero()[:, 0]
            prompts = data.prompts[members]
            turns = torch.zeros_like(prompts)
            for prompt in prompts.unique():
                turns[prompts == prompt] = torch.arange(int((prompts == prompt).sum()))
            if len(members):
                labels.append(f"{factor.source}: {name}")
                rows.append(data.samples[members[(turns * data.prompt_count + prompts).argsort()[:EXAMPLES_SHOWN]]])
    if not factors:
        labels, rows = ["all"], [data.samples[:: max(1, len(data) // EXAMPLES_SHOWN)][:EXAMPLES_SHOWN]]
    return draw_grid(labels, {"Training images": [decode(row) for row in rows]})


def as_tile(picture: Image.Image) -> bytes:
    """A JPEG for the report, of the whole picture."""
    resampling = Image.Resampling.NEAREST if max(picture.size) <= DEFAULT_SIDES[1] else Image.Resampling.LANCZOS
    ImageOps.pad(picture, (REPORT_TILE, REPORT_TILE), resampling, "white").save(file := BytesIO(), "JPEG", quality=80)
    return file.getvalue()


def file_tile(path: Path) -> bytes:
    return as_tile(read_picture(path, REPORT_TILE))
