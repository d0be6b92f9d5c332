"""Run folders saved by earlier releases must open, and give what they gave then."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import invdiff

SAVED = Path(__file__).parent / "data/format-1"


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
