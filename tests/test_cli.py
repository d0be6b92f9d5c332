import json
import re
import shlex
import subprocess
import sys
from importlib.metadata import version

import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import invdiff
from invdiff_cli.main import main
from tests import ROOT
from tests.brief import IMAGES, STEPS, shorten

FIT = "fit --task image --backbone mini"


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["invdiff", *shlex.split(line)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return stopped.value.code or 0, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return run


def test_help_imports_nothing_heavy():
    arguments = [sys.executable, "-X", "importtime", "-c", "from invdiff_cli.main import main; main()", "--help"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert "evaluate" in done.stdout
    assert not any(name in done.stderr for name in ("torch", "pydantic", "pandas"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit --nonsense", "--nonsense"),
        ("fit --task image", "--backbone"),
        ("fit --task audio --backbone mini --data one", "audio"),
        ("fit --task image --backbone huge --data one", "huge"),
        (FIT, "--data"),
        (f"{FIT} --data one --steps 0", "steps"),
        (f"{FIT} --data one --delta nan", "delta"),
        (f"{FIT} --data one --recipe best", "recipe"),
        (f"{FIT} --data one --environments 1", "from 2"),
        (f"{FIT} --data one --full --guide-size 1", "guide_size"),
        (f"{FIT} --data one --out one/run", "inside the input"),
        (f"{FIT} --data nowhere", "not a folder"),
        (f"{FIT} --data empty", "no images"),
        (f"{FIT} --data one", "1 image"),
        (f"{FIT} --data BARS --environments place", "no column 'place'"),
        (f"{FIT} --data BARS --environments 64", "too few for 64"),
        (f"{FIT} --data BARS --out one/cat/a.png/run", "a.png"),
        (f"{FIT} --data BARS --log-with abacus", "'abacus' is not installed"),
        ("fit --config nowhere.toml", "nowhere.toml"),
        ("evaluate empty", "not a run folder"),
        ("sample RUN --out out --prompt dog", "'dog'"),
        ("sample RUN --out out --num 0", "num"),
        ("sample RUN --out out --num 999999999", "limit"),
    ],
)
def test_bad_input_gets_one_line(command, tmp_path, bars, fitted, line, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "one/cat").mkdir(parents=True)
    Image.new("RGB", (8, 8)).save(tmp_path / "one/cat/a.png")
    status, _, error = command(line.replace("BARS", str(bars)).replace("RUN", str(fitted.path)))
    assert status != 0
    (only,) = error.splitlines()
    assert message in only
    assert sorted(path.name for path in tmp_path.iterdir()) == ["empty", "one"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps: 5", "not a TOML file"),
        ("stesp = 5", "'stesp' is not a setting"),
        ("overwrite = true", "'overwrite' is not a setting"),
        ("out = 5", "'out' must be text"),
        ("prompts = 5", "'prompts' must be text"),
        ('backbone = ["mini"]', "'backbone' must be text"),
        ('steps = "many"', "steps"),
        ("base-steps = 1\nbase_steps = 2", "two spellings"),
    ],
)
def test_a_bad_settings_file_gets_one_line(command, tmp_path, bars, text, message):
    (tmp_path / "fit.toml").write_text(text)
    status, _, error = command(f"{FIT} --data {bars} --config fit.toml")
    assert status != 0
    (only,) = error.splitlines()
    assert message in only


def test_a_scripted_fit_takes_flags_over_its_file_prints_only_json_and_logs(command, tmp_path, bars, monkeypatch):
    shorten(monkeypatch)
    settings = IMAGES | {"data": str(bars), "seed": 7, "attribute": ["batch"], "log-with": "tensorboard"}
    lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    (tmp_path / "fit.toml").write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")
    status, output, error = command("fit --config fit.toml --seed 0 --steps 3 --json")
    assert (status, error) == (0, "")
    printed = json.loads(output)
    used = invdiff.load(printed["run"]).manifest.settings
    assert (used.seed, used.steps, used.base_steps, used.attributes) == (0, 3, STEPS, ["batch"])

    events = EventAccumulator("runs/fit/logs/invdiff").Reload()
    assert [len(events.Scalars(f"loss/Training the {name}")) for name in ("base", "guide")] == [STEPS, 3]
    bias = printed["evaluation"]["metrics"]["bias_batch"]["after"]
    assert events.Scalars("metrics/bias_batch")[0].value == pytest.approx(bias)
    assert json.loads(command("sample runs/fit --num 2 --out out --json")[1]) == {"out": "out", "samples": 4}


def test_the_documented_settings_file_and_tracker(command, tmp_path, bars, monkeypatch):
    shorten(monkeypatch)
    page = (ROOT / "docs/operations.md").read_text(encoding="utf-8")
    (tmp_path / "fit.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1].replace("place", "ground"))
    (tmp_path / "photos").symlink_to(bars)
    for line in re.findall(r"^invdiff (fit .*)", page, re.MULTILINE):
        assert command(f"{line} --base-steps 2 --steps 2 --recipe released --environments ground")[0] == 0
    assert invdiff.load("runs/fit").manifest.settings.seed == 1
    assert list(tmp_path.glob("runs/mine/logs/*/events.*"))


def test_version(command):
    assert command("--version") == (0, f"invdiff {version('invdiff')}\n", "")


@pytest.mark.parametrize(("typed", "completed"), [("fore", "forecast"), ("fit --holdout", "--holdout-domain")])
def test_shell_completion(command, monkeypatch, typed, completed):
    monkeypatch.setattr(sys.modules["__main__"], "__package__", None)
    monkeypatch.setenv("_INVDIFF_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"invdiff {typed}")
    monkeypatch.setenv("COMP_CWORD", str(len(typed.split())))
    assert command("")[1].split() == [completed]


def test_audit_reports_and_trains_no_guide(command, bars):
    status, output, _ = command(f"audit --task image --backbone mini --data {bars} --base-steps 5")
    assert status == 0
    assert "2 environments" in output
    assert "Bias in" not in output
    assert not invdiff.load("runs/audit").has_guide


def test_fit_sample_and_evaluate(command, bars, tmp_path):
    options = "--recipe released --environments ground --base-steps 5 --steps 5 --out run"
    assert command(f"{FIT} --data {bars} {options}")[0] == 0
    assert invdiff.load("run").manifest.guide.delta == 0.5
    assert command("sample run --prompt =1+1 --num 3 --out out")[0] == 0
    assert len(list(tmp_path.glob("out/*.png"))) == 3
    assert "Bias in ground" in command("evaluate run --num 10 --attribute ground")[1]


def test_fit_forecast_and_evaluate_on_the_built_in_sample(command, tmp_path):
    options = "--holdout-domain 3 --base-steps 20 --steps 5 --test-from 2014-12-01 --out run"
    status, output, _ = command(f"fit --task timeseries --backbone horizon {options}")
    assert status == 0
    assert "built-in sample" in output
    assert "March (held out)" in output
    assert command("forecast run --at 2014-06-01 --at 2014-06-02 --out out.csv")[0] == 0
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 1 + 2 * 48
    assert "worst domain" in command("evaluate run --num 10")[1]
    assert "another task" in command("sample run --out out")[2]


def test_demo_finds_the_planted_backgrounds_and_measures_them(command, monkeypatch):
    """How well the whole demo debiases is for benchmarks/demo.py."""
    shorten(monkeypatch)
    status, output, _ = command(f"demo --base-steps {STEPS} --steps {STEPS}")
    assert status == 0
    assert "Bias in background" in output
    run = invdiff.load("runs/demo")
    truth = run.examples().factor("background").labels
    assert (run.factors[0].labels == truth).float().mean().sub(0.5).abs() > 0.49
