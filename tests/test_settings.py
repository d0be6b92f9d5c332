"""An option is written once, and the command line, Python and type checkers all know it."""

import inspect
import os
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import invdiff
from invdiff.settings.images import ImageSettings
from invdiff.settings.series import SeriesSettings
from invdiff.settings.tables import TableSettings
from invdiff_cli.commands import COMMANDS as BUILT
from invdiff_cli.main import COMMANDS, app
from tests import DATA, ROOT

PROGRAM = """
from pathlib import Path
import invdiff

images = invdiff.fit(task="image", backbone="mini", data=Path("a"), attributes="place", shares="a=1", steps=3)
images.sample("cat", 4, out="b")[0].save("c.png")
invdiff.fit(task="timeseries", backbone="horizon", holdout_domain=3).model
invdiff.audit("a", environments=["a=b|c"]).manifest.account
invdiff.load("run").forecast("a.csv", timezone="UTC")
invdiff.fit(task="image", backbone="mini", stesp=3)  # wrong
invdiff.fit(task="image", backbone="mini", steps="many")  # wrong
invdiff.fit(task="table", backbone="flow", horizon=3)  # wrong
invdiff.load("run").evaluate(fdi="inception")  # wrong
invdiff.load("run").smaple()  # wrong
"""


def flags(command):
    return set(re.findall(r"^  (--[\w-]+)", CliRunner().invoke(app, [command, "--help"]).output, re.MULTILINE))


@pytest.mark.parametrize("command", BUILT)
def test_help_has_an_example_that_uses_its_own_options(command):
    assert f"invdiff {COMMANDS[command][1]}" in CliRunner().invoke(app, [command, "--help"]).output
    assert set(re.findall(r"--[\w-]+", COMMANDS[command][1])) <= flags(command)


def test_fit_takes_every_setting_and_an_audit_shows_only_its_own():
    fields = {*ImageSettings.model_fields, *TableSettings.model_fields, *SeriesSettings.model_fields}
    assert len(flags("fit") - {"--config", "--json", "--help"}) == len(fields)
    assert {"--encoder", "--keep"} <= flags("audit") and not {"--steps", "--horizon"} & flags("audit")


def test_a_run_shows_its_options_and_refuses_another_tasks_commands():
    run = invdiff.load(DATA / "format-1/horizon")
    assert list(inspect.signature(run.forecast).parameters)[:2] == ["data", "at"]
    with pytest.raises(invdiff.InvdiffError, match="cannot sample"):
        run.sample()
    with pytest.raises(invdiff.InvdiffError, match="--fid is for images"):
        run.evaluate(fid="inception")


def test_none_is_the_default_and_help_shows_the_options():
    assert SeriesSettings.parse({"backbone": "horizon", "log_with": None, "overwrite": None}).log_with == []
    assert {"task", "backbone", "horizon", "keep"} <= set(inspect.signature(invdiff.fit).parameters)
    with pytest.raises(invdiff.InvdiffError, match="Did you mean steps"):
        invdiff.fit(task="timeseries", backbone="horizon", stepz=3)


def test_mypy_knows_each_option(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py"]
    output = subprocess.run(command, cwd=ROOT, env=os.environ | {"MYPYPATH": str(ROOT)}, capture_output=True, text=True)
    faulty = {int(number) for number in re.findall(r"program.py:(\d+): error", output.stdout)}
    assert faulty == {number for number, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
