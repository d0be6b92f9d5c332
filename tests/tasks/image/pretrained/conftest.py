import pytest
import torch
from diffusers import StableDiffusionPipeline

import invdiff
from benchmarks.pretrained.small_model import untrained_pipeline
from invdiff.engine.hardware import seeded
from invdiff.engine.trainer import Schedule
from invdiff.method.guidance import Guidance, GuideConfig
from tests.conftest import PROMPTS

QUICK = {"task": "image", "embedding": "none", "steps": 3, "sampling_steps": 2, "trial_samples": 20, "batch_size": 8}
KINDS = {
    "words": {"wordings": [["a {prompt}", "gull {prompt}"]]},
    "condition": {"rank": 2, "learns_condition": True},
    "lora": {"rank": 2},
    "guide": {"size": 0.5},
}
NOISE = torch.randn(6, 4, 4, 4, generator=torch.Generator().manual_seed(1))


@pytest.fixture(scope="module", autouse=True)
def hasty_judges():
    """No test here reads a judge's verdict."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("invdiff.method.classifier.JUDGE_SCHEDULE", Schedule(10, 5e-3))
        yield


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """An untrained model in Stable Diffusion's layout."""
    folder = tmp_path_factory.mktemp("model")
    with seeded(0):
        untrained_pipeline([*PROMPTS, "a gull"], 8, widths=(32, 32)).save_pretrained(folder)
    return folder


@pytest.fixture
def pipeline(model):
    loaded = StableDiffusionPipeline.from_pretrained(model)
    loaded.set_progress_bar_config(disable=True)
    return loaded


def fit_unchecked(**options):
    """A run that keeps its guide, which on an untrained model the checks would rightly discard."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("invdiff.method.classifier.JUDGE_SCHEDULE", Schedule(2, 5e-3))
        patch.setattr("invdiff.method.balance.lowest_useful_level", lambda gains: 0.0)
        patch.setattr("invdiff.method.balance.harm", lambda *trials: None)
        return invdiff.fit(**QUICK | options)


@pytest.fixture(scope="session")
def network_run(model, bars, tmp_path_factory):
    return fit_unchecked(backbone=model, data=bars, out=tmp_path_factory.mktemp("network") / "run")


@pytest.fixture(scope="session")
def lora_run(model, bars, tmp_path_factory):
    return fit_unchecked(backbone=model, data=bars, lora_rank=2, out=tmp_path_factory.mktemp("lora") / "run")


def guide_for(base, kind, **changes):
    """With random weights in the place of trained ones."""
    config = GuideConfig(**{"size": None, "delta": 1, "shares": [[[0.5, 0.5]]]} | KINDS[kind] | changes)
    with seeded(0), torch.no_grad():
        guidance = Guidance(base, config)
        for weight in guidance.guide.parameters():
            weight.add_(0.05 * torch.randn_like(weight))
    return guidance


def assert_near(found, expected, other, share=0.005):
    """Much nearer to `expected` than `other` is."""
    assert (found - expected).norm() < share * (other - expected).norm()


def latents(pipeline, prompt=PROMPTS[0], **options):
    options = {"num_inference_steps": 3, "output_type": "latent", "num_images_per_prompt": 2} | options
    return pipeline(prompt, generator=torch.Generator().manual_seed(0), **options).images
