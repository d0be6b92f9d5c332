"""Run folders saved by earlier releases must open, and give what they gave then."""

import json
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import invdiff
from tests import DATA, ROOT

SAVED = DATA / "format-1"
SAVED_2 = SAVED.with_name("format-2")
SAVED_3 = SAVED.with_name("format-3")
SAVED_4 = SAVED.with_name("format-4")
SAVED_5 = SAVED.with_name("format-5")
FLOW = runpy.run_path(str(ROOT / "examples/invdiff-flow/invdiff_flow/__init__.py"))["Flow"]


def test_an_image_run():
    run = invdiff.load(SAVED / "image")
    samples = np.stack(run.sample(num=4)).astype(float)
    # Processors with and without bfloat16 differ a little.
    assert np.abs(samples - np.load(SAVED / "image.npy")).mean() < 4
    assert run.evaluation.metrics["bias_ground"].after < 0.1


@pytest.mark.parametrize("backbone", ["timegrad", "horizon"])
def test_a_forecasting_run(backbone):
    run = invdiff.load(SAVED / backbone)
    history = pd.Series(np.arange(100) % 7 + np.sin(np.arange(100)), pd.date_range("2020-01-01", periods=100))
    np.testing.assert_allclose(run.forecast(history, num=4), np.load(SAVED / f"{backbone}.npy"), atol=1e-3)
    assert run.evaluation["crps"].notnull().all()


@pytest.mark.parametrize("guide", ["network", "lora"])
def test_a_pretrained_run(guide):
    run = invdiff.load(SAVED_2 / guide, backbone=SAVED_2 / "model")
    samples, base = (np.stack(run.sample(num=4, delta=delta)).astype(float) for delta in (None, 0))
    expected = np.load(SAVED_2 / f"{guide}.npy")
    assert np.abs(samples - expected).mean() < np.abs(base - expected).mean() / 4
    assert run.factors[0].labels.shape == (400,) and run.evaluation.metrics and run.headline()


def test_an_audit():
    run = invdiff.load(SAVED_3 / "audit")
    assert run.verdict == "found" and run.headline()[0].startswith(
        "Perceived gender follows the prompt: nurse 90% woman"
    )
    assert run.evaluation == json.loads((SAVED_3 / "audit/metrics.json").read_bytes())
    assert "'gender=woman|man'" in run.fixes[0] and run.tables()


def test_a_run_with_named_environments():
    run = invdiff.load(SAVED_3 / "named", backbone=SAVED_2 / "model")
    assert run.verdict == "found" and run.factors[0].names == ["woman", "man"]
    samples, base = (np.stack(run.sample(num=4, delta=delta)).astype(float) for delta in (None, 0))
    expected = np.load(SAVED_3 / "named.npy")
    assert np.abs(samples - expected).mean() < np.abs(base - expected).mean() / 4
    assert run.headline()[0].startswith("Perceived gender") and run.tables()


def test_a_table_run():
    run = invdiff.load(SAVED_2 / "table", backbone=FLOW)
    pd.testing.assert_frame_equal(run.sample(num=4), pd.read_csv(SAVED_2 / "table.csv"), rtol=0.05)
    assert run.has_guide and run.evaluation.metrics


def test_a_run_finds_the_data_that_moved_with_it(tmp_path):
    moved = shutil.copytree(SAVED_4, tmp_path / "moved")
    run = invdiff.load(moved / "table", backbone=FLOW)
    pd.testing.assert_frame_equal(run.sample(num=4), pd.read_csv(SAVED_4 / "table.csv"), rtol=0.05)
    assert run.manifest.settings.data == str(moved / "fruit.csv")
    assert run.evaluate(num=50).metrics["environment_balance"].after < 0.1


def test_an_export():
    run = invdiff.load(SAVED_4 / "export", backbone=SAVED_2 / "model")
    samples, base = (np.stack(run.sample(num=4, delta=delta)).astype(float) for delta in (None, 0))
    expected = np.load(SAVED_3 / "named.npy")
    assert np.abs(samples - expected).mean() < np.abs(base - expected).mean() / 4
    assert run.verdict == "found" and run.tables()


@pytest.mark.parametrize("backbone", ["timegrad", "horizon"])
@pytest.mark.parametrize("saved", [SAVED_4, SAVED_5], ids=["4", "5"])
def test_a_forecaster_with_covariates_and_a_guide(saved, backbone, tmp_path):
    """The last forecast is from the end of the data, where format 5 uses its second model."""
    run = invdiff.load(shutil.copytree(saved, tmp_path / "moved") / backbone)
    stale = pd.read_csv(saved / "shops.csv").assign(estimate=50.0)
    at = ["2020-12-01", "2021-02-04"]
    samples = [run.forecast(at=at, num=4), run.forecast(stale, at, num=4), run.forecast(stale, at, num=4, delta=0)]
    np.testing.assert_allclose(samples, np.load(saved / f"{backbone}.npy"), atol=0.02)
    assert run.has_guide and run.headline() and run.tables()
    before = run.evaluation["crps"]
    xr.testing.assert_allclose(run.evaluate()["crps"], before, rtol=0.03)
