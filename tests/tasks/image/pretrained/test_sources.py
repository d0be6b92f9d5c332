"""Models as people keep them."""

import re
import shutil

import pytest
import torch
from safetensors.torch import save_file

import invdiff
from invdiff.backbones.pretrained.families import network_of
from invdiff.backbones.pretrained.pipelines import load_pipeline
from invdiff.backbones.pretrained.sources import own_copy, settings_for
from invdiff.data import Dataset
from invdiff.method.training import train_base
from invdiff.settings.images import ImageSettings
from invdiff.tasks.image.pretrained.base import as_base
from tests.tasks.image.pretrained.tiny import changed, tiny

# From diffusers' names to those of the original code, for networks of two stages with one layer each.
UNET_NAMES = {
    r"time_embedding.linear_1": "time_embed.0",
    r"time_embedding.linear_2": "time_embed.2",
    r"^conv_in": "input_blocks.0.0",
    r"^conv_norm_out": "out.0",
    r"^conv_out": "out.2",
    r"(resnets.\d).norm1": r"\1.in_layers.0",
    r"(resnets.\d).conv1": r"\1.in_layers.2",
    r"(resnets.\d).norm2": r"\1.out_layers.0",
    r"(resnets.\d).conv2": r"\1.out_layers.3",
    r"time_emb_proj": "emb_layers.1",
    r"conv_shortcut": "skip_connection",
    r"down_blocks.0.resnets.0": "input_blocks.1.0",
    r"down_blocks.0.downsamplers.0.conv": "input_blocks.2.0.op",
    r"down_blocks.1.resnets.0": "input_blocks.3.0",
    r"down_blocks.1.attentions.0": "input_blocks.3.1",
    r"mid_block.resnets.0": "middle_block.0",
    r"mid_block.attentions.0": "middle_block.1",
    r"mid_block.resnets.1": "middle_block.2",
    r"up_blocks.0.resnets.(\d)": r"output_blocks.\1.0",
    r"up_blocks.0.attentions.(\d)": r"output_blocks.\1.1",
    r"up_blocks.0.upsamplers.0": "output_blocks.1.2",
    r"up_blocks.1.resnets.0": "output_blocks.2.0",
    r"up_blocks.1.resnets.1": "output_blocks.3.0",
}
VAE_NAMES = {
    r"conv_norm_out": "norm_out",
    r"down_blocks.(\d).resnets": r"down.\1.block",
    r"down_blocks.0.downsamplers.0": "down.0.downsample",
    r"up_blocks.0.resnets": "up.1.block",
    r"up_blocks.1.resnets": "up.0.block",
    r"up_blocks.0.upsamplers.0": "up.1.upsample",
    r"mid_block.resnets.0": "mid.block_1",
    r"mid_block.resnets.1": "mid.block_2",
}


def renamed(network, prefix, names):
    weights = network.state_dict()
    for pattern, name in names.items():
        weights = {re.sub(pattern, name, key): value for key, value in weights.items()}
    return {prefix + key: value for key, value in weights.items()}


def assert_same_weights(found, expected, **tolerance):
    for name, part in expected.components.items():
        if isinstance(part, torch.nn.Module):
            torch.testing.assert_close(getattr(found, name).state_dict(), part.state_dict(), **tolerance)


def test_a_single_file_in_the_original_layout(model, pipeline, network_run, tmp_path):
    folder = shutil.copytree(model, tmp_path / "settings", ignore=shutil.ignore_patterns("*.safetensors"))
    weights = renamed(pipeline.unet, "model.diffusion_model.", UNET_NAMES)
    weights |= renamed(pipeline.vae, "first_stage_model.", VAE_NAMES)
    weights |= renamed(pipeline.text_encoder, "cond_stage_model.transformer.", {r"^(text_model\.)?": "text_model."})
    save_file(weights, file := folder / "model.safetensors")
    assert_same_weights(load_pipeline(str(file)), pipeline)
    assert invdiff.load(network_run.path, backbone=file).sample(num=1) == network_run.sample(num=1)
    assert "stable-diffusion-v1-5" in settings_for(file.rename(tmp_path / file.name))


def test_a_single_file_with_a_transformer_alone_takes_the_rest_from_its_repository(tmp_path):
    (pipeline := tiny("flux")).save_pretrained(tmp_path)
    pipeline.transformer = changed(pipeline.transformer)
    save_file(pipeline.transformer.state_dict(), tmp_path / "tuned.safetensors")
    assert_same_weights(load_pipeline(str(tmp_path / "tuned.safetensors")), pipeline)


def test_files_that_hold_no_model_are_refused_with_the_reason(tmp_path):
    save_file({"lora_unet_x.lora_down.weight": torch.ones(1)}, tmp_path / "lora.safetensors")
    (tmp_path / "cut.safetensors").write_bytes((tmp_path / "lora.safetensors").read_bytes()[:-1])
    (tmp_path / "old.ckpt").touch()
    for name, reason in {
        "lora.safetensors": "a LoRA",
        "cut.safetensors": "Cannot read",
        "old.ckpt": "run code",
    }.items():
        with pytest.raises(invdiff.InvdiffError, match=reason):
            load_pipeline(str(tmp_path / name))


def test_a_repository_with_only_half_precision_files(pipeline, tmp_path):
    pipeline.to(torch.float16).save_pretrained(tmp_path, variant="fp16")
    assert_same_weights(load_pipeline(str(tmp_path)), pipeline.to(torch.float32))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_users_pipeline_is_left_as_it_was_even_by_fine_tuning(pipeline, dtype):
    unet = pipeline.to(dtype).unet
    before = {name: weight.clone() for name, weight in unet.state_dict().items()}
    base = as_base(
        own_copy(pipeline), ImageSettings(backbone="sd14", data="", batch_size=2).model_copy(update={"base_steps": 1})
    )
    data = Dataset(torch.ones(2, *base.shape), base.texts.number(["gull"] * 2), torch.zeros(2).long())
    train_base(base.requires_grad_(True), data, 1, seed=0)
    assert not torch.equal(base.requires_grad_(False).network.conv_in.weight, before["conv_in.weight"].float())
    assert network_of(pipeline) is unet and all(weight.requires_grad for weight in unet.parameters())
    torch.testing.assert_close(unet.state_dict(), before, rtol=0, atol=0)
    assert pipeline.text_encoder.dtype == pipeline.vae.dtype == dtype


def test_objects_that_cannot_be_a_base_are_refused_with_the_reason(pipeline, network_run):
    with network_run.attach(pipeline), pytest.raises(invdiff.InvdiffError, match="detach"):
        own_copy(pipeline)
    with pytest.raises(invdiff.InvdiffError, match="no UNet and no transformer"):
        own_copy(pipeline.vae)
    pipeline.unet = changed(pipeline.unet, in_channels=9)
    with pytest.raises(invdiff.InvdiffError, match="takes a mask"):
        own_copy(pipeline)
