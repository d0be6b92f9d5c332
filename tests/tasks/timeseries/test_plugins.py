import runpy

import numpy as np
import pytest
import xarray as xr

import invdiff
from invdiff.testing import ForecasterContract
from tests import ROOT
from tests.tasks.timeseries.conftest import NOISE, SMALL, daily_wave

StepFlow = runpy.run_path(str(ROOT / "examples/invdiff-steps/invdiff_steps/__init__.py"))["StepFlow"]
Flow = runpy.run_path(str(ROOT / "examples/invdiff-flow/invdiff_flow/__init__.py"))["Flow"]


class TestStepFlow(ForecasterContract):
    backbone = StepFlow


def test_a_plug_in_is_fitted_guided_saved_and_loaded(waves, tmp_path):
    run = invdiff.fit(waves, **SMALL, backbone=StepFlow, base_steps=80, steps=3, recipe="paper", out=tmp_path)
    samples = run.forecast(waves)
    truth = daily_wave(waves.index[-6:].shift(6)).to_numpy()
    assert np.abs(samples.mean("sample") - truth).mean() < NOISE
    assert run.has_guide and float(run.evaluation["coverage"][0, 0]) == pytest.approx(0.8, abs=0.1)
    xr.testing.assert_equal(invdiff.load(tmp_path, backbone=StepFlow).forecast(waves), samples)
    with pytest.raises(invdiff.InvdiffError, match="pass its class"):
        invdiff.load(tmp_path)


@pytest.mark.parametrize(("backbone", "message"), [(Flow, "features for each step"), (StepFlow((6,), 9), "its class")])
def test_an_unfit_plug_in_is_refused_before_training(waves, tmp_path, backbone, message):
    with pytest.raises(invdiff.InvdiffError, match=message):
        invdiff.fit(waves, **SMALL, backbone=backbone, out=tmp_path / "run")
    assert not any(tmp_path.iterdir())
