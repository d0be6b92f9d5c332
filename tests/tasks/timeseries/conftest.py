import numpy as np
import pandas as pd
import pytest

import invdiff
from invdiff.engine.trainer import Schedule
from invdiff.settings.series import SeriesSettings
from invdiff.tasks.timeseries.task import SeriesTask

NOISE = 2.0
TEST_FROM = "2021-05-01"
SMALL = {"task": "timeseries", "horizon": 6, "test_from": TEST_FROM}


def daily_wave(times):
    return 100 + 20 * np.sin(2 * np.pi * times.hour / 24) - 15 * (times.dayofweek >= 5)


def start(data, **options):
    """A fit up to its goal."""
    return SeriesTask.read(
        SeriesSettings.parse(SMALL | {"backbone": "horizon", "data": data} | options), data, None
    ).prepared()


@pytest.fixture(scope="module", autouse=True)
def quick_grouping():
    """No test here depends on how well windows are grouped or weighted. Those in tests/method do."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("invdiff.method.classifier.JUDGE_SCHEDULE", Schedule(20, 5e-3))
        patch.setattr("invdiff.environments.soft.ASCENT_STEPS", 20)
        yield


@pytest.fixture(scope="session")
def waves():
    """Two series in steps of four hours: a known pattern, plus independent Gaussian noise."""
    times = pd.date_range("2020-06-01", "2021-06-30 20:00", freq="4h", name="time")
    noise = NOISE * np.random.default_rng(0).standard_normal((len(times), 2))
    return pd.DataFrame(daily_wave(times).to_numpy()[:, None] + noise, times, ["=east", "west"])


@pytest.fixture(scope="module", params=["timegrad", "horizon"])
def run(request, waves, tmp_path_factory):
    folder = tmp_path_factory.mktemp("waves")
    waves.to_csv(folder / "waves.csv")
    # This recipe always keeps its guide, so that there is one to test.
    options = {"backbone": request.param, "recipe": "released", "holdout_domain": 5, "base_steps": 40, "steps": 5}
    return invdiff.fit(**SMALL, **options, data=folder / "waves.csv", out=folder / "run")
