import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import xarray as xr
from gluonts.dataset.pandas import PandasDataset
from gluonts.dataset.split import split
from gluonts.ev.metrics import ND
from gluonts.model import Predictor, evaluate_model

import invdiff
from invdiff.readers.series.panel import Panel
from invdiff.tasks.timeseries.opening_hours import closures
from invdiff.tasks.timeseries.saving import weights_of
from tests.tasks.timeseries.conftest import NOISE, SMALL, daily_wave

AT = "2021-06-04 12:00"
QUICK = SMALL | {"backbone": "horizon", "base_steps": 10, "steps": 5}


def test_forecasts_come_near_the_true_distribution(run):
    samples = run.forecast(at=AT, num=400)
    assert samples.dims == ("series", "origin", "step", "sample")
    truth = daily_wave(pd.DatetimeIndex(samples["time"].values[0])).to_numpy()
    assert np.abs(samples.mean("sample") - truth).max() < 2 * NOISE
    assert float(samples.std("sample").mean()) == pytest.approx(NOISE, rel=0.3)
    scores = run.evaluation.sel(model="base", over="all")
    # A perfect forecast of a Gaussian has a CRPS of σ/√π.
    assert float(scores["crps"]) == pytest.approx(NOISE / np.pi**0.5 / 96, rel=0.25)
    assert float(scores["coverage"]) == pytest.approx(0.8, abs=0.07)


def test_a_forecast_reads_nothing_from_its_origin_on(run, waves):
    expected = run.forecast(waves, AT)
    xr.testing.assert_equal(run.forecast(waves[waves.index < AT]), expected)
    xr.testing.assert_equal(
        run.forecast(waves.mask(pd.Series(waves.index >= AT, waves.index), -5, axis=0), AT), expected
    )


def test_a_saved_run_gives_the_same_forecasts_and_scores(run, tmp_path):
    loaded = invdiff.load(shutil.copytree(run.path, tmp_path / "copy"))
    xr.testing.assert_equal(loaded.forecast(seed=1), run.forecast(seed=1))
    xr.testing.assert_equal(loaded.forecast(at=AT), run.forecast(at=AT))
    xr.testing.assert_equal(loaded.evaluate(), run.evaluation)
    assert not run.forecast(delta=0).equals(run.forecast())


def test_files(run, tmp_path):
    samples = run.forecast(at=[AT, "2021-06-10"], out=tmp_path / "out.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "out.nc")["samples"], samples)
    run.forecast(at=[AT, "2021-06-10"], out=tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    assert table.iloc[7, :3].tolist() == ["'=east", "2021-06-10 00:00:00", "2021-06-10 04:00:00"]
    assert table["q0.5"].to_numpy() == pytest.approx(samples.median("sample").values.ravel())
    with pytest.raises(invdiff.InvdiffError, match="--overwrite"):
        run.forecast(out=tmp_path / "out.csv")


def test_gluonts_evaluates_the_predictor(run, waves):
    _, template = split(PandasDataset({name: waves[name] for name in waves}), offset=-60)
    scores = evaluate_model(run.predictor(), test_data=template.generate_instances(6, windows=10), metrics=[ND()])
    assert scores.iloc[0, 0] == pytest.approx(NOISE * (2 / np.pi) ** 0.5 / 96, rel=0.3)


def test_a_predictor_is_saved_and_loaded(run, waves, tmp_path):
    predictor, entries = run.predictor(delta=0.2, seed=3), PandasDataset({name: waves[name] for name in waves})
    predictor.serialize(tmp_path)
    before, after = (
        [one.samples for one in each.predict(entries)] for each in (predictor, Predictor.deserialize(tmp_path))
    )
    np.testing.assert_array_equal(after, before)
    assert np.shape(before) == (2, 100, 6)


def test_the_predictor_of_a_run_with_a_zone_takes_entries_across_a_change_of_clocks(tmp_path):
    times = pd.date_range("2021-01-01", periods=1000, freq="h", tz="Australia/Sydney")
    data = pd.DataFrame({"y": np.arange(1000.0) % 24}, times)
    run = invdiff.fit(
        data, out=tmp_path / "run", **QUICK | {"test_from": None, "timezone": "Australia/Sydney", "recipe": "released"}
    )
    # GluonTS entries have every hour once, though Sydney's clocks repeat one on 4 April and skip one on 3 October.
    for start in ("2021-03-20", "2021-09-20"):
        history = pd.Series(np.arange(600.0) % 24, pd.date_range(start, periods=600, freq="h"))
        (forecast,) = run.predictor().predict(PandasDataset({"y": history}))
        assert forecast.start_date == pd.Period(start, "h") + 600
        assert np.isfinite(forecast.samples).all()


def test_awkward_series_give_sound_forecasts(run, waves):
    awkward = pd.DataFrame({"zero": 0.0, "flat": -7.0, "gappy": waves["west"].mask(np.arange(len(waves)) % 5 == 0)})
    samples = run.forecast(awkward, AT)
    assert np.abs(samples.sel(series="zero")).max() < 1e-6
    assert np.abs(samples.sel(series="flat") + 7).max() < 1e-4
    truth = daily_wave(pd.DatetimeIndex(samples["time"].values[0])).to_numpy()
    assert np.abs(samples.sel(series="gappy").mean("sample") - truth).mean() < 3 * NOISE


def test_unsuitable_data_is_refused(run, waves):
    for data, message in [
        (waves[:30], "85 rows .* 30 were found"),
        (waves[::2], "steps of 4h"),
        (waves.tz_localize("UTC"), "--timezone"),
    ]:
        with pytest.raises(invdiff.InvdiffError, match=message):
            run.forecast(data)


def test_held_out_values_reach_nothing_and_test_values_only_the_update(waves, tmp_path):
    times, random = waves.index, np.random.default_rng(1)
    data = waves.assign(heat=random.random(len(times)), sky=random.choice(["sun", "rain"], len(times)))
    data = data.rename(columns={"west": "demand"})[times >= "2021-01-01"]
    march, tested = data.index.month == 3, data.index >= SMALL["test_from"]
    # Twice is too seldom for a code. Counted with those to come, it would be one.
    data.loc[data.index[[200, 210]], "heat"] = -5

    def fit(name, changed):
        other = data.assign(
            sky=data.sky.mask(changed, "snow"), heat=data.heat.mask(changed & (data.index.day == 9), -5)
        )
        other[["demand", "=east"]] += 50 * changed[:, None]
        return invdiff.fit(**QUICK, recipe="released", holdout_domain="March", data=other, out=tmp_path / name)

    usual, held_out, later = fit("usual", march & ~march), fit("held out", march), fit("later", tested)
    for name in ("base.safetensors", "guidance.safetensors", "environments.csv"):
        assert (usual.path / name).read_bytes() == (held_out.path / name).read_bytes()
    assert usual.manifest.update == held_out.manifest.update
    for other in (held_out, later):
        torch.testing.assert_close(weights_of(other.model), weights_of(usual.model), atol=0, rtol=0)
        apart = {"settings": {"missing"}, "findings": True, "update": True}
        assert other.manifest.model_dump(exclude=apart) == usual.manifest.model_dump(exclude=apart)
        assert "March" in other.evaluation["domain"] and not other.evaluation.equals(usual.evaluation)
        assert "-5 are read as missing" in " ".join(other.findings)
    assert not torch.equal(later.latest.base.lead_scales, usual.latest.base.lead_scales)


def test_a_known_covariate_is_used_and_an_unknown_one_is_not_read_ahead(waves, tmp_path):
    random = np.random.default_rng(1)
    heat, price = 1000 + 50 * random.standard_normal((2, len(waves)))
    data = pd.DataFrame({"load": waves["west"] + (heat - 1000) / 5, "heat": heat, "price": price})
    run = invdiff.audit(**SMALL, backbone="horizon", data=data, covariates="heat", base_steps=20, out=tmp_path)
    ahead, usual = data.index >= AT, run.forecast(data, AT)
    assert float((run.forecast(data.assign(heat=heat + 50 * ahead), AT) - usual).mean()) == pytest.approx(10, abs=3)
    xr.testing.assert_equal(run.forecast(data.assign(price=price + 50 * ahead), AT), usual)
    with pytest.raises(invdiff.InvdiffError, match="'heat' needs values"):
        run.forecast(data)


@pytest.mark.parametrize(("step", "length"), [("MS", 90), ("W", 150), ("D", 200), ("5min", 1500)])
def test_other_steps_and_a_series_that_starts_late(tmp_path, step, length):
    times = pd.date_range("2010-01-01", periods=length, freq=step)
    data = pd.DataFrame(100 + np.random.default_rng(0).standard_normal((length, 2)), times)
    data.iloc[: length // 5, 1] = np.nan
    options = {"base_steps": 5, "steps": 2, "recipe": "paper", "environments": "domains"}
    run = invdiff.fit(task="timeseries", backbone="horizon", data=data, out=tmp_path, **options)
    assert "start late" in " ".join(run.findings)
    assert np.abs(invdiff.load(tmp_path).forecast(data).median("sample") - 100).max() < 5


def test_a_daily_table_with_a_discontinued_series_and_future_rows(tmp_path, caplog):
    random, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=307)
    data = pd.concat(
        pd.DataFrame({"day": days, "shop": shop, "sales": random.poisson(1, 307), "heat": random.random(307)})
        for shop in "abc"
    )
    data = data.assign(note="x", sales=data.sales.where(data.index < np.where(data.shop == "c", 150, 300)))
    options = {"covariates": "heat", "ignore": "note", "environments": "shop", "holdout_domain": 7, "holidays": "none"}
    run = invdiff.fit(task="timeseries", backbone="horizon", base_steps=20, data=data, out=tmp_path, **options)
    assert list(run.evaluation["domain"]) == ["July", "September", "October"]
    samples = run.forecast(data, ignore="note")
    assert samples["origin"] == days[300]
    assert samples.min(["origin", "step", "sample"]).values == pytest.approx([0, 0, 0])
    assert samples["time"].sel(series="c")[0, 0] == days[150]
    assert run.forecast(data, days[300]).sel(series="c").isnull().all()
    assert "Left empty: c" in caplog.text
    assert run.forecast(data.assign(sales=data.sales - 20)).max() < 0


def test_the_study_holds_out_each_of_the_users_domains(waves, tmp_path):
    data = waves.assign(part=np.array(["early", "middle", "$late$"])[waves.index.day // 11])
    options = {"domain_column": "part", "holdout_domain": "all", "environments": "domains", "steps": 2}
    study = invdiff.fit(**QUICK | options, data=data, out=tmp_path)
    assert dict(study.evaluation["crps"].sizes) == {"model": 3, "steps": 3, "domain": 3}
    assert (study.evaluation["crps"] < 0.1).all()
    assert "95% interval" in invdiff.load(tmp_path).findings[-1]
    with pytest.raises(invdiff.InvdiffError, match="keeps no model"):
        study.forecast()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"holdout_domain": 13}, "no domain '13'"),
        ({"horizon": 900}, "3,609 rows .* 2,370"),
        ({"holidays": "Narnia"}, "Narnia"),
        ({"test_from": "2031-01-01"}, "not one of the steps"),
        ({"environments": "place"}, "no column 'place'"),
        ({"resolution": 16}, "not an option"),
        ({"keep": "heat"}, "--keep names 'heat', and the covariates are: none"),
        ({"keep": "heat", "recipe": "paper"}, "auto recipe"),
        ({"backbone": "pytorch-ts"}, "--weights"),
    ],
)
def test_bad_settings_are_refused_before_training(waves, tmp_path, options, message):
    with pytest.raises(invdiff.InvdiffError, match=message):
        invdiff.fit(**QUICK | options, data=waves, out=tmp_path / "run")
    assert not any(tmp_path.iterdir())


DAYS = pd.date_range("2021-01-01", periods=330, name="day")


def test_a_short_history_is_not_learnt_by_heart(tmp_path):
    """Noise around a weekly pattern, for which the best possible CRPS is σ/√π."""
    values = 50.5 + np.arange(330) % 7 + 3 * np.random.default_rng(0).standard_normal((4, 330))
    data = pd.DataFrame(values.T, DAYS, list("abcd"))
    run = invdiff.audit(data[:250], task="timeseries", backbone="horizon", test_from=str(DAYS[200]), out=tmp_path)
    scores = run.evaluate(data=data).sel(model="base", over="all")
    assert run.manifest.settings.base_steps < 300
    assert 0.7 < scores["coverage"] < 0.9
    assert scores["crps"] * values.mean() < 1.25 * 3 / np.sqrt(np.pi)
    # Last week's value has twice the variance, and so √2 times that CRPS.
    naive = scores["crps_baseline"].sel(baseline="last season") * values.mean()
    assert float(naive) == pytest.approx(3 * np.sqrt(2 / np.pi), rel=0.1)
    assert run.tables()["CRPS by series, the worst first"][0] == ["Series", "Base"]


def test_counts_stay_whole_and_each_series_is_forecast_from_its_own_end(tmp_path):
    counts = np.random.default_rng(0).poisson(2, (330, 2)).astype(float)
    counts[200:, 1] = np.nan
    data = pd.DataFrame(counts, DAYS, ["open", "closed"])
    run = invdiff.audit(data, task="timeseries", backbone="horizon", base_steps=10, out=tmp_path / "run")
    samples = run.forecast(data, num=20, out=tmp_path / "out.csv")
    assert ((samples == samples.round()) & (samples >= 0)).all()
    starts = pd.read_csv(tmp_path / "out.csv").groupby("series").time.first().map(pd.Timestamp)
    assert starts.to_dict() == {"open": DAYS[-1] + DAYS.freq, "closed": DAYS[200]}
    assert samples["time"].sel(series="closed")[0, 0] == DAYS[200]


def test_text_is_a_category_and_idle_columns_are_left_out(tmp_path):
    random = np.random.default_rng(0)
    sky = random.choice(["sun", "rain"], 330)
    columns = {"n": range(330), "sales": 10 * (sky == "sun") + random.random(330), "sky": sky, "shop": 3}
    data = pd.DataFrame(columns, DAYS)
    options = {"covariates": "sky", "base_steps": 20, "horizon": 2}
    run = invdiff.audit(data, task="timeseries", backbone="horizon", out=tmp_path, **options)
    assert {"The column 'n' numbers the rows, so it is not used."} < set(run.findings)
    assert "Used as known in advance: 'sky' (a category)." in run.findings
    assert run.manifest.settings.ignore == ["n", "shop"]
    sunny, rainy = (run.forecast(data.assign(sky=[*sky[:-2], one, one]), DAYS[-2]) for one in ("sun", "rain"))
    assert float((sunny - rainy).mean()) == pytest.approx(10, abs=3)


def test_forecasts_from_the_end_have_learnt_from_the_test_period(tmp_path):
    """An offer is worth nothing at first, and 10 from the start of the test period on."""
    random, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=602)
    offer = random.integers(2, size=602)
    sales = 50 + random.standard_normal(602) + 10 * offer * (days >= days[200])
    data = pd.DataFrame({"sales": np.where(days < days[600], sales, np.nan), "offer": offer}, days)
    options = {"covariates": "offer", "horizon": 2, "base_steps": 20, "test_from": str(days[200])}
    invdiff.audit(data, task="timeseries", backbone="horizon", out=tmp_path, **options)
    run = invdiff.load(tmp_path)

    def effect(at):
        on, off = (run.forecast(data.assign(offer=data.offer.mask(days >= at, one)), at) for one in (1, 0))
        return float((on - off).mean())

    assert effect(days[600]) > 5
    assert abs(effect(days[598])) < 2


def test_only_opening_hours_are_forecast(tmp_path):
    times = pd.date_range("2021-01-04", "2021-03-26 23:00", freq="h")
    times = times[(times.dayofweek < 5) & times.hour.isin(range(9, 17))]
    data = pd.DataFrame({"sales": 10.0 * times.hour + np.random.default_rng(0).standard_normal(len(times))}, times)
    run = invdiff.audit(data, task="timeseries", backbone="horizon", base_steps=10, out=tmp_path / "run")
    assert "76% of the week never has a value" in " ".join(run.findings) and "masked" not in " ".join(run.findings)
    samples = run.forecast(data, out=tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    assert table.time.tolist() == [f"2021-03-29 {hour:02}:00:00" for hour in range(9, 17)]
    assert table["q0.5"].to_numpy() == pytest.approx(10 * np.arange(9, 17), abs=3)
    assert samples.notnull().all("sample").sum() == 8


def test_ordinary_gaps_are_no_closure():
    times, random = pd.date_range("2021-01-04", periods=24 * 28, freq="h"), np.random.default_rng(0)
    for share in (0.05, 0.45):
        assert not closures(Panel(["a"], times, np.where(random.random((1, len(times))) < share, np.nan, 1)))
    assert closures(Panel(["a"], times, np.where(times.dayofweek == 1, np.nan, 1)[None])) == [(86_400, 47 * 3600)]
