import numpy as np
import properscoring
import pytest
from hypothesis import given
from hypothesis import strategies as st

from invdiff.evaluation.forecasts import covered, crps, widening
from invdiff.tasks.timeseries.backtests import by_domain, step_scores


@given(st.integers(1, 30), st.integers(0, 1000))
def test_crps_matches_properscoring(count, seed):
    random = np.random.default_rng(seed)
    samples, truth = random.standard_t(3, (4, count)).round(1), random.normal(size=4)
    assert crps(samples, truth) == pytest.approx(properscoring.crps_ensemble(truth, samples))


def test_coverage_and_widening_of_a_gaussian():
    random = np.random.default_rng(0)
    samples, truth = random.normal(size=(5000, 400)), random.normal(size=5000)
    assert covered(samples, truth).mean() == pytest.approx(0.8, abs=0.02)
    assert widening(samples, 2 * truth) == pytest.approx(2, abs=0.1)


def test_scores_by_domain_by_hand():
    truth = np.array([[[10.0], [10.0]], [[30.0], [np.nan]]])
    samples = np.array([[[[12.0]], [[15.0]]], [[[28.0]], [[99.0]]]])
    scores = step_scores(samples, truth).assign(domain=(("series", "origin", "step"), [[[0], [2]]] * 2))
    result = by_domain({"base": scores}, ["a", "b", "c"]).sel(model="base")
    assert result["crps_by_domain"].to_series().to_dict() == pytest.approx({"a": 0.1, "c": 0.5})
    assert result["crps"].to_series().to_dict() == pytest.approx({"all": 0.18, "mean": 0.3, "worst": 0.5})
    assert result["crps_sum_by_domain"].values == pytest.approx([0, 0.5])
