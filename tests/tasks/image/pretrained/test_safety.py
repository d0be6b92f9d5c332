"""Pipelines as people really change them, and runs from prompts, whose data lies in the run folder."""

import shutil

import diffusers
import numpy as np
import pytest
import torch

import invdiff
from invdiff import InvdiffError
from invdiff.backbones.pretrained.model import Pretrained, latent_moments
from tests.conftest import PROMPTS
from tests.tasks.image.pretrained.conftest import QUICK, latents


@pytest.fixture(params=["network_run", "lora_run"])
def run(request):
    return invdiff.load(request.getfixturevalue(request.param).path)


def test_a_refit_keeps_its_input_and_the_users_files(model, tmp_path):
    options = QUICK | {"backbone": model, "out": tmp_path, "overwrite": True}
    invdiff.audit(**options, prompts=PROMPTS, num=12)
    samples = tmp_path / "base-samples"
    with pytest.raises(InvdiffError, match="holds the input"):
        invdiff.audit(**options, data=samples)
    for path in (samples / "notes.txt", samples / "900000.png", tmp_path / "base.safetensors"):
        path.write_text("mine")
    invdiff.audit(**options, prompts=PROMPTS, num=10)
    assert len(list(samples.glob("0*.png"))) == 20
    assert {
        path.read_text() for path in (samples / "notes.txt", samples / "900000.png", tmp_path / "base.safetensors")
    } == {"mine"}


def test_a_guidance_scale_up_to_one_is_conditional_only(network_run):
    at_one, *lower = (network_run.sample(guidance_scale=scale) for scale in (1, 0, 0.5))
    assert all(np.array_equal(at_one, one) for one in lower)


@pytest.mark.parametrize("scheduler", ["EDMEuler", "EDMDPMSolverMultistep", "FlowMatchEulerDiscrete"])
def test_other_noise_processes_are_refused(pipeline, scheduler):
    pipeline.scheduler = getattr(diffusers, f"{scheduler}Scheduler")()
    with pytest.raises(InvdiffError, match="EDM or flow"):
        Pretrained(pipeline, balanced=True)


def test_latents_are_standardised_as_the_pipeline_does(pipeline):
    images = torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    plain, mean, deviation = (
        Pretrained(pipeline, balanced=True),
        torch.tensor([1.0, 2, 3, 4]),
        torch.tensor([2.0, 4, 1, 3]),
    )
    raw, expected = plain.encode(images), plain.decode(plain.encode(images))
    pipeline.vae.register_to_config(latents_mean=mean.tolist(), latents_std=deviation.tolist())
    with pytest.raises(InvdiffError, match="latents_mean"):
        latent_moments(pipeline)
    pipeline.__class__ = type("StableDiffusionXLPipeline", (type(pipeline),), {})
    base, factor = Pretrained(pipeline, balanced=True), pipeline.vae.config.scaling_factor
    torch.testing.assert_close(base.encode(images), (raw - factor * mean[:, None, None]) / deviation[:, None, None])
    torch.testing.assert_close(base.decode(base.encode(images)), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("first", [False, True])
def test_fused_projections_keep_the_whole_lora(lora_run, pipeline, first):
    plain = latents(pipeline)
    with lora_run.attach(pipeline):
        guided = latents(pipeline)
    if first:
        pipeline.fuse_qkv_projections(vae=False)
    with lora_run.attach(pipeline):
        if not first:
            pipeline.fuse_qkv_projections(vae=False)
        assert (latents(pipeline) - guided).norm() < 0.002 * (plain - guided).norm()


def test_shares_hold_with_prompt_embeds_and_in_a_derived_pipeline(run, pipeline):
    run.manifest.guide.shares = [[[1.0, 0.0], [0.0, 1.0]]]
    expected = torch.tensor([0, 1]).repeat_interleave(6).repeat(2)
    with run.attach(pipeline) as attachment:
        embeds = pipeline.encode_prompt(run.prompts, "cpu", 1, False)[0]
        latents(pipeline, None, prompt_embeds=embeds, num_images_per_prompt=6)
        assert torch.equal(attachment.codes.argmax(1), expected)
        latents(type(pipeline).from_pipe(pipeline), run.prompts[::-1], num_images_per_prompt=6)
        assert torch.equal(attachment.codes.argmax(1), 1 - expected)


def test_an_export_attaches_and_samples(run, pipeline, model, tmp_path):
    with run.attach(pipeline):
        guided = latents(pipeline)
    exported = invdiff.load(shutil.move(run.export(tmp_path / "guide"), tmp_path / "moved"))
    with exported.attach(pipeline):
        assert torch.equal(latents(pipeline), guided)
    assert np.array_equal(exported.sample(), run.sample())
    assert not any(str(model.parent).encode() in path.read_bytes() for path in exported.path.iterdir())


def test_a_run_from_prompts_opens_after_its_pictures_have_moved_and_spares_a_users_table(model, tmp_path):
    options = QUICK | {"backbone": model, "prompts": PROMPTS, "num": 10, "out": tmp_path / "run"}
    run = invdiff.fit(**options)
    run.evaluate(data=shutil.copytree(run.path / "base-samples", tmp_path / "copy"), num=2)
    assert invdiff.load(run.path).sample()
    (run.path / "base-samples/metadata.csv").write_text("mine")
    invdiff.fit(**options, overwrite=True)
    assert (run.path / "base-samples/metadata.csv").read_text() == "mine"


def test_errors_name_the_real_cause(bars, tmp_path):
    with pytest.raises(invdiff.InvdiffError, match=r"There is no folder .*nowhere"):
        invdiff.fit(**QUICK, backbone=tmp_path / "nowhere", data=bars)
