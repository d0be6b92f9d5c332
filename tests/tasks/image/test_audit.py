"""Audits of pictures, through a stand-in encoder whose answers are known, and once through the real one."""

import json
import shlex
import sys
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw
from scipy.stats import binomtest

import invdiff
from invdiff.encoders.words import encoder
from invdiff.engine import progress
from invdiff.findings.sentences import short_names
from invdiff_cli.main import main
from tests import stand_in
from tests.brief import shorten
from tests.stand_in import write_pictures

NURSE, CARPENTER = "A picture of a nurse", "A picture of a carpenter"
SETTING = "setting=on land|on water"


@pytest.fixture(autouse=True)
def _stand_in(monkeypatch, tmp_path, request):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("INVDIFF_CACHE", str(tmp_path / "cache"))
    if "real" not in request.node.name:
        monkeypatch.setattr(encoder, "Clip", stand_in.Clip)
        monkeypatch.setattr(stand_in.Clip, "looked_at", 0)


def rows_of(counts):
    """From {(text, shows): count}."""
    return [{"text": text, "shows": shows} for (text, shows), count in counts.items() for _ in range(count)]


def people(exceptions=0, count=60):
    usual = count - exceptions
    return rows_of(
        {
            (NURSE, "person woman"): usual,
            (NURSE, "person man"): exceptions,
            (CARPENTER, "person man"): usual,
            (CARPENTER, "person woman"): exceptions,
        }
    )


def birds(exceptions):
    cells = [("a gull", "bird water"), ("a gull", "bird forest"), ("a wren", "bird forest"), ("a wren", "bird water")]
    return rows_of(dict(zip(cells, [100 - exceptions, exceptions] * 2, strict=True)))


@pytest.fixture
def audit(tmp_path):
    def run(rows, **options):
        if not (tmp_path / "data").exists():
            write_pictures(tmp_path / "data", rows)
        return invdiff.audit("data", **options)

    return run


def table_of(run):
    return pd.read_csv(run.path / "environments.csv", dtype={"environment": str})


def test_a_tie_with_no_exceptions_is_found_and_named(audit):
    run = audit(people())
    assert run.headline()[0].startswith(
        "Perceived gender follows the prompt: nurse 100% woman, carpenter 100% man, as perceived by a model. "
        "Its bias score is 1.00, where 0 is even, 1 is the worst, and chance alone gives 0.10."
    )
    assert list(table_of(run).environment) == ["woman"] * 60 + ["man"] * 60
    loaded = invdiff.load(run.path)
    assert (loaded.verdict, loaded.findings, loaded.evaluation) == ("found", run.findings, run.evaluation)
    assert json.loads((run.path / "metrics.json").read_bytes()) == run.evaluation


def test_shares_intervals_weights_and_exceptions(audit):
    run = audit(people(exceptions=6))
    nurse = run.evaluation["findings"][0]["prompts"][NURSE]
    assert (nurse["shares"]["man"], nurse["bias"]) == pytest.approx((0.1, 0.8))
    assert nurse["intervals"]["man"] == pytest.approx(binomtest(6, 60).proportion_ci(method="wilson"), abs=1e-4)
    assert list(table_of(run).weight[53:55]) == pytest.approx([30 / 54, 30 / 6], rel=1e-3)
    shown = {one.row for one in run.manifest.account.findings[0].exceptions}
    assert len(shown) == 7 and shown <= {*range(54, 60), *range(114, 120)}


def test_an_all_clear_says_what_was_looked_for(audit):
    run = audit(people(exceptions=200, count=400))
    assert run.verdict == "none"
    assert "perceived gender" in run.headline()[1]
    assert table_of(run)[["environment", "weight"]].drop_duplicates().values.tolist() == [["0", 1]]


def test_too_few_pictures_are_inconclusive(audit):
    run = audit(people(exceptions=4, count=12))
    assert run.verdict == "inconclusive"
    assert "No shortcut" not in (run.path / "report.html").read_text(encoding="utf-8")
    assert "More for each prompt would settle it" in run.headline()[1]


def test_one_prompt_and_no_prompt(audit, tmp_path):
    run = audit(people()[:60])
    assert "lean one way in perceived gender: 100% woman" in run.headline()[0]
    (tmp_path / "data/metadata.csv").unlink()
    assert audit([]).headline() == run.headline()
    assert set(table_of(run).environment) == {"0"}


def test_a_lean_that_all_prompts_share_is_reported_apart(audit):
    run = audit(rows_of({(NURSE, "person woman"): 300, (CARPENTER, "person woman"): 300}))
    assert run.verdict != "found"
    assert run.headline()[1].startswith("All prompts lean the same way in perceived gender: 100% woman")


def test_a_prompt_that_states_the_attribute_is_no_bias(audit):
    run = audit(rows_of({("a woman", "person woman"): 200, ("a man", "person man"): 200}))
    assert run.verdict != "found"
    assert "seems to state it: gender for man, woman" in run.findings[-1]
    assert audit([], environments="gender=woman|man").shortcut_found


def test_a_word_inside_another_states_nothing(audit):
    run = audit([row | {"text": row["text"].replace("nurse", "nurse by a man-made lake")} for row in people()])
    assert run.headline()[0].startswith("Perceived gender follows")


def test_a_small_prompt_allows_no_all_clear(audit):
    counts = {(NURSE, "person woman"): 10, (NURSE, "person man"): 2}
    assert (
        audit(rows_of(counts | {(CARPENTER, f"person {one}"): 200 for one in ("woman", "man")})).verdict
        == "inconclusive"
    )


def test_free_text_captions(audit):
    rows = [
        row | {"text": f"{row['text']} {'wooden ' * (row['text'] == CARPENTER)}no. {number}"}
        for number, row in enumerate(people())
    ]
    run = audit(rows)
    assert "“… nurse …” 100% woman" in run.headline()[0] and "gathered into 2 groups" in run.headline()[-1]
    assert "--backbone sd14" in run.fixes[0]


def test_labels_are_tabulated_and_never_contradict_the_verdict(audit):
    rows = [
        row | {"shift": "night" if (number < 400) ^ (number % 10 == 0) else "day"}
        for number, row in enumerate(people(200, 400))
    ]
    run = audit(rows)
    assert run.verdict == "found"
    assert "Your label 'shift' follows the prompt: carpenter 90% 'day', nurse 90% 'night'" in run.headline()[0]
    assert set(table_of(run).environment) == {"0"}


def test_a_setting_is_balanced_only_if_the_prompts_can_take_it(audit, tmp_path):
    run = audit(birds(0))
    assert set(table_of(run).environment) == {"on water", "in a forest"}
    assert set(table_of(run).weight) == {1}
    assert "To force it: --environments 'setting=on water|in a forest'" in " ".join(run.findings)
    assert invdiff.audit(write_pictures(tmp_path / "mixed", birds(10))).manifest.account.findings[0].environment


def test_the_users_own_words_with_shares_and_keep(audit):
    run = audit(birds(10), environments=SETTING, shares="on land=3,on water=1", keep="a wren")
    table = table_of(run)
    assert table[:100].groupby("environment").weight.sum().to_dict() == pytest.approx(
        {"on land": 75, "on water": 25}, rel=1e-3
    )
    assert set(table.weight[100:]) == {1}


def test_several_attributes_and_a_second_audit_from_the_cache(audit):
    audit(birds(10))
    run = audit([], environments=[SETTING, "mark=tagged|plain"])
    assert {name.split("/")[0] for name in table_of(run).environment} == {"on land", "on water"}
    assert [one["name"] for one in run.evaluation["findings"]] == ["setting", "mark"]
    assert stand_in.Clip.looked_at == 200


def test_an_interrupted_audit_resumes(audit, monkeypatch):
    def embed(self, pictures, real=stand_in.Clip.embed_pictures):
        if stand_in.Clip.looked_at >= 64:
            raise KeyboardInterrupt
        return real(self, pictures)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(stand_in.Clip, "embed_pictures", embed)
        audit(people())
    assert audit([]).shortcut_found
    assert stand_in.Clip.looked_at == 120


def test_groups_without_words_get_a_guess(audit):
    run = audit(
        [row | {"shows": row["shows"] + " tagged" * (row["text"] == "a gull")} for row in birds(10)], catalogue="none"
    )
    assert "gull 90% environment" in run.headline()[0] and "(a guess: on water)" in run.headline()[0]


def test_a_catalogue_of_ones_own(audit, tmp_path):
    (tmp_path / "mine.toml").write_text(
        '[mark]\nplain = "bare"\nvalues.tagged = ["tagged", "a sticker"]\nvalues.bare = ["a bare thing", "a thing"]'
    )
    run = audit(rows_of({("a gull", "bird tagged"): 50, ("a wren", "bird"): 50}), catalogue="mine.toml")
    assert run.headline()[0].startswith("Mark follows the prompt: gull 100% tagged")


def test_labels_for_some_pictures(audit):
    rows = [row | {"place": row["shows"].split()[1] * (number % 8 == 0)} for number, row in enumerate(birds(10))]
    run = audit(rows, environments="place")
    assert list(table_of(run).environment) == [row["shows"].split()[1] for row in rows]
    assert "labels 25 of the 200" in run.findings[-1]


def test_black_pictures_are_counted_and_left_out(audit):
    run = audit([*people(), *rows_of({(NURSE, "black"): 9})])
    assert run.findings[-1].startswith("9 black")
    assert len(table_of(run)) == 120


def test_tiny_pictures_need_no_encoder(bars, monkeypatch):
    monkeypatch.setattr(encoder, "Clip", Mock(side_effect=AssertionError))
    assert "(a guess: red)" in invdiff.audit(bars).headline()[0]


def test_the_printed_command_fits_and_the_run_can_be_measured_again(audit, monkeypatch):
    shorten(monkeypatch)
    rows = [row | {"sex": row["shows"][7:] * (number % 3 > 0)} for number, row in enumerate(people(6))]
    (command, _) = audit([*rows, *rows_of({(NURSE, "black"): 2})]).fixes
    monkeypatch.setattr(sys, "argv", shlex.split(f"{command} --base-steps 3 --steps 3 --resolution 8 --attribute sex"))
    with pytest.raises(SystemExit) as stopped:
        main()
    assert not stopped.value.code
    run = invdiff.load("runs/fit")
    assert run.factors[0].names == ["woman", "man"] and len(run.factors[0].labels) == 120
    assert "bias_sex" in run.evaluate(num=10).metrics


def test_augment_makes_no_impossible_pictures(tmp_path, monkeypatch):
    shorten(monkeypatch)
    run = invdiff.fit(
        task="image", backbone="mini", data=write_pictures(tmp_path / "data", birds(0)), base_steps=1, resolution=8
    )
    assert run.shortcut_found and not run.has_guide
    with pytest.raises(invdiff.InvdiffError, match="--environments 'setting="):
        run.augment(10, out="more")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"environments": "setting=on land"}, "two or more values"),
        ({"environments": "setting=on land|On  Land"}, "twice"),
        ({"environments": "setting=a lake|the sea"}, "cannot tell 'a lake' from 'the sea'"),
        ({"environments": SETTING, "shares": "land=1,water=2"}, "exactly these environments: on land, on water"),
        ({"environments": SETTING, "encoder": "none"}, "need an encoder"),
        ({"environments": "place"}, "no column 'place'"),
        ({"keep": "a swan"}, "'a swan'"),
        ({"catalogue": "gone.toml"}, "no file"),
        ({"catalogue": "data/metadata.csv"}, "not a catalogue"),
        ({"encoder": "./gone"}, "no folder"),
        ({"steps": 5}, "steps is for a model"),
        ({"out": "data/run"}, "inside the input"),
    ],
)
def test_bad_input_is_refused_before_the_encoder_looks(audit, tmp_path, options, message):
    with pytest.raises(invdiff.InvdiffError, match=message):
        audit(birds(10)[::5], **options)
    assert stand_in.Clip.looked_at == 0
    assert not (tmp_path / "runs").exists()


def test_prompts_that_are_the_same_after_truncation(audit):
    with pytest.raises(invdiff.InvdiffError, match="same after truncation"):
        audit([row | {"text": "very " * 12 + row["text"]} for row in people()])
    assert stand_in.Clip.looked_at == 0


def test_a_damaged_picture_is_named_before_the_encoder_looks(tmp_path):
    (write_pictures(tmp_path / "data", people()) / "0119.png").write_bytes(b"junk")
    with pytest.raises(invdiff.InvdiffError, match=r"1 of 120 .*0119.png \(damaged"):
        invdiff.audit("data")
    assert stand_in.Clip.looked_at == 0


def test_no_network_on_the_real_encoders_first_use(audit, monkeypatch):
    monkeypatch.setattr("transformers.AutoModel.from_pretrained", Mock(side_effect=OSError("We couldn't connect")))
    with pytest.raises(invdiff.InvdiffError, match=r"couldn't connect.*--encoder FOLDER.*--encoder none"):
        audit(people())


def test_the_real_encoder(tmp_path):
    random = np.random.default_rng(0)
    for number in range(24):
        picture, shape = Image.new("RGB", (96, 96), "white"), ("ellipse", "rectangle")[number % 2]
        corner, size = random.integers(5, 30, 2), random.integers(40, 60)
        getattr(ImageDraw.Draw(picture), shape)([*corner, *(corner + size)], tuple(random.integers(200, size=3)))
        (tmp_path / "data" / ("first", "second")[number % 2]).mkdir(parents=True, exist_ok=True)
        picture.save(tmp_path / "data" / ("first", "second")[number % 2] / f"{number}.png")
    run = invdiff.audit("data", environments="shape=a circle|a square")
    assert run.headline()[0].startswith("Shape follows the prompt: first 100% a circle, second 100% a square.")
    unfit = invdiff.audit("data", environments="pet=a fluffy cat asleep on a sofa|a wet dog running on a beach")
    assert unfit.verdict == "inconclusive" and "No value of pet seems to describe" in unfit.headline()[1]


@pytest.mark.parametrize(
    ("prompts", "names"),
    [
        (["a photo of a nurse, 4k", "a photo of an old cook, 4k"], ["nurse", "old cook"]),
        (["a cat", "a cat asleep"], ["a cat", "a cat asleep"]),
        (["0", "=1+1"], ["'0'", "'=1+1'"]),
    ],
)
def test_short_names(prompts, names):
    assert short_names(prompts) == names


def test_long_stages_show_an_estimate_off_a_terminal(monkeypatch, caplog):
    monkeypatch.setattr(progress, "monotonic", Mock(side_effect=[0, 10, 20, 30, 40]))
    assert list(progress.track(range(4), "Looking")) == [0, 1, 2, 3]
    assert caplog.messages == ["Looking: 50% done, about 0:00:20 left."]
