"""Pictures of samples in labelled rows."""

from collections.abc import Mapping, Sequence

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from invdiff.data import Dataset
from invdiff.environments import Factor
from invdiff.sampling import Sampler
from invdiff.tasks.image.pixels import to_pictures

TILE = 48
GAP = 2
MARGIN = 16
HEADING = 28
LONGEST_LABEL = 28
SHOWN_PROMPTS = 12
SAMPLES_SHOWN = 10
EXAMPLES_SHOWN = 20


def draw_grid(labels: Sequence[str], panels: Mapping[str, Sequence[Tensor]]) -> Image.Image:
    """Panels side by side under their headings. Each has a row of images [n, 3, H, W] for each label."""
    font = ImageFont.load_default(15)
    labels = [" ".join(label.split()) for label in labels]
    labels = [label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 3] + "..." for label in labels]
    pitch = TILE + GAP
    left = int(max(map(font.getlength, labels))) + 2 * MARGIN
    panel_width = pitch * max(len(row) for rows in panels.values() for row in rows) + MARGIN
    canvas = Image.new("RGB", (left + panel_width * len(panels), HEADING + pitch * len(labels) + MARGIN), "white")
    pen = ImageDraw.Draw(canvas)
    for line, label in enumerate(labels):
        pen.text((left - MARGIN, HEADING + pitch * line + TILE / 2), label, "black", font, anchor="rm")
    for index, (heading, rows) in enumerate(panels.items()):
        start = left + panel_width * index
        pen.text((start, HEADING / 2), heading, "black", font, anchor="lm")
        for line, row in enumerate(rows):
            for column, picture in enumerate(to_pictures(row)):
                tile = picture.resize((TILE, TILE), Image.Resampling.NEAREST)
                canvas.paste(tile, (start + pitch * column, HEADING + pitch * line))
    return canvas


def sample_grid(sampler: Sampler, prompt_names: Sequence[str], seed: int) -> Image.Image:
    prompts = sampler.each_prompt(SAMPLES_SHOWN)[: SHOWN_PROMPTS * SAMPLES_SHOWN]
    models = {"Before": sampler.unguided(), "After": sampler} if sampler.guidance else {"Base model": sampler}
    panels = {heading: model.sample(prompts, seed).split(SAMPLES_SHOWN) for heading, model in models.items()}
    return draw_grid(prompt_names[:SHOWN_PROMPTS], panels)


def environment_grid(data: Dataset, factors: Sequence[Factor]) -> Image.Image:
    """Training images from each environment, the prompts taking turns so that the exceptions show."""
    labels, rows = [], []
    for factor in factors:
        for index, name in enumerate(factor.names):
            members = data[factor.labels == index]
            turns = torch.zeros_like(members.prompts)
            for prompt in members.prompts.unique():
                turns[members.prompts == prompt] = torch.arange(int((members.prompts == prompt).sum()))
            labels.append(f"{factor.source}: {name}")
            rows.append(members.samples[(turns * data.prompt_count + members.prompts).argsort()[:EXAMPLES_SHOWN]])
    if not factors:
        labels, rows = ["all"], [data.samples[:: max(1, len(data) // EXAMPLES_SHOWN)][:EXAMPLES_SHOWN]]
    return draw_grid(labels, {"Training images": rows})
