import numpy as np
import pandas as pd
import pytest
import xarray as xr

import invdiff
from invdiff.evaluation.forecasts import crps
from invdiff.tasks.timeseries.doubts import failure_chance
from invdiff.tasks.timeseries.fallback import Fallback
from invdiff.tasks.timeseries.tuning import Validation
from tests.tasks.timeseries.conftest import NOISE, SMALL, start

# The CRPS of the true distribution, for a forecaster that does not have the estimate.
BLIND = NOISE / np.pi**0.5
DAYS = pd.date_range("2021-06-01", "2021-06-30")


@pytest.fixture(scope="module")
def data(waves):
    """An outside estimate that gives away nearly all of the noise, and a column that says nothing."""
    slip, idle = np.random.default_rng(1).standard_normal((2, len(waves)))
    return pd.DataFrame({"load": waves["west"], "estimate": waves["west"] + 0.2 * slip, "idle": idle})


@pytest.fixture(scope="module")
def guarded(data, tmp_path_factory):
    options = {"backbone": "horizon", "covariates": "estimate", "base_steps": 80}
    return invdiff.load(invdiff.fit(data, **SMALL, **options, out=tmp_path_factory.mktemp("guarded")).path)


def error_of(run, data, **options):
    samples = run.forecast(data, DAYS, **options)[0]
    return crps(samples.values, data["load"][samples["time"].values.ravel()].to_numpy().reshape(30, 6)).mean()


@pytest.mark.parametrize(
    "fail",
    [lambda values: values.shift(183), lambda values: 0 * values + 90, lambda values: 1.8 * values + 32, np.negative],
    ids=["stale", "frozen", "rescaled", "negated"],
)
def test_the_guide_takes_over_from_a_well_trained_base_when_its_input_fails(guarded, data, fail):
    failed = data.assign(estimate=data.estimate.where(data.index < "2021-05-29", fail(data.estimate)))
    base, guided = error_of(guarded, failed, delta=0), error_of(guarded, failed)
    assert base > 2 * BLIND
    assert (base - guided) / (base - BLIND) > 0.8


def test_the_guide_costs_nothing_while_the_input_holds(guarded, data):
    base = error_of(guarded, data, delta=0)
    assert base < 0.6 * BLIND
    assert error_of(guarded, data) < 1.02 * base


def test_the_latest_model_is_guarded_too_and_judges_by_the_past_alone(guarded, data):
    ahead = data.shift(6, freq="4h")[-6:].assign(load=np.nan)
    frozen = pd.concat([data, ahead]).assign(estimate=lambda table: table.estimate.mask(table.index > "2021-06-25", 0))
    assert np.abs(guarded.forecast(frozen).median("sample") - data["load"][-6:].to_numpy()).mean() < 2 * NOISE
    changed = frozen.assign(load=frozen.load.mask(frozen.index >= DAYS[-2], 0))
    xr.testing.assert_equal(guarded.forecast(changed, DAYS[-2]), guarded.forecast(frozen, DAYS[-2]))


def test_the_report_says_what_the_model_leans_on_and_gives_both_sides(guarded):
    leans, sides = guarded.headline()[-2:]
    assert leans.startswith("The base model leans on 'estimate': stale, that would raise its error by")
    assert " on May" in leans and " on June" in leans and "No lean shows on 'idle'" in leans
    assert "under the guide. While every input holds" in sides
    changes = guarded.evaluation["failure_change"].sel(input="estimate", failure="frozen")
    assert changes.sel(model="guided") < changes.sel(model="base") / 2
    assert "if an input fails" in (guarded.path / "report.html").read_text(encoding="utf-8")
    assert guarded.manifest.failures == [["estimate"]]


def test_a_kept_input_is_trusted_and_a_guide_that_costs_too_much_is_discarded(data, monkeypatch):
    options = {"covariates": "estimate", "base_steps": 40, "steps": 5}
    assert not isinstance(start(data, keep="Estimate", **options), Fallback)
    goal, scores = start(data, **options), Validation.scores
    monkeypatch.setattr(Validation, "scores", lambda self, model: scores(self, model) * (1.2 if model.guidance else 1))
    tuned = goal.pursue()
    assert tuned.model.guidance is None and "discarded" in tuned.verdict


def test_the_chance_of_a_failure_is_the_posterior():
    chances = failure_chance(np.array([1.0, 2, 2, 1, 0]), np.array([1.0, 1, 1, 2, 0]), np.array([5, 2, 20, 20, 0]))
    assert chances == pytest.approx([0.5, 0.8, 1, 0, 0])
