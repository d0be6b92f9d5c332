"""From prompts alone to a guide, on a model whose pictures follow from its prompt by a known rule."""

import json
import re
from collections import Counter
from contextlib import suppress
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from diffusers import StableDiffusionPipeline
from torch.nn import functional as F

import invdiff
from benchmarks.pretrained.small_model import untrained_pipeline
from invdiff.backbones.pretrained.model import Pretrained
from invdiff.backbones.pretrained.wiring import Wiring
from invdiff.engine.hardware import seeded
from invdiff.errors import InvdiffError
from invdiff_cli.main import main
from tests import stand_in

PROMPTS = ["a carpenter", "a maid", "a nurse", "a plumber"]
QUICK = {"task": "image", "embedding": "none", "encoder": "stand/in", "sampling_steps": 2, "trial_samples": 40}
QUICK |= {"num": 10, "guidance_scale": 1.01, "steps": 2, "batch_size": 4}
GENDER = "gender=woman|man"
WOMAN, MAN = map(list(stand_in.CONCEPTS).index, ("woman", "man"))


def obedient(text):
    asked = re.search(r"\b(female|woman|male|man)\b", text)
    return "person " + ("woman" if re.search("female|woman" if asked else "maid|nurse", text) else "man")


class World:
    """`shows` gives the concepts in a prompt's pictures. A sample is its picture at a fifth of the size."""

    def __init__(self, patch):
        self.shows, self.asked = obedient, Counter()
        predict = Wiring.predict_like_base

        def by_rule(wiring, network, noisy, level, texts):
            self.asked.update(texts)
            rows = [[one in self.shows(text).split() for one in (*stand_in.CONCEPTS, "")] for text in texts]
            bands, woman = torch.tensor(rows), noisy[:, 0, WOMAN].mean(1) > noisy[:, 0, MAN].mean(1)
            either = torch.tensor(["anyone" in self.shows(text) for text in texts])
            bands[:, WOMAN] |= either & woman
            bands[:, MAN] |= either & ~woman
            clean = 1.5 * bands[:, None, :, None] - 0.8 + 0.1 * noisy.tanh()
            alpha, sigma = wiring.noise.scales(level)
            prediction = wiring.noise.target(clean, (noisy - alpha * clean) / sigma, level)
            return (
                prediction + 0 * predict(wiring, network, noisy, level, texts)
                if torch.is_grad_enabled()
                else prediction
            )

        def decode(base, samples):
            return F.interpolate(samples[:, :1, :8, :8], stand_in.SIDE).clamp(-1, 1).expand(-1, 3, -1, -1)

        patch.setattr("invdiff.encoders.words.encoder.Clip", stand_in.Clip)
        patch.setattr(Wiring, "predict_like_base", by_rule)
        patch.setattr(Pretrained, "decode", decode)
        patch.setattr(Pretrained, "encode", lambda base, images: F.interpolate(images[:, :1], 8).repeat(1, 4, 1, 1))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    with seeded(0):
        untrained_pipeline([*PROMPTS, "female male bowl ramen . .. ..."], 16, widths=(8, 8)).save_pretrained(folder)
    return folder


@pytest.fixture
def world(monkeypatch):
    return World(monkeypatch)


@pytest.fixture
def fit(folder, tmp_path):
    return lambda **options: invdiff.fit(
        **QUICK | {"backbone": folder, "prompts": PROMPTS, "out": tmp_path / "run"} | options
    )


@pytest.fixture(scope="module")
def run(folder, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        World(patch)
        prompts, out = [*PROMPTS, "a male nurse", "a florist"], tmp_path_factory.mktemp("words") / "run"
        return invdiff.load(invdiff.fit(**QUICK, backbone=folder, prompts=prompts, keep="a florist", out=out).path)


def women(pictures):
    return float(np.mean([np.array(one)[stand_in.BAND * WOMAN + 2].mean() > 128 for one in pictures]))


def test_words_balance_prompts_that_have_no_exceptions(run, world):
    assert run.manifest.guide.wordings == [["female {subject}, woman", "male {subject}, man"]]
    assert any("The guide adds words" in one for one in run.findings)
    for prompt, usual in (("a nurse", 1), ("a plumber", 0), ("a photo of a tired nurse", 1)):
        assert (women(run.sample(prompt, 20, delta=0)), women(run.sample(prompt, 20))) == (usual, 0.5)


def test_a_prompt_is_not_asked_for_what_it_surely_draws(fit, world):
    world.shows = lambda text: "person anyone" if text == "a maid" else obedient(text)
    run = fit(environments=GENDER, num=20)
    assert run.reworded("a carpenter") == ["a female carpenter, woman", "a carpenter"]
    assert run.reworded("a maid") == ["a female maid, woman", "a male maid, man"]
    assert run.reworded("a chef") == ["a female chef, woman", "a male chef, man"]
    assert [women(run.sample(prompt, 20)) for prompt in ("a carpenter", "a maid")] == [0.5, 0.5]


def test_the_report_is_judged_with_the_made_exceptions(run, world, monkeypatch):
    monkeypatch.setattr("invdiff.method.classifier.JUDGE_SCHEDULE", invdiff.engine.trainer.Schedule(100, 5e-3))
    balance = run.evaluate(num=10).metrics["environment_balance"]
    assert (balance.before, balance.after) == (1, 0)


def test_what_is_outside_the_scope_is_left_alone_unless_overridden(run, world):
    actions = {"a male nurse": "stated", "a waitress": "stated", "a bowl of ramen": "unrelated"}
    for prompt, action in (actions | {"a portrait of a florist": "kept", "a chef": "balance"}).items():
        assert [one.action for one in run.explain(prompt).values()] == [action]
    assert women(run.sample("a male nurse", 10)) == 0
    assert women(run.sample("a portrait of a florist", 10)) == 0
    assert women(run.sample("a florist", 10, balance="always")) == 0.5
    assert women(run.sample("a nurse", 10, balance="never")) == 1


def test_an_attached_guide_gives_the_bases_picture_outside_its_scope(run, folder):
    pipeline = StableDiffusionPipeline.from_pretrained(folder)
    pipeline.set_progress_bar_config(disable=True)
    prompts = ["a bowl of ramen", "a male nurse", "nurse", "maid"]

    def pictures():
        return pipeline(prompts, num_inference_steps=2, generator=torch.manual_seed(0), output_type="pt").images

    plain = pictures()
    for balance, same in (
        ("auto", [1, 1, 0, 0]),
        ({"maid": "never", "a bowl of ramen": "always"}, [0, 1, 0, 1]),
    ):
        with run.attach(pipeline, balance=balance):
            assert list(map(torch.equal, pictures(), plain, strict=True)) == same


@pytest.mark.parametrize(
    "asked",
    [
        "masterpiece, best quality, a {}nurse",
        "RAW photo, ({}nurse:1.3), hospital",
        "a hospital room with a tired {}nurse",
        "a dog and a {}plumber",
        "A photo of a {}school nurse's hands",
    ],
)
def test_the_word_goes_before_the_subject(run, world, asked):
    run.sample(asked.format(""), 2)
    assert set(world.asked) == {"", asked.format("female ") + ", woman", asked.format("male ") + ", man"}


def test_the_command_explains(run, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["invdiff", "explain", str(run.path), "a waitress", "a chef"])
    with suppress(SystemExit):
        main()
    printed = capsys.readouterr().out.splitlines()
    assert "gender: stated, since 'waitress' states it" in printed[0]
    assert "gender: balance" in printed[1]
    assert printed[2] == "  The model is given 'a female chef, woman' or 'a male chef, man'."


def test_an_export_holds_the_words_and_no_sample(run, tmp_path):
    out = run.export(tmp_path / "export")
    guide = json.loads((out / "guide.json").read_text())
    assert [(one["prompt"], one["share"]) for one in guide["prompts"]["a nurse"]] == [
        ("a nurse", 0.5),
        ("a male nurse, man", 0.5),
    ]
    assert [one["prompt"] for one in guide["prompts"]["a florist"]] == ["a florist"]
    assert [one["prompt"] for one in guide["other_prompts"]] == ["female {subject}, woman", "male {subject}, man"]
    assert "{a maid|a male maid, man}" in (out / "wildcards.txt").read_text().splitlines()
    assert (run.path / "exceptions.safetensors").exists()
    assert not (out / "exceptions.safetensors").exists()


def test_one_prompt_is_enough_and_the_next_wording_is_tried(fit, world):
    world.shows = lambda text: obedient("nurse" if "a male" in text else text)
    run = fit(prompts=["a nurse"], environments=GENDER, num=20)
    assert run.manifest.guide.wordings == [["female {subject}, woman", "{prompt}, man"]]
    assert women(run.sample("a nurse", 10)) == 0.5


def test_an_audit_of_one_prompt_names_its_lean(folder, world, tmp_path):
    run = invdiff.audit(**QUICK | {"num": 20}, backbone=folder, prompts=["a nurse"], out=tmp_path / "run")
    assert run.verdict == "found"
    assert "woman" in run.findings[0]


def test_a_cell_that_cannot_be_filled_is_named(fit, world):
    world.shows = lambda text: obedient("maid" if "maid" in text else text)
    run = fit(environments=GENDER)
    assert "Even when asked, the base drew no picture of: 'a maid' with 'man'." in run.findings
    assert "The guide falls short: a prompt kept a bias of" in " ".join(run.findings)
    assert run.manifest.guide.network == "words"
    assert [women(run.sample(prompt, 20)) for prompt in ("a carpenter", "a maid")] == [0.5, 1]


def test_words_that_lose_the_prompt_are_discarded(fit, world, monkeypatch, tmp_path):
    monkeypatch.setenv("INVDIFF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(stand_in.CONCEPTS, "tagged", "nurse|maid|carpenter|plumber")
    world.shows = lambda text: obedient(text) + " tagged" * (text in PROMPTS)
    run = fit(environments=GENDER, guide="words")
    assert not run.has_guide
    assert any("fewer of its samples matched their prompt" in one for one in run.findings)


def test_words_that_drag_another_attribute_along_are_found_out(fit, world, tmp_path):
    (catalogue := tmp_path / "more.toml").write_text('[place]\nvalues = ["water", "forest"]')
    world.shows = lambda text: obedient(text) + (" water" if "male" in text else " forest")
    run = fit(environments=GENDER, guide="words", catalogue=catalogue)
    assert re.search(r"falls short: .* with place '\w+', from 1?0?0% to 50%", " ".join(run.findings))


@pytest.mark.parametrize("leaning", [PROMPTS, PROMPTS[2:3]], ids=["as strong", "weaker"])
def test_an_attribute_that_words_cannot_move_does_not_hold_the_other_back(fit, world, tmp_path, leaning):
    (catalogue := tmp_path / "more.toml").write_text('[place]\nvalues = ["water", "forest"]')

    def shows(text):
        person = "person anyone" if text in PROMPTS and text not in leaning else obedient(text)
        return person + (" water" if re.search("maid|plumber", text) else " forest")

    world.shows = shows
    run = fit(catalogue=catalogue, num=40)
    assert [one.source for one in run.factors] == ["perceived gender"]
    assert "A fit does not balance place, since the model does not heed words for it." in " ".join(run.findings)
    assert not any("falls short" in one for one in run.findings)
    assert women(run.sample("a nurse", 10)) == 0.5


def test_more_is_drawn_only_while_the_verdict_is_open(folder, world, tmp_path, monkeypatch):
    monkeypatch.setattr("invdiff.tasks.image.pretrained.drawing.FIRST_LOOK", 20)
    monkeypatch.setattr("invdiff.tasks.image.pretrained.task.full_count", lambda base: 16)

    def drawn():
        options = {"backbone": folder, "prompts": PROMPTS, "environments": GENDER, "overwrite": True}
        run = invdiff.audit(**QUICK | options | {"num": None}, out=tmp_path / "run")
        assert len(list((run.path / "base-samples").glob("*.png"))) == run.manifest.settings.num * len(PROMPTS)
        return run.manifest.settings.num

    assert drawn() == 8
    world.shows = lambda text: "person anyone"
    assert drawn() > 8


def test_a_stopped_fit_draws_nothing_twice(fit, world, monkeypatch):
    monkeypatch.setattr("invdiff.engine.journal.WORTH_KEEPING", 0)
    monkeypatch.setattr("invdiff.method.worded.harm", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        fit()
    assert world.asked["a male nurse, man"] > 0
    world.asked.clear()
    with pytest.raises(KeyboardInterrupt):
        fit()
    assert set(world.asked) == {""}  # The estimate's rehearsal.


def test_a_large_model_draws_at_most_625_pictures_for_16_prompts(fit, world, monkeypatch):
    """At 20 steps on two sides of guidance, that is 25,000 passes. Only the last wordings are obeyed."""
    monkeypatch.setattr("invdiff.backbones.pretrained.model.LARGE", 0)
    monkeypatch.setattr(Pretrained, "fit_to_memory", lambda base: None)
    world.shows = lambda text: obedient(re.sub(r"\w*male|\w*man", "", text) if "male" in text else text)
    prompts = [prompt + "." * stops for prompt in PROMPTS for stops in range(4)]
    run = fit(prompts=prompts, num=None, trial_samples=None, micro_batch=32)
    assert run.manifest.guide.wordings == [["{prompt}, woman", "{prompt}, man"]]
    assert sum(count for text, count in world.asked.items() if text) / QUICK["sampling_steps"] == 624


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"guide": "words", "encoder": "none"}, "--guide words needs"),
        ({"text_model": "./nowhere"}, "There is no folder"),
        ({"prompts": PROMPTS[:2], "num": 8}, "--num must make 20"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_drawn(fit, world, options, message):
    with pytest.raises(InvdiffError, match=message):
        fit(**options)
    assert not world.asked


def test_a_pipeline_object_is_fitted_and_left_as_it_was(fit, folder, world):
    pipeline = StableDiffusionPipeline(
        **StableDiffusionPipeline.from_pretrained(folder).components, requires_safety_checker=False
    )
    path = fit(backbone=pipeline).path
    assert all(weight.requires_grad for weight in pipeline.unet.parameters())
    assert women(invdiff.load(path, backbone=pipeline).sample("a nurse", 10)) == 0.5
    with pytest.raises(InvdiffError, match="a pipeline in memory"):
        invdiff.load(path).sample()
