"""Fits on a device that is not the processor, in little memory, and in float16."""

import pytest
import torch
from torch import nn

import invdiff
from invdiff.backbones.pretrained.attachment import attach
from invdiff.backbones.pretrained.memory import Footprint, Pieces
from invdiff.backbones.pretrained.model import Pretrained
from invdiff.backbones.pretrained.pipelines import load_pipeline
from invdiff.engine.hardware import seeded
from invdiff.engine.trainer import Schedule, train
from invdiff.method.guidance import Guidance
from invdiff.settings.images import ImageSettings
from invdiff.tasks.image.pretrained.base import as_base
from tests.devices import second_device
from tests.tasks.image.pretrained.conftest import KINDS, NOISE, fit_unchecked, guide_for, latents

PRETRAINED = "invdiff.backbones.pretrained"


@pytest.fixture
def large_base(model, monkeypatch):
    """The small model, treated as a large one."""
    monkeypatch.setattr(f"{PRETRAINED}.model.LARGE", 0)
    monkeypatch.setattr("invdiff.engine.hardware.has_bfloat16", lambda device: False)

    def load(free=1e9):
        monkeypatch.setattr(f"{PRETRAINED}.memory.free_memory", lambda device: free)
        return as_base(load_pipeline(str(model)), ImageSettings(backbone=str(model), data="", embedding="none"))

    return load


def gradients_of(base, config):
    with seeded(0):
        guidance = Guidance(base, config)
        conditions, environments = base.texts.number(["gull"] * 6), torch.arange(6)[:, None] % 2
        prediction = guidance.predict(NOISE, torch.full((6,), 0.3), conditions, environments)
    prediction.square().sum().backward()
    return torch.cat([weight.grad.flatten() for weight in guidance.guide.parameters()])


def test_the_second_device_refuses_what_an_accelerator_would():
    with second_device() as device:
        here, there = torch.ones(2), nn.Linear(2, 2).to(device)(torch.ones(2, device=device)).detach()
        assert (there[here.long()] * here[0]).device == here.to(there).device == device != there.cpu().device
        for mixed in (lambda: here + there, lambda: torch.cat([here, there]), lambda: here[there > 0], there.numpy):
            with pytest.raises(RuntimeError, match="device"):
                mixed()


def test_a_whole_fit_on_a_second_device(model, bars, tmp_path):
    with second_device() as device:
        options = {"environments": "ground", "sampling_steps": 1, "steps": 1, "lora_rank": 1}
        run = invdiff.load(fit_unchecked(backbone=model, data=bars, out=tmp_path / "run", **options).path)
        assert len(run.sample(num=1)) == 2 and run.has_guide
        assert {run.base.device, *(one.device for held in run.base.texts.held.values() for one in held.values())} == {
            device
        }


@pytest.mark.parametrize("kind", KINDS)
def test_a_guide_follows_its_pipeline_to_a_second_device(pipeline, kind):
    options = {"latents": NOISE[:2], "num_inference_steps": 2}
    with attach(guide_for(Pretrained(pipeline, balanced=True), kind), lambda text: [[0.5, 0.5]]):
        expected = latents(pipeline, "gull", **options)
        with second_device() as device:
            found = latents(pipeline.to(device), "gull", **options)
            assert found.device == device
    torch.testing.assert_close(found, expected)


def test_pieces_follow_free_memory_and_change_no_gradient(large_base):
    roomy = large_base()
    row = Footprint.of(roomy.network, lambda: roomy.predict(NOISE[:1], torch.ones(1), roomy.texts.number([""])))
    tight, config = large_base(free=row.training), guide_for(roomy, "condition").config
    assert roomy.pieces.training > 6 > tight.pieces.training and roomy.pieces.inference > tight.pieces.inference
    assert tight.pieces.recomputes and not roomy.pieces.recomputes
    torch.testing.assert_close(gradients_of(tight, config), gradients_of(roomy, config), rtol=1e-3, atol=1e-4)
    with pytest.raises(invdiff.InvdiffError, match=r"one picture needs .* GB of memory"):
        large_base(free=row.inference / 2)


def test_a_piece_that_runs_out_of_memory_is_halved():
    def double(rows):
        if len(rows) > 3:
            raise torch.OutOfMemoryError
        return 2 * rows

    pieces = Pieces(100, 1)
    with torch.no_grad():
        assert torch.equal(pieces.run(double, torch.arange(12)), 2 * torch.arange(12)) and pieces.inference == 3


def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_read(model, tmp_path, monkeypatch):
    for path in model.rglob("*.json"):
        (copy := tmp_path / path.relative_to(model)).parent.mkdir(exist_ok=True)
        copy.write_bytes(path.read_bytes())
    monkeypatch.setattr(f"{PRETRAINED}.memory.free_memory", lambda device: 1e5)
    with pytest.raises(invdiff.InvdiffError, match=r"needs .* GB of memory, and this cpu has .* free"):
        load_pipeline(str(tmp_path), must_fit=True)


def test_a_large_model_runs_in_float16_where_there_is_no_bfloat16(large_base, monkeypatch):
    config = guide_for(full := large_base(), "condition").config
    expected = gradients_of(full, config)
    for module in (f"{PRETRAINED}.wiring", "invdiff.tasks.image.pretrained.base"):
        monkeypatch.setattr(f"{module}.half_precision", lambda device: torch.float16)
    base = large_base()
    assert (base.network.dtype, base.vae.dtype) == (torch.float16, torch.float32)
    assert 0 < (gradients_of(base, config) - expected).norm() < 0.02 * expected.norm()


def test_gradients_too_small_for_float16_still_train(monkeypatch):
    monkeypatch.setattr("invdiff.engine.trainer.half_precision", lambda device: torch.float16)
    layer = nn.Linear(1, 1, bias=False)
    nn.init.ones_(layer.weight)
    train(layer, lambda rows: 2e-8 * layer.weight.half().float().sum(), torch.ones(1), Schedule(10, 0.1, 1), "")
    assert layer.weight.item() < 0.8
