"""Fitting a pretrained pipeline, and using the result in diffusers."""

import json
import logging
import shutil
from unittest.mock import Mock

import diffusers
import pandas as pd
import pytest
import torch
from peft import LoraConfig

import invdiff
from benchmarks.pretrained import small_model
from invdiff.backbones.pretrained.attachment import noise_seeds
from invdiff.backbones.pretrained.model import Pretrained
from invdiff.engine.hardware import seeded
from invdiff.method.sampling import denoise
from invdiff.tasks.image.pretrained.blind_lora import as_exported
from tests.conftest import PROMPTS
from tests.tasks.image.pretrained.conftest import QUICK, fit_unchecked, latents
from tests.test_docs import example


@pytest.fixture(params=["network_run", "lora_run"])
def run(request):
    return invdiff.load(request.getfixturevalue(request.param).path)


def test_the_planted_background_is_found_and_the_models_own_scale_is_used(network_run, bars):
    found, truth = pd.read_csv(network_run.path / "environments.csv"), pd.read_csv(bars / "metadata.csv")
    found["file_name"] = found["file_name"].str.removeprefix("./")
    both = found.merge(truth)
    assert pd.crosstab(both["environment"], both["ground"]).max().sum() == len(truth)
    assert network_run.manifest.settings.guidance_scale == 7.5
    assert (network_run.path / "base.safetensors").exists() is False


def test_attaching_changes_samples_and_detaching_restores_them_bit_for_bit(run, pipeline):
    before, weights = latents(pipeline), {name: value.clone() for name, value in pipeline.unet.state_dict().items()}
    run.attach(pipeline)
    guided = latents(pipeline)
    assert not torch.equal(guided, before)
    run.attach(pipeline)
    assert torch.equal(latents(pipeline), guided)
    invdiff.detach(pipeline)
    assert torch.equal(latents(pipeline), before)
    torch.testing.assert_close(pipeline.unet.state_dict(), weights, rtol=0, atol=0)
    assert all(weight.requires_grad for weight in pipeline.unet.parameters())
    with run.attach(pipeline, delta=0):
        assert torch.equal(latents(pipeline), before)


@pytest.mark.parametrize("delta", [1.0, 1.5])
def test_a_stock_pipeline_gives_what_invdiffs_own_sampler_does(run, pipeline, delta):
    run.manifest.guide.shares = [[[0.0, 1.0]] * 2]
    sampler, noise = run.sampler, torch.randn(2, 4, 4, 4, generator=torch.Generator().manual_seed(1))
    guidance, conditions = sampler.guidance.adjusted(delta=delta), sampler.bank[[0, 0]]

    @torch.no_grad()
    def predict(noisy, level):
        sides = (0 * conditions, conditions)
        return torch.lerp(*(guidance.predict(noisy, level, one, torch.ones(2, 1).long()) for one in sides), 7.5)

    expected = denoise(sampler.base, predict, noise)
    pipeline.scheduler = diffusers.DDIMScheduler.from_config(pipeline.scheduler.config, clip_sample=False)
    unguided = latents(pipeline, run.prompts[0], latents=noise, num_inference_steps=2)
    with run.attach(pipeline, delta):
        guided = latents(pipeline, run.prompts[0], latents=noise, num_inference_steps=2)
    assert (guided - expected).norm() < 0.05 * (unguided - expected).norm()


@pytest.mark.parametrize("scheduler", ["PNDM", "EulerAncestralDiscrete", "HeunDiscrete", "DPMSolverMultistep"])
def test_each_image_keeps_one_environment_on_both_sides_of_guidance(network_run, pipeline, scheduler):
    pipeline.scheduler = getattr(diffusers, f"{scheduler}Scheduler").from_config(pipeline.scheduler.config)
    run = invdiff.load(network_run.path)
    run.manifest.guide.shares = [[[0.5, 0.5]] * 2]
    with run.attach(pipeline) as attachment:
        codes = []
        pipeline.unet.register_forward_hook(lambda *_: codes.append(attachment.codes))
        assert latents(pipeline, PROMPTS, num_images_per_prompt=8, negative_prompt=["a gull"] * 2).isfinite().all()
    assert all(torch.equal(step, codes[0]) for step in codes)
    assert torch.equal(*codes[0].chunk(2))
    assert len(codes[0].unique(dim=0)) == 2


def test_a_row_gets_the_same_environment_at_any_precision_or_scale():
    noise = torch.randn(5, 4, 8, 8, generator=torch.Generator().manual_seed(0))
    assert noise_seeds(noise) == noise_seeds((14.6 * noise).half())
    assert len(set(noise_seeds(noise))) == 5


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(run, pipeline, dtype):
    noise = torch.randn(2, 4, 4, 4, generator=torch.Generator().manual_seed(1))
    with run.attach(pipeline):
        full = latents(pipeline, latents=noise, guidance_scale=1)
    with run.attach(pipeline.to(dtype)):
        half = latents(pipeline, latents=noise.to(dtype), guidance_scale=1)
    assert half.dtype == dtype
    assert (half - full).norm() < 0.05 * full.norm()


def test_the_users_own_lora_works_beside_the_guide_whichever_comes_first(run, pipeline):
    def add_lora():
        with seeded(0):
            pipeline.unet.add_adapter(LoraConfig(r=2, target_modules=["to_q", "to_v"], init_lora_weights=False))

    with run.attach(pipeline):
        guide_only = latents(pipeline)
        add_lora()
        both = latents(pipeline)
    own_only = latents(pipeline)
    assert not torch.allclose(both, guide_only) and not torch.allclose(both, own_only)
    with run.attach(pipeline):
        assert torch.equal(latents(pipeline), both)
        pipeline.unload_lora_weights()
        assert torch.equal(latents(pipeline), guide_only)


def test_the_exported_lora_loads_in_diffusers_and_is_what_was_measured(lora_run, pipeline):
    noisy, level = torch.randn(2, 4, 4, 4, generator=torch.Generator().manual_seed(0)), torch.full((2,), 0.5)
    conditions = lora_run.sampler.bank
    with as_exported(lora_run.sampler, lora_run.manifest.export_scale) as sampler:
        expected = sampler.guidance.predict(noisy, level, conditions, torch.zeros(2, 1).long())
    pipeline.load_lora_weights(lora_run.path, weight_name="pytorch_lora_weights.safetensors")
    loaded = Pretrained(pipeline, balanced=True)
    torch.testing.assert_close(loaded.predict(noisy, level, loaded.texts.number(lora_run.prompts)), expected)
    assert not torch.allclose(lora_run.base.predict(noisy, level, conditions), expected, atol=1e-3)
    assert "exported_environment_balance" in lora_run.evaluation.metrics


def test_a_guide_refuses_another_base(network_run, pipeline, tmp_path):
    with torch.no_grad(), seeded(0):
        for weight in pipeline.unet.parameters():
            weight.mul_(1 + 0.02 * torch.randn_like(weight))
    with pytest.raises(invdiff.InvdiffError, match="not the model"):
        network_run.attach(pipeline)
    pipeline.save_pretrained(tmp_path)
    with pytest.raises(invdiff.InvdiffError, match="not the model"):
        invdiff.load(network_run.path, backbone=tmp_path).sample()


def test_saving_never_drops_the_guide_in_silence(run, pipeline, tmp_path):
    with run.attach(pipeline):
        for owner in (pipeline, pipeline.unet, diffusers.StableDiffusionImg2ImgPipeline.from_pipe(pipeline)):
            with pytest.raises(invdiff.InvdiffError, match="detach"):
                owner.save_pretrained(tmp_path / "refused")
    pipeline.save_pretrained(tmp_path)
    assert (tmp_path / "model_index.json").exists()


def test_a_reloaded_run_samples_the_same_and_takes_new_prompts(network_run, model, tmp_path):
    reloaded = invdiff.load(network_run.path, backbone=shutil.copytree(model, tmp_path / "moved"))
    assert reloaded.sample("a gull", 2, out=tmp_path / "out") == network_run.sample("a gull", 2)
    assert reloaded.evaluate() == network_run.evaluation


def test_images_are_encoded_once(network_run, monkeypatch):
    monkeypatch.setattr(Pretrained, "encode", Mock(side_effect=AssertionError))
    assert len(invdiff.load(network_run.path).examples().data) == 400


def test_a_fine_tuned_base_lives_in_the_run(model, bars, pipeline, tmp_path):
    fitted = fit_unchecked(backbone=model, data=bars, base_steps=30, out=tmp_path / "run")
    run = invdiff.load(fitted.path)
    assert run.sample() == fitted.sample()
    with pytest.raises(invdiff.InvdiffError, match=r"run\.pipeline"):
        run.attach(pipeline)
    torch.testing.assert_close(run.pipeline().unet.state_dict(), fitted.base.network.state_dict())


def test_prompts_that_the_model_reads_as_one_are_refused(model, tmp_path):
    with pytest.raises(invdiff.InvdiffError, match="same after truncation to the 6 tokens"):
        invdiff.audit(**QUICK, backbone=model, prompts=["a a a a a gull", "a a a a a wren"], out=tmp_path / "run")


def test_from_prompts_alone_with_blanks_left_out(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(small_model, "TOKENS", 32)
    with seeded(0):
        small_model.untrained_pipeline(["a photo of a bird"], 8, widths=(32, 32)).save_pretrained(
            model := tmp_path / "model"
        )

    def blank_every_fourth(self, images):
        return images.masked_fill((torch.arange(len(images)) % 4 == 0).view(-1, 1, 1, 1), -1)

    monkeypatch.setattr(Pretrained, "has_safety_checker", True)
    monkeypatch.setattr(Pretrained, "screened", blank_every_fourth)
    with caplog.at_level(logging.WARNING):
        run = invdiff.audit(**QUICK, backbone=model, num=16, out=tmp_path / "run")
    assert "built-in list of bird prompts" in caplog.text and "GB of memory" in caplog.text
    assert len(pd.read_csv(run.path / "base-samples" / "metadata.csv")) == 16 * 12
    assert "blanked 64" in run.findings[-1]
    assert run.evaluation.metrics["blanks"].before == 16 * 20 / 4
    assert invdiff.load(run.path).examples().prompts == run.prompts


def test_captions_that_all_differ_are_grouped_and_still_condition_their_own_images(model, bars, tmp_path):
    table = pd.read_csv(shutil.copytree(bars, tmp_path / "data") / "metadata.csv")
    table["text"] = [f"{'a gull' if row % 2 else '=1+1'} a a a a a {row}" for row in table.index]
    table.to_csv(tmp_path / "data" / "metadata.csv", index=False)
    run = invdiff.audit(**QUICK, backbone=model, data=tmp_path / "data", out=tmp_path / "run")
    data = invdiff.load(run.path).examples().data
    assert run.shortcut_found and len(run.prompts) == 2
    assert data.prompts.bincount().tolist() == [200, 200] and len(data.conditions.unique()) == 400


def test_corrected_environments_with_shares_and_a_kept_prompt(model, bars, network_run, tmp_path):
    table = pd.read_csv(network_run.path / "environments.csv")
    table["environment"] = table["environment"].map({0: "water", 1: "land"})
    table.to_csv(tmp_path / "corrected.csv", index=False)
    options = {"environments": tmp_path / "corrected.csv", "shares": "water=3,land=1", "keep": PROMPTS[1]}
    guide = fit_unchecked(backbone=model, data=bars, out=tmp_path / "run", **options).manifest.guide
    assert guide.wanted == [0.25, 0.75]
    assert max(guide.shares[0][1]) == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("recipe", ["paper", "released"])
def test_the_papers_recipes_attach_too(model, bars, pipeline, tmp_path, recipe):
    run = invdiff.fit(**QUICK, backbone=model, data=bars, recipe=recipe, environments="ground", out=tmp_path / "run")
    before = latents(pipeline)
    with invdiff.load(run.path).attach(pipeline):
        assert not torch.equal(latents(pipeline), before)


def test_failures_give_one_line_and_leave_nothing(model, bars, tmp_path, monkeypatch):
    def fails(message, **options):
        with pytest.raises(invdiff.InvdiffError, match=message) as caught:
            invdiff.fit(**QUICK | {"backbone": model, "data": bars, "out": tmp_path / "run"} | options)
        assert "\n" not in str(caught.value) and not (tmp_path / "run").exists()

    (other := tmp_path / "other").mkdir()
    fails("--backbone FOLDER", backbone=other)
    (other / "model_index.json").write_text(json.dumps({"_class_name": "KandinskyPipeline"}))
    fails("KandinskyPipeline", backbone=other)
    fails("multiple of 4", resolution=10)
    monkeypatch.setattr(Pretrained, "predict", Mock(side_effect=torch.OutOfMemoryError))
    fails("--micro-batch")


def test_the_docs_example(network_run, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "RUN").symlink_to(network_run.path)
    (tmp_path / "MODEL").symlink_to(model)
    names = {}
    exec(example("docs/stable-diffusion.md"), names)
    assert names["guided"].size == names["plain"].size == (8, 8)
    names["pipeline"].save_pretrained(tmp_path / "detached")
