"""Fitting on an image folder, and the run folder that comes of it."""

import json
import shutil
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import invdiff
from invdiff.readers.images.layouts import list_images
from invdiff.runs.claims import claim
from invdiff.runs.workspace import new_file, new_folder
from tests.conftest import PROMPTS

QUICK = {"task": "image", "backbone": "mini", "base_steps": 5, "steps": 5}


def red_share(pictures):
    return np.mean([picture.getpixel((0, 0))[0] > picture.getpixel((0, 0))[2] for picture in pictures])


def pixels(pictures):
    return [picture.tobytes() for picture in pictures]


@pytest.fixture
def copied(fitted, tmp_path):
    return shutil.copytree(fitted.path, tmp_path / "copy")


def test_fit_removes_the_planted_background(fitted):
    assert fitted.shortcut_found
    for prompt, biased in zip(PROMPTS, (1, 0), strict=True):
        assert red_share(fitted.sample(prompt, 100, delta=0)) == pytest.approx(biased, abs=0.2)
        assert red_share(fitted.sample(prompt, 100)) == pytest.approx(0.5, abs=0.05)
    assert fitted.evaluation.metrics["prompt_fidelity"].after > 0.95


def test_a_saved_run_gives_the_same_samples(fitted):
    loaded = invdiff.load(fitted.path)
    assert pixels(loaded.sample(num=5, seed=1)) == pixels(fitted.sample(num=5, seed=1))
    assert pixels(loaded.sample(num=5, seed=2)) != pixels(fitted.sample(num=5, seed=1))


def test_environments_csv_matches_the_true_grounds(fitted, bars):
    table = pd.read_csv(fitted.path / "environments.csv")
    assert list(table) == ["file_name", "environment", "weight"]
    assert "./=000.png" in set(table.file_name)
    table["file_name"] = table.file_name.str.removeprefix("./")
    joined = table.merge(pd.read_csv(bars / "metadata.csv"))
    assert len(joined) == 400
    assert len(joined.groupby(["environment", "ground"])) == 2
    assert joined.groupby(["text", "ground"]).weight.sum().tolist() == pytest.approx([100] * 4, rel=1e-3)


def test_captions_stay_text_in_the_report(fitted):
    page = (fitted.path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;bar" in page
    assert "<script>" not in page


def test_samples_form_an_image_folder(fitted, tmp_path):
    fitted.sample(PROMPTS[::-1], 2, out=tmp_path / "out")
    assert list_images(tmp_path / "out").captions(None) == [PROMPTS[1]] * 2 + [PROMPTS[0]] * 2
    with pytest.raises(invdiff.InvdiffError, match="not an empty folder"):
        fitted.sample(out=tmp_path / "out")


def test_evaluate_repeats_the_fits_figures_and_takes_new_labels(fitted, copied):
    run = invdiff.load(copied)
    assert run.evaluate() == fitted.evaluation
    run.evaluate(num=20, attributes="batch")
    invdiff.load(copied).evaluate(num=30)
    saved = json.loads((copied / "metrics.json").read_bytes())
    assert saved["samples_per_prompt"] == 30
    assert {"bias_ground", "bias_batch"} <= set(saved["metrics"])


def test_an_interruption_while_measuring_keeps_the_model_and_no_stale_figures(bars, copied, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("invdiff.prompted.run.evaluate", Mock(side_effect=KeyboardInterrupt))
        invdiff.fit(**QUICK, data=bars, out=copied, overwrite=True, recipe="paper")
    run = invdiff.load(copied)
    assert run.has_guide
    assert run.shortcut_found is None
    with pytest.raises(invdiff.InvdiffError, match="Evaluate the run"):
        run.evaluation.rows()
    assert run.evaluate(num=10) == run.evaluation


def test_a_link_to_a_folder_yet_to_be_made(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "real")
    with new_folder(claim(tmp_path / "link", "fit", False), "fit") as (scratch, _):
        (scratch / "a").write_text("kept")
    assert (tmp_path / "real/a").read_text() == "kept"


def test_evaluate_refuses_other_data(copied, bars, tmp_path):
    other = shutil.copytree(bars, tmp_path / "other")
    pd.read_csv(other / "metadata.csv")[1:].to_csv(other / "metadata.csv", index=False)
    with pytest.raises(invdiff.InvdiffError, match="not those"):
        invdiff.load(copied).evaluate(data=other)


def test_attribute_labels_do_not_reach_fitting(fitted, bars, tmp_path):
    invdiff.fit(**QUICK | {"base_steps": 250, "steps": 200}, data=bars, out=tmp_path)
    for name in ("base.safetensors", "guidance.safetensors", "environments.csv"):
        assert (tmp_path / name).read_bytes() == (fitted.path / name).read_bytes()


def test_an_unrelated_column_changes_nothing_and_overwriting_keeps_other_files(bars, copied):
    (copied / "notes.txt").write_text("mine")
    with pytest.raises(invdiff.InvdiffError, match="--overwrite"):
        invdiff.fit(**QUICK, data=bars, out=copied)
    invdiff.fit(**QUICK, data=bars, out=copied, overwrite=True, environments="batch")
    run = invdiff.load(copied)
    assert not run.shortcut_found
    assert run.findings[-1] == "The model is left as it was."
    assert pixels(run.sample()) == pixels(run.sample(delta=0))
    assert (copied / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["run.json", "base.safetensors", "guidance.safetensors", "metrics.json"])
def test_a_damaged_file_is_named(copied, name):
    (copied / name).write_bytes((copied / name).read_bytes()[:50])
    with pytest.raises(invdiff.InvdiffError, match=name):
        invdiff.load(copied).evaluation.rows()


def test_a_newer_format_is_refused(copied):
    (copied / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(invdiff.InvdiffError, match="version 99"):
        invdiff.load(copied)


def test_a_folder_that_is_no_run_is_never_overwritten(bars):
    with pytest.raises(invdiff.InvdiffError, match="not a run folder"):
        claim(bars, "fit", overwrite=True)


def test_default_folders_do_not_collide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    claim(None, "demo", False).mkdir(parents=True)
    assert claim(None, "demo", False).name == "demo-2"


def test_an_interrupted_write_leaves_the_old_files(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(KeyboardInterrupt), new_file(tmp_path / "a", replace=True) as scratch:
        scratch.write_text("new")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_two_writers_both_keep_their_results(tmp_path):
    with pytest.raises(invdiff.InvdiffError, match="meanwhile"), new_file(tmp_path / "run/a", replace=False) as slow:
        slow.write_text("slow")
        with new_file(tmp_path / "run/a", replace=False) as fast:
            fast.write_text("fast")
    assert sorted(file.read_text() for file in tmp_path.glob("*/a")) == ["fast", "slow"]
