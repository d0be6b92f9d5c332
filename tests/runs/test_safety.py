"""No command loses or pollutes a user's files, gives a path away, or mixes two runs."""

import json
import re
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

import invdiff
from invdiff import InvdiffError
from invdiff.readers.images.layouts import list_images
from invdiff.readers.text import as_cell, from_cell
from tests.brief import IMAGES, SETTINGS, shorten
from tests.conftest import PROMPTS
from tests.toy import Mixture, mixture_data

SERIES = SETTINGS | {"task": "timeseries", "backbone": "horizon", "environments": "domains"}


@pytest.fixture(autouse=True)
def _brief(monkeypatch, tmp_path):
    shorten(monkeypatch)
    monkeypatch.chdir(tmp_path)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture
def data(bars, tmp_path):
    return shutil.copytree(bars, tmp_path / "project/secret-photos")


@pytest.fixture
def run(data):
    return invdiff.fit(**IMAGES, data=data, out="project/run")


def write_series(path, name="sales"):
    values = np.arange(200) % 7 + np.random.default_rng(0).random(200)
    pd.DataFrame({"day": pd.date_range("2020-01-01", periods=200), name: values}).to_csv(path, index=False)
    return path


@pytest.fixture
def forecaster():
    return invdiff.fit(**SERIES, data=write_series("secret-history.csv"), out="run")


def test_no_output_meets_an_input(run, data, tmp_path):
    (tmp_path / "alias").symlink_to(data)
    (tmp_path / "elsewhere").mkdir()
    (data / "linked").symlink_to(tmp_path / "elsewhere")
    corrected, before = run.path / "environments.csv", contents(tmp_path)
    commands = [
        lambda: run.sample(out=data / "gen"),
        lambda: run.sample(out="alias/gen"),
        lambda: run.sample(out="elsewhere/gen"),
        lambda: run.export(data / "guide"),
        lambda: run.augment(2, out=run.path / "base-samples/more", method="sample"),
        lambda: invdiff.fit(**IMAGES | {"environments": corrected}, data=data, out=run.path, overwrite=True),
        lambda: invdiff.audit(data, out="elsewhere/audit"),
        lambda: invdiff.train_classifier(data=data, attributes="ground", features="summaries", out="alias/judge"),
    ]
    for command in commands:
        with pytest.raises(InvdiffError, match="the input"):
            command()
    assert contents(tmp_path) == before
    assert len(run.sample(out=run.path / "mine")) == 2


def test_a_forecast_replaces_neither_its_history_nor_its_run(forecaster):
    write_series("other.csv")
    before = contents(".")
    for data, out in (("other.csv", "other.csv"), (None, "secret-history.csv"), (None, "run/environments.csv")):
        with pytest.raises(InvdiffError, match="is the input"):
            forecaster.forecast(data, out=out, overwrite=True)
    assert contents(".") == before


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ({"name": "another tool"}, "not invdiff's"),
        ({"format_version": 99}, "version 99"),
        ({"format_version": 2, "task": "audio", "settings": {}}, "damaged"),
        ({"format_version": 2, "task": "timeseries", "settings": {}}, "timeseries task"),
        ({"format_version": 3, "task": "audit", "settings": {}}, "base.safetensors is not the run's own"),
    ],
)
def test_overwrite_replaces_only_a_like_runs_own_files(bars, tmp_path, manifest, message):
    (tmp_path / "run.json").write_text(json.dumps(manifest))
    for name in ("metrics.json", "forecasts.png", "base.safetensors"):
        (tmp_path / name).write_text("mine")
    before = contents(tmp_path)
    with pytest.raises(InvdiffError, match=message):
        invdiff.fit(**IMAGES, data=bars, out=tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_a_replaced_run_cannot_write_over_its_successor(run, data, forecaster):
    invdiff.fit(**IMAGES, data=data, out=run.path, overwrite=True, seed=1)
    invdiff.fit(**SERIES, data="secret-history.csv", out=forecaster.path, overwrite=True, seed=1)
    before = contents(".")
    for old in (run, forecaster):
        for action in (old.evaluate, old.headline, lambda old=old: old.export("export")):
            with pytest.raises(InvdiffError, match="no longer holds this run"):
                action()
    assert contents(".") == before


def test_a_fit_that_evaluate_completed_is_finished(bars, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("invdiff.prompted.run.evaluate", Mock(side_effect=KeyboardInterrupt))
        invdiff.fit(**IMAGES, data=bars)
    invdiff.load("runs/fit").evaluate(num=5)
    before = contents("runs/fit")
    assert invdiff.fit(**IMAGES, data=bars).path.name == "fit-2"
    assert contents("runs/fit") == before


def test_a_plain_evaluate_keeps_the_other_judges_results(run, data):
    invdiff.train_classifier(data=data, attributes="ground", features="summaries", out="judge")
    judged = run.evaluate(num=12, classifier="judge").metrics["classifier_bias_ground"]
    again = invdiff.load(run.path).evaluate(num=15)
    assert again.metrics["classifier_bias_ground"].after == judged.after
    assert again.rows()[-1][0].endswith("from 12 samples a prompt")


def test_scores_of_another_file_say_so(forecaster):
    forecaster.evaluate(data=write_series("other.csv", "visits"), num=4)
    assert invdiff.load("run").headline()[0].startswith("These scores are for other.csv: 1 series (visits)")
    assert "secret-history" not in Path("run/report.html").read_text(encoding="utf-8")
    forecaster.evaluate(num=4)
    assert forecaster.headline()[0].startswith("The base model's")


def test_a_netcdf_file_that_cannot_be_written_is_an_error_and_no_crash(forecaster):
    done = subprocess.run(
        [sys.executable, "-m", "invdiff_cli", "forecast", "run", "--num", "5000", "--out", "paths.nc"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "too large" in done.stderr) == (1, True)
    assert not Path("paths.nc").exists()


def test_a_picture_that_changed_in_place_is_noticed(run, data):
    Image.new("RGB", (8, 8), "white").save(data / "001.png")
    for action in (run.evaluate, lambda: run.augment(2, out="more", method="sample")):
        with pytest.raises(InvdiffError, match="data has changed"):
            action()


def test_holidays_are_assumed_only_for_the_australian_data(forecaster):
    assert forecaster.manifest.inputs.holidays is None
    with pytest.raises(InvdiffError, match="--holidays"):
        invdiff.fit(**SERIES, data="secret-history.csv", holdout_domain=0)
    assert invdiff.audit(**SERIES, test_from="2014-12-25").manifest.inputs.holidays == "AU"


def test_a_run_holds_no_absolute_path_and_finds_its_data_after_a_move(run, tmp_path, monkeypatch):
    assert not any(str(tmp_path).encode() in text for text in contents(run.path).values())
    alone = shutil.copytree(run.path, tmp_path / "far/away/run")
    assert invdiff.load(alone).evaluate(num=2)
    monkeypatch.setenv("INVDIFF_CACHE", str(tmp_path / "another machine"))
    (tmp_path / "project").rename(tmp_path / "moved")
    assert invdiff.load("moved/run").evaluate(num=2)


def test_an_export_samples_as_the_run_does_and_names_nothing_of_its_data(data, tmp_path):
    labels = pd.read_csv(data / "metadata.csv").rename(columns={"ground": "environment"})
    labels.to_csv("secret-labels.csv", index=False)
    run = invdiff.fit(**IMAGES | {"recipe": "auto", "environments": "secret-labels.csv"}, data=data, out="run")
    assert b"from the training data" in (run.path / "report.html").read_bytes().partition(b'class="headline"')[0]
    files = contents(run.export("guide"))
    assert {path.name for path in files} == {
        "README.md",
        "base.safetensors",
        "guidance.safetensors",
        "metrics.json",
        "run.json",
    }
    assert not any(word in text for text in files.values() for word in (b"secret", b".png", str(tmp_path).encode()))
    card = files[Path("guide/README.md")].decode()
    assert "follows the prompt" in card and "Prompt fidelity" in card and "<script>" not in card

    shutil.rmtree(data)
    exported = invdiff.load("guide")
    assert np.array_equal(exported.sample(num=2), run.sample(num=2))
    with pytest.raises(InvdiffError, match="is an export"):
        exported.evaluate()


def test_an_exported_forecaster(forecaster):
    forecaster.evaluate(data=write_series("secret-too.csv"), num=4)
    assert not any(b"secret" in text for text in contents(forecaster.export("guide")).values())
    exported = invdiff.load("guide")
    assert exported.forecast("secret-history.csv", num=4).equals(forecaster.forecast(num=4))
    with pytest.raises(InvdiffError, match="--data"):
        exported.forecast()


def test_a_tables_report_holds_no_row_and_a_changed_value_is_noticed():
    data, styles = mixture_data(0.9, 200)
    table = pd.DataFrame(data.samples, columns=["a", "b"]).assign(text=data.prompts, style=styles)
    table.loc[:3, "a"] = 777
    options = {"task": "table", "backbone": Mixture(0.9), "environments": "style", "steps": 1}
    run = invdiff.audit(table, out="run", **options)
    assert ">777<" not in Path("run/report.html").read_text(encoding="utf-8")
    with pytest.raises(InvdiffError, match="data has changed"):
        run.evaluate(data=table.assign(b=table.b + 1))


def test_captions_stay_text_and_reach_a_trainer_exactly(run):
    run.sample(PROMPTS, out="both")
    assert not Path("both/metadata.csv").exists()
    assert [json.loads(line)["text"] for line in Path("both/metadata.jsonl").read_text().splitlines()] == PROMPTS
    assert list_images(Path("both")).captions(None) == PROMPTS
    run.sample(PROMPTS[0], out="plain")
    assert list(pd.read_csv("plain/metadata.csv")["text"]) == PROMPTS[:1]


def test_an_export_keeps_two_label_files_apart_and_its_prompts_whole(bars):
    data = shutil.copytree(bars, "1+1.v2")
    table = pd.read_csv(bars / "metadata.csv").replace({"text": {PROMPTS[1]: "logo 1+1.v2"}})
    table.to_csv(Path(data, "metadata.csv"), index=False)
    for column in ("ground", "batch"):
        table.rename(columns={column: "environment"}).to_csv(f"secret-{column}.csv", index=False)
    files = {"recipe": "auto", "environments": ["secret-ground.csv", "secret-batch.csv"]}
    run = invdiff.fit(**IMAGES | files, data=data, out="run")
    exported = invdiff.load(run.export("guide"))
    assert len(exported.tables()) == len(run.tables()) == 3
    card = Path("guide/README.md").read_text(encoding="utf-8")
    assert "logo 1+1.v2 " in card and "secret" not in card


def test_other_values_under_the_fitted_files_name_are_noticed(forecaster, caplog):
    table = pd.read_csv("secret-history.csv")
    table.assign(sales=table.sales + 9000).to_csv("secret-history.csv", index=False)
    forecaster.forecast(num=4)
    assert "no longer holds the values" in caplog.text
    assert "as it is now" in forecaster.evaluate(num=4).attrs["scored_on"]


def test_a_run_survives_a_change_of_folder(run, monkeypatch):
    before = run.headline()
    monkeypatch.chdir("project")
    assert run.headline() == before


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text("=+-@;\t1a "))
def test_no_part_of_a_cell_is_a_formula_and_it_reads_back(text):
    assert not any(re.match(r"[=@]|[+-](?!\d+$)", part) for part in re.split("[;\t]", as_cell(text)))
    assert from_cell(as_cell(text)) == text
