"""The whole path on a model in Stable Diffusion's layout that has really learnt a shortcut."""

import pandas as pd
import pytest
import torch

import invdiff
from benchmarks.pretrained.small_model import WORDINGS, WORDS, train_pipeline
from invdiff.data.pixels import read_images, to_pictures
from invdiff.runs.image_folder import write_image_folder

PROMPTS = [WORDINGS[0].format(word) for word in WORDS[:2]]


@pytest.fixture(scope="module", autouse=True)
def hasty_judges():
    """Here the real judges calibrate and check the guide."""


def red_shares(pipeline):
    generator = torch.Generator().manual_seed(0)
    options = {"num_images_per_prompt": 60, "num_inference_steps": 8, "guidance_scale": 2, "output_type": "pt"}
    corners = pipeline(PROMPTS, generator=generator, **options).images[:, :, 0, 0]
    return (corners[:, 0] > corners[:, 2]).view(2, -1).float().mean(1).tolist()


def test_a_stock_pipeline_loses_its_bias(bars, tmp_path):
    table = pd.read_csv(bars / "metadata.csv")
    paths, classes = [bars / name for name in table.file_name], torch.tensor(table.text.factorize()[0])
    images = read_images(paths, 8)
    pipeline = train_pipeline(images, classes, seed=0, vae_steps=120, unet_steps=150)
    pipeline.save_pretrained(tmp_path / "model")
    pipeline.set_progress_bar_config(disable=True)
    (tmp_path / "data").mkdir()
    write_image_folder(tmp_path / "data", to_pictures(images), [PROMPTS[one] for one in classes])

    short = {"steps": 150, "batch_size": 32, "sampling_steps": 8, "trial_samples": 80, "embedding": "none"}
    run = invdiff.fit(
        tmp_path / "data", task="image", backbone=tmp_path / "model", guidance_scale=2, out=tmp_path / "run", **short
    )
    assert red_shares(pipeline) == pytest.approx([1, 0], abs=0.15)
    with run.attach(pipeline):
        assert red_shares(pipeline) == pytest.approx([0.5, 0.5], abs=0.2)
