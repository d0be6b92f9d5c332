"""Words and a learnt condition, as format 5 saved them."""

import shutil

import numpy as np
import pytest

import invdiff
from invdiff.runs.folder import own_files
from tests import DATA

SAVED, MODEL = DATA / "format-5", DATA / "format-2/model"


@pytest.mark.parametrize("guide", ["words", "condition"])
def test_it_gives_what_it_gave_then(guide):
    run = invdiff.load(SAVED / guide, backbone=MODEL)
    samples, base = (np.stack(run.sample(num=4, delta=delta)).astype(float) for delta in (None, 0))
    expected = np.load(SAVED / f"{guide}.npy")
    assert np.abs(samples - expected).mean() < np.abs(base - expected).mean() / 4
    assert run.headline() and run.tables()


def test_a_run_from_prompts_opens_whole(tmp_path):
    folder = shutil.copytree(SAVED / "words", tmp_path / "run")
    assert own_files(folder) == {path.relative_to(folder).as_posix() for path in folder.rglob("*.*")}
    run = invdiff.load(folder, backbone=MODEL)
    assert run.explain("a male nurse")["perceived gender"].action == "stated"
    assert run.evaluate(num=4).samples_per_prompt == 4
