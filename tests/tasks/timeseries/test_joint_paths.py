import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

from invdiff.tasks.timeseries.backtests import pooled, step_scores
from invdiff.tasks.timeseries.failures import PEERS, failing
from invdiff.tasks.timeseries.noise import loadings_of
from invdiff.tasks.timeseries.windows import Cutter
from tests.tasks.timeseries.conftest import start


def cutter_of(goal):
    return Cutter(goal.base, goal.split.inputs, goal.split.panel)


@pytest.mark.parametrize("backbone", ["timegrad", "horizon"])
def test_the_sum_of_series_that_move_together_is_covered(waves, backbone):
    """Drawn on their own, their sum's interval would be half as wide as it should, and cover 49%."""
    own = 0.5 * np.random.default_rng(1).standard_normal((len(waves), 4))
    data = pd.DataFrame(waves[["west"]].to_numpy() + own, waves.index)
    goal = start(data, backbone=backbone, base_steps=60, recipe="released", environments="domains")
    origins = np.arange(goal.split.test_start, len(data), 6)
    samples = goal.model.forecast(cutter_of(goal), origins, 100, seed=0)
    scores = step_scores(samples, data.to_numpy().T[:, origins[:, None] + np.arange(6)])
    figures = pooled(scores, scores["size"].notnull())
    assert [figures["coverage"], figures["coverage_sum"]] == pytest.approx([0.8, 0.8], abs=0.08)


def test_timegrad_reads_what_it_drew_for_the_other_series(waves):
    """One series repeats the other's last step, which no shared noise could give."""
    steps = np.random.default_rng(0).standard_normal(len(waves) + 1)
    data = pd.DataFrame({"leader": steps[1:], "follower": steps[:-1]}, waves.index)
    goal = start(data, backbone="timegrad", base_steps=80, recipe="released", environments="domains")
    leader, follower = goal.model.forecast(cutter_of(goal), np.array([len(data) - 6]), 400, seed=0)[:, 0]
    assert np.corrcoef(leader[3], follower[4])[0, 1] > 0.6
    assert abs(np.corrcoef(leader[4], follower[3])[0, 1]) < 0.3


def test_many_noisy_series_show_each_other_a_shared_level():
    """A series alone cannot tell that level from its own noise, which is three times as large."""
    random, days = np.random.default_rng(0), pd.date_range("2020-01-01", "2021-06-30")
    level = lfilter([0.3], [1, -0.95], random.standard_normal(len(days)))
    data = pd.DataFrame(50 + level[:, None] + 3 * random.standard_normal((len(days), 40)), days)
    goal = start(data, horizon=2, base_steps=60, recipe="released", environments="domains")
    origins = np.arange(goal.split.test_start, len(data) - 1, 2)

    def error(cutter):
        return np.abs(
            goal.model.forecast(cutter, origins, 2, seed=0)[:, :, 0].mean((0, 2)) - 50 - level[origins]
        ).mean()

    cutter = cutter_of(goal)
    assert error(cutter) < 0.8 * error(failing(cutter, PEERS, lambda values, age: 0 * values))


def test_loadings_give_the_correlation_whatever_the_sizes_tails_and_gaps():
    random, wanted = np.random.default_rng(0), np.array([[1, 0.8, -0.4], [0.8, 1, 0], [-0.4, 0, 1]])
    errors = random.multivariate_normal(np.zeros(3), wanted, 3000) ** 3 * [1, 100, 0.01]
    loadings = loadings_of(np.column_stack([errors, np.full(3000, np.nan)]))
    np.testing.assert_allclose(loadings @ loadings.T, np.pad(wanted, (0, 1)), atol=0.05)
