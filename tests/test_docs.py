import re

import numpy as np
import pandas as pd
import pytest

from invdiff.backbones import mini
from invdiff.denoiser import Budget
from invdiff.encoders.words.catalogue import Catalogue
from tests import ROOT
from tests.toy import Mixture, mixture_data


def example(page, number=0):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL)[number]


def test_the_readme_example(bars, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(mini, "default_training_steps", lambda side: 20)
    monkeypatch.setattr(mini.Mini, "budget", Budget(batch_size=16, trial_samples=200))
    (tmp_path / "FOLDER").symlink_to(bars)
    names = {}
    exec(example("README.md"), names)
    assert len(names["images"]) == 32
    assert names["run"].has_guide


def test_the_audit_example(bars, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "FOLDER").symlink_to(bars)
    exec(example("docs/audit.md"), {})
    assert capsys.readouterr().out.startswith("found\n")
    page = (ROOT / "docs/audit.md").read_text(encoding="utf-8")
    (tmp_path / "mine.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    assert {"gender", "tableware", "ruler"} <= set(Catalogue.read("mine.toml").entries)


def test_the_backbone_example():
    data, _ = mixture_data(0.95)
    names = {"model": Mixture(0.95), **vars(data)}
    exec(example("docs/backbones.md", -1), names)
    assert ((names["generated"][:, 1] > 0) == data.prompts[:100]).float().mean() == pytest.approx(0.5, abs=0.1)


def test_the_forecasting_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"day": pd.date_range("2020-01-01", periods=300), "sales": np.arange(300) % 7}).to_csv("demand.csv")
    names = {}
    exec(example("docs/forecasts.md"), names)
    assert names["samples"].median("sample").values.ravel() == pytest.approx(np.arange(300, 307) % 7, abs=0.2)
    exec(example("docs/forecasts.md", 1), names)
    assert names["predictor"].prediction_length == 7
