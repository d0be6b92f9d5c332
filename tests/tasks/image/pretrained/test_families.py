"""Each family of models, against its own pipeline in diffusers."""

from functools import partial

import pandas as pd
import pytest
import torch

import invdiff
from invdiff.backbones.pretrained.attachment import attach
from invdiff.backbones.pretrained.families import network_of
from invdiff.backbones.pretrained.model import Pretrained
from invdiff.backbones.pretrained.texts import ONE_ROW_EACH
from invdiff.method.sampling import Sampler
from invdiff.tasks.image.pretrained.portable import write_loras
from invdiff.testing import BackboneContract
from tests.tasks.image.pretrained.conftest import assert_near, fit_unchecked, guide_for
from tests.tasks.image.pretrained.tiny import FAMILIES, T5_TOKENS, changed, prompts_of, stock_pictures, tiny
from tests.test_docs import example

# A --lora-rank guide's file needs a time embedding a few times as wide as its sinusoids, as all published models have.
WIDE = {
    "xl": {"time_embedding_dim": 256},
    "sd3": {"num_layers": 1, "num_attention_heads": 48, "caption_projection_dim": 768},
    "flux": {"num_layers": 0, "num_attention_heads": 64},
}


@pytest.fixture(autouse=True)
def short_texts(monkeypatch):
    monkeypatch.setitem(ONE_ROW_EACH, "max_sequence_length", T5_TOKENS)


def base_of(pipeline):
    return Pretrained(pipeline, balanced=True, side=8, sampling_steps=2)


class TestSD3(BackboneContract):
    family = "sd3"

    def make(self):
        model = Pretrained(tiny(self.family), balanced=True, side=8)
        model.texts.number(prompts_of(self.family))
        return model

    def examples(self, model):
        return torch.rand(4, *model.shape) * 2 - 1, model.texts.number(prompts_of(self.family) * 2)


class TestSD2(TestSD3):
    family = "sd2"


class TestXL(TestSD3):
    family = "xl"


class TestFlux(TestSD3):
    family = "flux"


class TestPixArt(TestSD3):
    family = "pixart"


class TestDiT(TestSD3):
    family = "dit"


class TestClasses(TestSD3):
    family = "classes"


@pytest.mark.parametrize("family", FAMILIES)
def test_invdiffs_sampler_draws_what_the_stock_pipeline_does_with_each_guide_and_with_none(family):
    pipeline, prompts = tiny(family), prompts_of(family)
    base = base_of(pipeline)
    if family == "xl":
        pipeline.scheduler = base.scheduler()
    scale, options = base.family.usual_guidance_scale, {"guidance_scale": 0} if family == "turbo" else {}

    def own_pictures(guidance):
        sampler = Sampler(base, base.shape, base.texts.number(prompts), scale, guidance)
        return base.decode(sampler.sample(torch.arange(2), seed=0))

    plain = stock_pictures(pipeline, prompts, **options)
    torch.testing.assert_close(own_pictures(None), plain, atol=2e-3, rtol=0)
    for kind in ["words"] * base.texts.takes_words + ["condition", "lora", "guide"]:
        guidance = guide_for(base, kind, shares=[[[0, 1], [0, 0]]])
        with attach(guidance, lambda text: [[0, 1] if text == prompts[0] else None], prompts):
            guided = stock_pictures(pipeline, prompts, **options)
        assert_near(guided, own_pictures(guidance), plain, share=0.05)
        assert torch.equal(guided[1], plain[1])


@pytest.mark.parametrize("family", FAMILIES)
def test_fit_attach_and_detach(family, bars, tmp_path):
    pipeline, prompts = tiny(family), prompts_of(family)
    pipeline.save_pretrained(tmp_path / "model")
    (data := tmp_path / "data").mkdir()
    table = pd.read_csv(bars / "metadata.csv")[:40]
    for name in table.file_name:
        (data / name).symlink_to(bars / name)
    table.assign(text=prompts * 20).to_csv(data / "metadata.csv", index=False)
    # The one batch must hold both environments, since each has a LoRA of its own.
    options = {"environments": "ground", "resolution": 8, "steps": 1, "sampling_steps": 1, "batch_size": 8}
    run = fit_unchecked(backbone=tmp_path / "model", data=data, out=tmp_path / "run", **options)
    scales = {"sd2": 7.5, "xl": 5, "turbo": 1, "sd3": 7, "flux": 1, "pixart": 4.5, "dit": 4, "classes": 1}
    assert run.manifest.settings.guidance_scale == scales[family]
    plain = stock_pictures(pipeline, prompts)
    invdiff.load(run.path).attach(pipeline)
    assert not torch.equal(stock_pictures(pipeline, prompts), plain)
    invdiff.detach(pipeline)
    assert torch.equal(stock_pictures(pipeline, prompts), plain)
    pipeline.register_modules(**{run.base.family.part: changed(run.base.network, seed=2)})
    with pytest.raises(invdiff.InvdiffError, match="not the model"):
        run.attach(pipeline)


@pytest.mark.parametrize("kind", ["condition", "lora"])
@pytest.mark.parametrize("family", ["xl", "sd3", "flux"])
def test_an_environments_file_loads_in_stock_diffusers(family, kind, tmp_path):
    pipeline = tiny(family)
    if kind == "lora":
        pipeline.register_modules(**{base_of(pipeline).family.part: changed(network_of(pipeline), **WIDE[family])})
    guidance, plain = guide_for(base_of(pipeline), kind), stock_pictures(pipeline, ["a gull"])
    with attach(guidance, lambda text: [[0, 1]]):
        guided = stock_pictures(pipeline, ["a gull"])
    pipeline.load_lora_weights(tmp_path, weight_name=write_loras(guidance, tmp_path)[1,])
    assert_near(stock_pictures(pipeline, ["a gull"]), guided, plain, share=0.02)


@pytest.mark.parametrize("family", ["pixart", "dit", "classes"])
def test_the_docs_add_an_environments_file_to_a_model_with_no_loader(family, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pipeline, prompts = tiny(family), prompts_of(family)
    guidance, plain = guide_for(base_of(pipeline), "condition", emphasis=2), stock_pictures(pipeline, prompts)
    with attach(guidance, lambda text: [[0, 1]]):
        guided = stock_pictures(pipeline, prompts)
    (tmp_path / "RUN").mkdir()
    write_loras(guidance, tmp_path / "RUN")
    exec(example("docs/models.md"), {"pipeline": pipeline})
    assert_near(stock_pictures(pipeline, prompts), guided, plain, share=0.02)


@pytest.mark.parametrize("family", ["sd3", "flux", "pixart"])
def test_a_transformers_fused_projections_keep_the_guide(family):
    pipeline = tiny(family)
    plain = stock_pictures(pipeline, ["gull"])
    with attach(guide_for(base_of(pipeline), "condition"), lambda text: [[0, 1]]):
        guided = stock_pictures(pipeline, ["gull"])
        pipeline.transformer.fuse_qkv_projections()
        assert_near(stock_pictures(pipeline, ["gull"]), guided, plain)


def test_words_keep_to_the_calls_own_options_and_spare_fluxs_negative_prompt():
    pipeline = tiny("flux")
    options = {"negative_prompt": ["a"], "true_cfg_scale": 3, "max_sequence_length": 9}
    with attach(guide_for(base_of(pipeline), "words"), lambda text: [[1, 0]]):
        guided = stock_pictures(pipeline, ["gull"], prompt_2=["wren"], **options)
    expected = stock_pictures(pipeline, ["a gull"], prompt_2=["a wren"], **options)
    assert_near(guided, expected, stock_pictures(pipeline, ["gull"], prompt_2=["wren"], **options))


@pytest.mark.parametrize(("kind", "whole"), [("condition", True), ("words", True), ("lora", False)])
def test_a_guide_goes_on_and_off_before_or_after_compiling(kind, whole):
    pipeline = tiny("pixart")
    draw, guidance = (
        partial(stock_pictures, pipeline, ["gull"]),
        guide_for(base_of(pipeline), kind),
    )
    plain = draw()
    with attach(guidance, lambda text: [[0, 1]]):
        guided = draw()
        if whole:
            pipeline.transformer = torch.compile(pipeline.transformer, backend="eager", fullgraph=True)
        else:
            pipeline.transformer.compile(backend="eager")
        assert_near(draw(), guided, plain)
    assert_near(draw(), plain, guided)
    with attach(guidance, lambda text: [[0, 1]]):
        assert_near(draw(), guided, plain)
    torch.compiler.reset()


def test_a_distilled_model_takes_its_own_few_steps():
    schnell = tiny("flux")
    schnell.transformer = changed(schnell.transformer, guidance_embeds=False)
    pipelines = (tiny("turbo"), schnell, tiny("xl"), tiny("flux"))
    assert [len(Pretrained(one, balanced=True).scheduler().timesteps) for one in pipelines] == [4, 4, 20, 20]


def test_classes_go_by_number_or_by_name():
    pipeline = tiny("dit")
    pipeline.labels = {"gull": 7}
    texts = base_of(pipeline).texts
    assert texts.encodings(["gull", "12", ""], torch.device("cpu"))["class_labels"].tolist() == [7, 12, 1000]
    assert texts.conditional and not texts.takes_words
    with pytest.raises(invdiff.InvdiffError, match=r"no class 'wren'.* 0 to 999.* 'gull'"):
        texts.number(["wren"])
