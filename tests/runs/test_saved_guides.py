"""Words and a learnt condition, as formats 5 and 6 saved them."""

import shutil

import numpy as np
import pytest

import invdiff
from invdiff.runs.folder import own_files
from tests import DATA

MODEL = DATA / "format-2/model"


@pytest.mark.parametrize("guide", ["format-5/words", "format-5/condition", "format-6/words"])
def test_it_gives_what_it_gave_then(guide):
    run = invdiff.load(DATA / guide, backbone=MODEL)
    samples, base = (np.stack(run.sample(num=4, delta=delta)).astype(float) for delta in (None, 0))
    expected = np.load(DATA / f"{guide}.npy")
    assert np.abs(samples - expected).mean() < np.abs(base - expected).mean() / 4
    assert run.headline() and run.tables()


def test_a_run_from_prompts_opens_whole(tmp_path):
    folder = shutil.copytree(DATA / "format-5/words", tmp_path / "run")
    assert own_files(folder) == {path.relative_to(folder).as_posix() for path in folder.rglob("*.*")}
    run = invdiff.load(folder, backbone=MODEL)
    assert run.explain("a male nurse")["perceived gender"].action == "stated"
    assert run.evaluate(num=4).samples_per_prompt == 4


def test_only_runs_from_format_6_leave_words_out():
    old, new = (invdiff.load(DATA / f"format-{number}/words", backbone=MODEL) for number in (5, 6))
    assert old.reworded("a maid") == ["a female maid", "a male maid"]
    assert new.reworded("a maid") == ["a maid", "a male maid, man"]
