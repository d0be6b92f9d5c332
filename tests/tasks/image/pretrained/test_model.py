"""The noise process and the guides, against diffusers and the paper."""

from types import SimpleNamespace

import pytest
import torch
from diffusers import DDPMScheduler, UNet2DConditionModel
from diffusers.pipelines.stable_diffusion import StableDiffusionSafetyChecker
from transformers import CLIPConfig, CLIPImageProcessor

from invdiff.backbones.pretrained.families import family_of
from invdiff.backbones.pretrained.guides import narrow_network
from invdiff.backbones.pretrained.model import Pretrained
from invdiff.backbones.pretrained.noise import Diffusion
from invdiff.data.pixels import is_blank
from invdiff.engine.hardware import seeded
from invdiff.settings.method import GUIDE_SIZES


@pytest.mark.parametrize("kind", ["epsilon", "v_prediction"])
def test_noise_and_targets_match_diffusers(pipeline, kind):
    pipeline.scheduler = scheduler = DDPMScheduler.from_config(pipeline.scheduler.config, prediction_type=kind)
    base, timesteps = Pretrained(pipeline, balanced=True), torch.tensor([0, 1, 499, 999])
    clean, noise = torch.randn(2, 4, *base.shape, generator=torch.Generator().manual_seed(0))
    level = base.noise.level(timesteps)
    torch.testing.assert_close(base.add_noise(clean, noise, level), scheduler.add_noise(clean, noise, timesteps))
    expected = noise if kind == "epsilon" else scheduler.get_velocity(clean, noise, timesteps)
    torch.testing.assert_close(base.for_scheduler(base.target(clean, noise, level), level), expected)


def test_a_perfect_prediction_reads_as_the_true_velocity():
    scheduler, timesteps = DDPMScheduler(), torch.tensor([10, 300, 600])
    process = Diffusion(scheduler.config, balanced=True)
    clean, noise = torch.randn(2, 3, 1, 2, 2, generator=torch.Generator().manual_seed(0))
    level = process.level(timesteps)
    found = process.velocity(scheduler.add_noise(clean, noise, timesteps), process.target(clean, noise, level), level)
    torch.testing.assert_close(found, scheduler.get_velocity(clean, noise, timesteps))


def test_the_named_guide_sizes_are_the_papers():
    with torch.device("meta"):
        base = UNet2DConditionModel(sample_size=64, cross_attention_dim=768)
        for name, size in GUIDE_SIZES.items():
            millions = (
                narrow_network(family_of(SimpleNamespace(unet=base)), size, reads_base=False).num_parameters() / 1e6
            )
            assert millions == pytest.approx(int(name[:-1]), rel=0.06)


def test_gradients_in_pieces_equal_those_of_the_whole_batch(pipeline):
    gradients = []
    for micro_batch in (2, 8):
        base = Pretrained(pipeline, balanced=True, micro_batch=micro_batch)
        with seeded(0):
            guide = base.build_lora(2, 2).eval()
            guide.unfreeze()
            output = guide(
                torch.randn(6, *base.shape), torch.rand(6), base.texts.number(["a gull"] * 6), torch.rand(6, 2)
            )
        output.square().mean((1, 2, 3)).var().backward()
        gradients.append(guide.encoder.offsets.grad)
    assert gradients[0].abs().max() > 0
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3 * float(gradients[0].abs().max()))


@pytest.mark.parametrize("threshold", [-10, 10])
def test_the_pipelines_safety_checker_is_obeyed(pipeline, threshold):
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "num_hidden_layers": 1}
    checker = StableDiffusionSafetyChecker(CLIPConfig(vision_config=vision, projection_dim=8))
    checker.concept_embeds_weights.data.fill_(threshold)
    pipeline.register_modules(safety_checker=checker, feature_extractor=CLIPImageProcessor())
    images = Pretrained(pipeline, balanced=True).screened(torch.rand(2, 3, 8, 8))
    assert is_blank(images).tolist() == [threshold < 0] * 2
