"""A DDPM, which takes no prompts."""

import json

import diffusers
import pytest
import torch
from safetensors.torch import load_file

import invdiff
from invdiff.backbones.pretrained.attachment import attach
from invdiff.backbones.pretrained.model import Pretrained
from invdiff.engine.hardware import seeded
from invdiff.tasks.image.pretrained.portable import write_loras
from tests.tasks.image.pretrained.conftest import assert_near, fit_unchecked, guide_for
from tests.test_docs import example


@pytest.fixture
def ddpm():
    blocks = {"down_block_types": ["DownBlock2D"] * 4, "up_block_types": ["UpBlock2D"] * 4}
    with seeded(0):
        unet = diffusers.UNet2DModel(8, block_out_channels=[16] * 4, norm_num_groups=4, layers_per_block=1, **blocks)
    pipeline = diffusers.DDIMPipeline(unet, diffusers.DDIMScheduler())
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


def pictures(pipeline):
    generator = torch.Generator().manual_seed(0)
    return torch.from_numpy(pipeline(2, generator, num_inference_steps=2, output_type="np").images)


def test_a_fit_learns_a_condition_and_exports_only_what_is_wanted(ddpm, bars, tmp_path):
    ddpm.save_pretrained(tmp_path / "ddpm")
    options = {"backbone": tmp_path / "ddpm", "environments": "ground", "shares": "red=1,blue=0"}
    run = invdiff.load(fit_unchecked(data=bars, out=tmp_path / "run", **options).path)
    assert run.manifest.guide.network == "condition"
    assert run.findings[0].endswith("% 'blue'. The aim is 0%.")
    assert any("It aims at 100% 'red'." in one for one in run.findings)
    assert "takes no prompts" in run.explain("a gull")["ground"].reason
    assert run.manifest.guide.shares == [[[0, 1]]]
    (option,) = json.loads((run.path / "guide.json").read_text())["other_prompts"]
    assert option["environment"] == ["red"]
    assert [path.name for path in run.path.glob("environment-*")] == [option["lora"]]
    before = pictures(ddpm)
    with run.attach(ddpm):
        assert not torch.equal(pictures(ddpm), before)
    with pytest.raises(invdiff.InvdiffError, match="takes no prompts"):
        run.sample("a gull")


def test_emphasis_reaches_only_the_inner_blocks(ddpm, tmp_path):
    def changes(emphasis):
        guidance = guide_for(Pretrained(ddpm, balanced=True), "condition", emphasis=emphasis)
        lora = load_file(tmp_path / write_loras(guidance, tmp_path)[1,])
        return {name: lora[name] @ lora[name.replace("lora_B", "lora_A")] for name in lora if "lora_B" in name}

    plain, emphasised = changes(1), changes(3)
    moved = {name.partition(".resnets")[0] for name in plain if not torch.allclose(plain[name], emphasised[name])}
    assert moved == {
        f"unet.{one}" for one in ("down_blocks.2", "down_blocks.3", "mid_block", "up_blocks.0", "up_blocks.1")
    }


def test_an_emphasised_file_draws_what_attach_does(ddpm, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    guidance, plain = guide_for(Pretrained(ddpm, balanced=True), "condition", emphasis=3), pictures(ddpm)
    with attach(guidance, lambda text: [[0, 1]]):
        guided = pictures(ddpm)
    (tmp_path / "RUN").mkdir()
    write_loras(guidance, tmp_path / "RUN")
    exec(example("docs/models.md"), {"pipeline": ddpm})
    assert_near(pictures(ddpm), guided, plain)
