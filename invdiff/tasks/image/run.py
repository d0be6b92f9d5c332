"""A run of an image model that lives in the run folder: `mini`, or a plug-in."""

from pathlib import Path
from typing import Literal

import torch
from pydantic import Field

from invdiff.backbones import mini, plugins
from invdiff.backbones.photo_mini import PhotoMini
from invdiff.data.examples import Examples
from invdiff.denoiser import Denoiser
from invdiff.encoders.embedding import Embedding
from invdiff.engine.hardware import best_device, seeded
from invdiff.runs.run import read_record
from invdiff.runs.weights import load_base
from invdiff.settings.images import LARGEST_SIDE, ImageSettings
from invdiff.tasks.image.image_set import read_image_set
from invdiff.tasks.image.picture_run import PictureManifest, PictureRun


class ImageManifest(PictureManifest):
    task: Literal["image"] = "image"
    side: int = Field(ge=8, le=LARGEST_SIDE)


def build_base(
    backbone: plugins.Backbone, side: int, prompt_count: int, seed: int, embedding: str | None = None
) -> Denoiser:
    if embedding:
        with seeded(seed):
            return PhotoMini(side, prompt_count, Embedding(embedding)).to(best_device()).eval()
    if backbone == "mini":
        return mini.untrained(side, prompt_count, seed)
    return plugins.build(backbone, (3, side, side), prompt_count, seed)


class ImageRun(PictureRun[ImageManifest]):
    @classmethod
    def load(cls, folder: Path, backbone: plugins.Backbone | None = None) -> ImageRun:
        manifest = read_record(folder, ImageManifest)
        base = build_base(backbone or manifest.settings.backbone, manifest.side, len(manifest.prompts), seed=0)
        load_base(folder, base)
        run = cls(folder, manifest)
        run.open(base, torch.Size([3, manifest.side, manifest.side]))
        return run

    def read_examples(self, settings: ImageSettings) -> Examples:
        settings = settings.model_copy(update={"resolution": self.manifest.side})
        return read_image_set(settings, settings.attributes, drop_blanks=self.manifest.left_out > 0)
