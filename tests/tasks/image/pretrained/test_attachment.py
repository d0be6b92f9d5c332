"""Each kind of guide on a stock pipeline, against what that pipeline gives on its own."""

import pytest
import torch

from invdiff.backbones.pretrained.attachment import attach
from invdiff.backbones.pretrained.model import Pretrained
from invdiff.method.guidance import LEFT_ALONE
from invdiff.tasks.image.pretrained.portable import write_loras
from tests.tasks.image.pretrained.conftest import KINDS, NOISE, assert_near, guide_for, latents


def view(pipeline):
    return Pretrained(pipeline, balanced=True)


def pictures(pipeline, prompts, **options):
    return latents(pipeline, prompts, latents=NOISE[: len(prompts or NOISE)], num_images_per_prompt=1, **options)


@pytest.mark.parametrize("options", [{"negative_prompt": ["bar"] * 6}, {"guidance_scale": 1}])
def test_words_give_each_picture_its_own_reworded_prompt_in_one_pass(pipeline, options):
    calls = []
    pipeline.unet.conv_in.register_forward_hook(lambda *_: calls.append(1))
    plain, passes = pictures(pipeline, ["gull"] * 6, **options), len(calls)
    with attach(guide_for(view(pipeline), "words"), lambda text: [[0.5, 0.5]]) as attachment:
        guided = pictures(pipeline, ["gull"] * 6, **options)
    asked = [("a gull", "gull gull")[one] for one in attachment.environments[:6, 0]]
    assert len(calls) == 2 * passes and len(set(asked)) == 2
    assert_near(guided, pictures(pipeline, asked, **options), plain)


def test_words_outlast_a_callback_that_ends_guidance(pipeline):
    def end_guidance(pipeline, step, timestep, tensors):
        pipeline._guidance_scale = 0
        return {"prompt_embeds": tensors["prompt_embeds"][-2:]}

    options = {"callback_on_step_end": end_guidance, "callback_on_step_end_tensor_inputs": ["prompt_embeds"]}
    with attach(guide_for(view(pipeline), "words"), lambda text: [[1, 0]]):
        guided = pictures(pipeline, ["gull"] * 2, **options)
    assert_near(guided, *(pictures(pipeline, [prompt] * 2, **options) for prompt in ("a gull", "gull")))


def test_words_need_a_text_that_they_know(pipeline, caplog):
    embeds = pipeline.encode_prompt(["gull", "bar"], "cpu", 3, False)[0].detach()
    plain, expected = pictures(pipeline, None, prompt_embeds=embeds), pictures(pipeline, ["a gull"] * 3)
    with attach(guide_for(view(pipeline), "words"), lambda text: [[1, 0]], ["gull"]):
        guided = pictures(pipeline, None, prompt_embeds=embeds)
    assert_near(guided[:3], expected, plain[:3])
    assert torch.equal(guided[3:], plain[3:]) and "leaves alone" in caplog.text


def test_the_words_guide_reads_each_factor_from_its_code_and_spares_the_empty_prompt(pipeline):
    factors = {"wordings": [["a {prompt}", "gull {prompt}"], ["{prompt} a", "{prompt} bar"]], "shares": [[[1, 0]]] * 2}
    guidance, level = guide_for(view(pipeline), "words", emphasis=1.5, **factors), torch.full((4,), 0.5)
    base, environments = guidance.base, torch.tensor([[0, 1], [LEFT_ALONE, 0], [1, LEFT_ALONE], [0, 0]])
    found = guidance.predict(NOISE[:4], level, base.texts.number(["gull"] * 3 + [""]), environments)
    expected = base.predict(NOISE[:4], level, base.texts.number(["a gull bar", "gull a", "gull gull", ""]))
    assert torch.equal(found, expected) and not guidance.guide.own_state()


@pytest.mark.parametrize("delta", [1, 1.5])
@pytest.mark.parametrize("kind", KINDS)
def test_a_prompt_that_is_left_alone_gives_the_bases_picture_in_a_mixed_batch(pipeline, kind, delta):
    plain = pictures(pipeline, ["gull", "bar"], num_inference_steps=2)
    with attach(guide_for(view(pipeline), kind, delta=delta), lambda text: [[1, 0] if text == "gull" else None]):
        guided = pictures(pipeline, ["gull", "bar"], num_inference_steps=2)
    assert torch.equal(guided[1], plain[1]) and not torch.allclose(guided[0], plain[0], atol=1e-3)


@pytest.mark.parametrize("kind", ["condition", "lora"])
def test_each_environments_file_gives_in_stock_diffusers_what_attach_does(pipeline, kind, tmp_path):
    guidance = guide_for(view(pipeline), kind, emphasis=1.5, shares=[[[1, 0]], [[1, 0, 0]]])
    names, plain = write_loras(guidance, tmp_path), pictures(pipeline, ["gull"])
    with attach(guidance, lambda text: [[0, 1], [0, 0, 1]]):
        guided = pictures(pipeline, ["gull"])
    pipeline.load_lora_weights(tmp_path, weight_name=names[0, 0])
    other = pictures(pipeline, ["gull"])
    pipeline.unload_lora_weights()
    pipeline.load_lora_weights(tmp_path, weight_name=names[1, 2])
    for unlike in (plain, other):
        assert_near(pictures(pipeline, ["gull"]), guided, unlike)
    assert len(names) == 6
