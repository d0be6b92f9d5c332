import runpy
from importlib.metadata import distribution

import numpy as np
import pandas as pd
import pytest
import torch

import invdiff
from invdiff.backbones.forecast.epsilon_theta import EpsilonTheta
from invdiff.backbones.forecast.pytorch_ts import import_timegrad
from invdiff.engine.hardware import seeded
from invdiff.readers.series.sources import read_panel
from invdiff.settings.series import Reading
from invdiff.tasks.timeseries.inputs import Inputs
from invdiff.tasks.timeseries.reporting import headline
from invdiff.tasks.timeseries.windows import Cutter
from tests import DATA

SAVED = DATA / "pytorch_ts"
EXPECTED = np.load(SAVED / "expected.npz")
SERIES = pd.DataFrame(EXPECTED["values"].T, pd.date_range("2020-01-01", periods=400, freq="30min"))


@pytest.mark.parametrize("series", [2, 5, 9])
def test_the_head_matches_the_package(series):
    # The package cannot be imported beside today's GluonTS, but this one file can.
    source = distribution("pytorchts").locate_file("pts/model/time_grad/epsilon_theta.py")
    with seeded(0):
        theirs = runpy.run_path(str(source))["EpsilonTheta"](series, 100, dilation_cycle_length=3)
        torch.nn.init.normal_(theirs.output_projection.weight, std=0.2)
        noisy, conditions, timesteps = torch.randn(100, 1, series), torch.randn(100, 1, 100), torch.arange(100)
    ours = EpsilonTheta(series, 100, 8, [1, 2, 4, 1, 2, 4, 1, 2], 100)
    ours.load_state_dict(theirs.state_dict())
    expected = theirs(noisy, timesteps, conditions)
    torch.testing.assert_close(ours(noisy, (timesteps + 1) / 100, conditions), expected, atol=1e-5, rtol=0)


def test_an_imported_model_predicts_the_same_noise_from_raw_series():
    base, panel = import_timegrad(SAVED), read_panel(SERIES, Reading())
    clean, conditions = base.encode(
        Cutter(base, Inputs.of(panel, 48, None, []), panel).cut(np.array([[0, 300]]), panel.observed)
    )
    level = torch.tensor([0.38])
    predicted = base.predict(base.add_noise(clean, torch.tensor(EXPECTED["noise"]), level), level, conditions)
    assert np.abs(EXPECTED["predicted"]).mean() > 0.1
    torch.testing.assert_close(predicted[0], torch.tensor(EXPECTED["predicted"]), atol=1e-5, rtol=0)

    rollout = base.encoder.roll_out(conditions, 1)
    embeddings = [next(rollout), *map(rollout.send, clean.split(1, dim=1)[:-1])]
    torch.testing.assert_close(torch.cat(embeddings, dim=1), base.encoder(conditions))


def test_fit_guides_an_imported_model_and_leaves_it_unchanged(tmp_path):
    options = {"task": "timeseries", "backbone": "pytorch-ts", "weights": SAVED, "steps": 20, "recipe": "released"}
    invdiff.fit(**options, data=SERIES, out=tmp_path)
    run = invdiff.load(tmp_path)
    assert "was trained on is not known" in run.headline()[0]
    assert "which it never saw" not in " ".join(headline(run.evaluation, "January", imported=True))
    torch.testing.assert_close(run.model.base.state_dict(), import_timegrad(SAVED).state_dict(), atol=0, rtol=0)
    assert run.forecast(SERIES[[2, 0, 1]], num=4).equals(run.forecast(SERIES, num=4))
    with pytest.raises(invdiff.InvdiffError, match="takes 3 series"):
        invdiff.fit(**options, data=SERIES[[0, 1]], out=tmp_path / "other")
    with pytest.raises(invdiff.InvdiffError, match="not a TimeGrad predictor"):
        import_timegrad(tmp_path)
