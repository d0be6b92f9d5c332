"""The report: its margins, its words, and the page in a browser."""

import csv
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from properscoring import crps_ensemble
from scipy.signal import lfilter
from scipy.stats import binomtest
from selenium import webdriver

import invdiff
from invdiff.engine.hardware import seeded
from invdiff.evaluation.figures import Evaluation, frechet_metric, mix_metric, share_margin
from invdiff.evaluation.reporting import headline
from invdiff.readers.text import as_cell
from invdiff.tasks.timeseries.yardsticks import ratio_margin
from tests import DATA
from tests.conftest import PROMPTS
from tests.toy import Mixture, mixture_data

SAVED = DATA / "format-1"
SCRIPT, FORMULA = PROMPTS
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
DRIVER = shutil.which("chromedriver")


@pytest.mark.parametrize(("hits", "count"), [(0, 20), (3, 20), (500, 1000), (1000, 1000)])
def test_a_shares_margin_is_wilsons(hits, count):
    low, high = binomtest(hits, count).proportion_ci(method="wilson")
    assert share_margin(hits / count, count) == pytest.approx(max(hits / count - low, high - hits / count), rel=1e-3)


def mix_of(before, after, **options):
    """A metric from counts [prompts][values]."""
    tables = [torch.tensor(counts) for counts in (before, after)]
    cells = [torch.arange(table.numel()).repeat_interleave(table.flatten()) for table in tables]
    count = tables[0].shape[1]
    return mix_metric("Bias", [one // count for one in cells], [one % count for one in cells], count, **options)


def test_the_bias_margin_matches_a_coins():
    metric = mix_of([[320, 80], [80, 320]], [[20, 0], [0, 20]])
    assert metric.before == pytest.approx(0.6)
    assert metric.before_margin == pytest.approx(1.96 * 2 * (0.8 * 0.2 / 800) ** 0.5, rel=0.2)
    assert metric.after_margin > 0.05


def test_the_frechet_margin_and_floor():
    with seeded(0):
        real, fair = torch.randn(20_000, 2), torch.randn(400, 2)
    metric = frechet_metric("", [fair + torch.tensor([3, 0]), fair], real, torch.ones(20_000))
    # The distance is about (3 + the mean's error)², and that error's deviation is 1 / √400.
    assert metric.before_margin == pytest.approx(1.96 * 6 / 20, rel=0.35)
    assert 0 < metric.floor < 0.04


def test_the_forecast_margin_covers_the_truth_when_errors_persist():
    errors = 10 + lfilter([1], [1, -0.5], np.random.default_rng(0).standard_normal((400, 365)))
    covered = [abs(row.mean() - 10) < ratio_margin(row, np.ones(365)) for row in errors]
    assert 0.89 < np.mean(covered) < 0.98
    assert np.isnan(ratio_margin(np.ones(9), np.arange(9.0) > 6))


def words(before, after, guided=True, wanted=None):
    metric = mix_of(before, after, wanted=wanted, named=("ground", ["land", "water"]))
    evaluation = Evaluation(samples_per_prompt=100, guidance_scale=1, prompts=[0, 1, 3], metrics={"bias": metric})
    return " ".join(headline(evaluation, ["duck", "gull", "kept", "wren"], guided))


def test_the_headline_says_what_is_tied_how_strongly_and_what_changed():
    tied, even = [[10, 90], [20, 80], [95, 5]], [[48, 52], [50, 50], [55, 45]]
    text = words(tied, even)
    assert text.startswith(
        "The model ties its prompts to ground. "
        "For 'duck', 'gull' it gives water in 85% ± 6% of samples, and with the guide in 51% ± 7%. "
        "For 'wren' it gives land in 95% ± 6% of samples, and with the guide in 55% ± 10%. "
        "An even mix would be 50%. Bias went from 0.77"
    )
    assert "still lean" not in text
    assert words(tied, even[:2] + tied[2:]).endswith("still lean one way for 'wren'.")
    assert "guide" not in words(tied, tied, guided=False)
    assert words(even, even).startswith("No prompt's samples lean")
    assert "uneven in ground. For 'duck', 'gull', 'wren' it gives water in 49%" in words(even, even, wanted=[0.9, 0.1])


@pytest.mark.parametrize("text", ["=1+1", "=1", "+A1", "-1+A1", "@SUM(A1)", "\t1"])
def test_formulas_are_quoted(text):
    assert as_cell(text) == f"'{text}"


@pytest.mark.parametrize("name", ["image", "horizon"])
def test_metrics_from_the_first_release_still_open(name):
    run = invdiff.load(SAVED / name)
    cells = [cell for rows in run.tables().values() for row in rows for cell in row]
    assert ("0.907" if name == "image" else "All data") in cells
    assert run.headline()
    assert "±" not in " ".join([*cells, *run.headline()])


@pytest.fixture(scope="module")
def image(fitted):
    return fitted


@pytest.fixture(scope="module")
def audit(bars, tmp_path_factory):
    return invdiff.audit(bars, out=tmp_path_factory.mktemp("audit") / "run")


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """A model that is already trained, and supplied environments of which one prompt never has the third."""
    folder, (data, styles) = tmp_path_factory.mktemp("table"), mixture_data(0.95, 1000)
    rows = pd.DataFrame(data.samples, columns=[SCRIPT, FORMULA]).assign(Prompt=np.array(PROMPTS)[data.prompts])
    third = (data.prompts == 0) & (styles == 0) & (data.samples[:, 1] < -2)
    labels = {"style": np.where(third, "@third", np.array(PROMPTS)[styles]), "shelf": np.arange(1000) // 2 % 2}
    rows.assign(**labels).to_csv(folder / "rows.csv", index=False)
    options = {"attributes": "shelf", "environments": "style", "steps": 100, "guide_size": 0.5}
    return invdiff.fit(task="table", backbone=Mixture(0.95), data=folder / "rows.csv", out=folder / "run", **options)


def fit_series(folder, **options):
    """A weekly pattern that rises by 0.1 a day, under noise that is five times as large on the days called `=1+1`."""
    days = np.arange(500)
    parts = np.array([FORMULA, SCRIPT, "plain"])[days // 14 % 3]
    noise = np.random.default_rng(0).standard_normal(500) * np.where(parts == FORMULA, 5, 1)
    data = pd.DataFrame({FORMULA: 50 + 5 * (days % 7) + days / 10 + noise, "part": parts})
    data.set_index(pd.date_range("2020-01-01", periods=500, name="day")).to_csv(folder / "series.csv")
    options |= {"backbone": "horizon", "domain_column": "part", "test_from": "2021-01-01", "base_steps": 60, "steps": 5}
    return invdiff.fit(task="timeseries", data=folder / "series.csv", out=folder / "run", **options)


@pytest.fixture(scope="module")
def forecast(tmp_path_factory):
    return fit_series(tmp_path_factory.mktemp("forecast"), recipe="released")


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return fit_series(tmp_path_factory.mktemp("study"), holdout_domain="all", environments="domains")


def test_a_trained_model_is_not_trained_again(table):
    rows = invdiff.load(table.path, Mixture(0.95)).sample(FORMULA, 400, delta=0)
    assert (rows[FORMULA] > 0).mean() == pytest.approx(0.95, abs=0.05)
    assert rows[SCRIPT].mean() == pytest.approx(2, abs=0.1)


def test_no_tie_is_claimed_for_a_label_that_samples_do_not_show(table):
    data, style, shelf = table.headline()[:3]
    assert data.startswith("Your label 'style' follows the prompt")
    assert style.startswith("The model ties its prompts to style")
    assert shelf.startswith("The figures for shelf say little")


def test_no_bias_figure_is_stated_for_an_untrained_model(bars, fitted, tmp_path):
    run = invdiff.audit(bars, backbone="mini", base_steps=1, attributes="ground", out=tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "no better than chance" in run.headline()[-1]
    assert "it gives" not in page and "By prompt" not in page
    assert ["Bias in ground (0 is even)", "not stated", ""] in run.evaluation.rows(guided=False)
    assert not fitted.evaluation.formless


def test_forecast_headlines_name_the_hard_period(forecast, study):
    assert f"It is worst on {FORMULA}" in forecast.headline()[0]
    assert f"to forecast unseen is {FORMULA}" in study.headline()[0]
    values = pd.read_csv(forecast.manifest.settings.data)[FORMULA]
    tested = values[366 : 366 + 7 * ((500 - 366) // 7)]
    changes, errors = values.diff(7)[7:366].to_numpy(), values.diff(7)[tested.index]
    expected = sum(crps_ensemble(error, np.hstack([changes, -changes])) for error in errors) / tested.sum()
    naive = forecast.evaluation["crps_baseline"].sel(baseline="last season")
    assert float(naive) == pytest.approx(expected, rel=0.03)
    margins = forecast.evaluation["crps_margin_by_domain"].sel(model="base")
    assert margins.sel(domain=FORMULA) > margins.sel(domain="plain") > 0


def test_no_spreadsheet_cell_is_a_formula(image, table, forecast, tmp_path):
    table.sample(out=tmp_path / "rows")
    forecast.forecast(out=tmp_path / "quantiles.csv")
    files = [tmp_path / "rows/samples.csv", tmp_path / "quantiles.csv"]
    for path in [*files, *(run.path / "environments.csv" for run in (image, table, forecast))]:
        cells = [cell for row in csv.reader(path.read_text(encoding="utf-8").splitlines()) for cell in row]
        assert any("=" in cell for cell in cells), path
        assert not any(cell.startswith(("=", "+", "@")) for cell in cells), path


@pytest.fixture(scope="module")
def browser():
    if not (CHROMIUM and DRIVER):
        pytest.skip("These tests need Chromium and its driver: apt-get install chromium chromium-driver")
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    # Chromium's sandbox cannot start as root, which CI is. The last flag keeps the browser off the network.
    for flag in ("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        yield driver


def visit(browser, run, width=1280):
    screen = {"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": width < 600}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    browser.get((run.path / "report.html").resolve().as_uri())


def each(browser, selector, member="innerText"):
    return browser.execute_script(f"return [...document.querySelectorAll('{selector}')].map(one => one.{member})")


PROMPTED = ["Training samples in each", "Samples before", "Metrics", "By prompt", "Settings"]
HEADINGS = {
    "image": ["Finding: something that shows in", "Your label 'ground'", *PROMPTED],
    "table": ["Your label 'style'", "Means in each", *PROMPTED],
    "audit": ["Finding: something that shows in", "Your label 'ground'", "Settings"],
    "forecast": ["Examples from each", "Domain × environment", "Forecasts", "CRPS by domain", "Settings"],
    "study": ["Error by length", "CRPS on each domain", "Settings"],
}


@pytest.mark.parametrize("width", [1280, 360])
@pytest.mark.parametrize("kind", HEADINGS)
def test_the_page_in_a_browser(browser, request, kind, width, tmp_path_factory):
    run = request.getfixturevalue(kind)
    visit(browser, run, width)
    assert each(browser, "html", "scrollWidth")[0] <= width
    assert each(browser, "p")[0] == run.headline()[0]
    headings = iter(each(browser, "h2"))
    assert all(any(heading.startswith(wanted) for heading in headings) for wanted in HEADINGS[kind])

    (text,) = each(browser, "body")
    assert "statistical clusters, not demographic labels" in text
    assert "±" in text or "95% interval" in text
    assert str(tmp_path_factory.getbasetemp()) not in browser.page_source
    assert set(PROMPTS) <= set(each(browser, "tbody th"))
    assert not each(browser, "script, link, iframe, a")
    assert min(each(browser, "img", "naturalWidth")) > 200
    assert set(each(browser, "img", "src.slice(0, 5)")) == {"data:"}
    assert not browser.get_log("browser")


def test_empty_cells_are_marked(browser, image, table):
    visit(browser, table)
    assert each(browser, "td.empty") == ["empty"]
    assert each(browser, "td.empty", "parentElement.cells[0].innerText") == [FORMULA]
    visit(browser, image)
    assert not each(browser, "td.empty")
