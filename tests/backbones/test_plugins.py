"""Users' backbones: the contract, the example package once installed, the guide's code, and the table reader."""

import copy
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from diffusers import DDIMScheduler
from torch import nn
from typer.testing import CliRunner

import invdiff
from benchmarks.pretrained.small_model import untrained_pipeline
from invdiff.backbones import plugins
from invdiff.backbones.cosine import CosineDenoiser
from invdiff.backbones.forecast.pytorch_ts import import_timegrad
from invdiff.backbones.mini import Mini, PictureDenoiser
from invdiff.backbones.pretrained.model import Pretrained
from invdiff.denoiser import Budget, Denoiser, Guide, PromptEncoder
from invdiff.engine.hardware import seeded
from invdiff.readers.series.sources import read_panel
from invdiff.settings.series import Reading
from invdiff.settings.tables import TableSettings
from invdiff.tasks.table.rows import Rows
from invdiff.tasks.timeseries import plan
from invdiff.tasks.timeseries.bases import FORECASTERS
from invdiff.tasks.timeseries.inputs import Inputs
from invdiff.tasks.timeseries.windows import Cutter
from invdiff.testing import BackboneContract
from invdiff_cli.main import app
from tests import ROOT

EXAMPLE = ROOT / "examples/invdiff-flow"
GUIDE = (ROOT / "docs/backbones.md").read_text(encoding="utf-8")
BACKBONE, CONTRACT, FITTING, *_ = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)
Flow = runpy.run_path(str(EXAMPLE / "invdiff_flow/__init__.py"))["Flow"]
FRUIT = runpy.run_path(str(EXAMPLE / "invdiff_flow/fruit.py"))
exec(CONTRACT)  # It defines TestFlow, which pytest collects.


class TestDefaultGuides(BackboneContract):
    shape = (5,)

    def make(self):
        exec(BACKBONE, names := {"__name__": "guide"})
        return names["Flow"](self.shape, 3)


class TestDefaultGuidesOfPictures(BackboneContract):
    shape = (3, 8, 8)

    def make(self):
        return type("Bare", (Mini,), {"build_guide": Denoiser.build_guide, "build_copy": Denoiser.build_copy})(8, 3)


@pytest.mark.parametrize("rows", [2, 3, 4])
def test_the_default_guide_steers_each_sample_wherever_a_model_puts_its_batch(rows):
    class Sideways(Flow):
        build_copy = Denoiser.build_copy

        def predict(self, noisy, level, conditions):
            return self.cell(noisy.T[..., None])[..., 0].T

    model = Sideways((3,), 2)
    model.cell = nn.Linear(1, 1)
    guide, noisy, codes = model.build_copy(2), torch.zeros(rows, 3), torch.eye(2)[torch.arange(rows) % 2]
    guide.encoder[-1].data = torch.tensor([[10.0], [20.0]])
    shifts = guide(noisy, torch.ones(rows), torch.zeros(rows), codes) - model.predict(noisy, None, None)
    torch.testing.assert_close(shifts, (codes @ guide.encoder[-1]).expand(-1, 3))


class TestMini(BackboneContract):
    shape = (3, 8, 8)

    def make(self):
        return Mini(8, 3)


@cache
def tiny_pipeline():
    with seeded(0):
        return untrained_pipeline(["a cat", "a dog"], 8, widths=(32, 32))


class TestPretrained(BackboneContract):
    def make(self):
        model = Pretrained(copy.deepcopy(tiny_pipeline()), balanced=True)
        model.texts.number(["a cat", "a dog"])
        return model

    def examples(self, model):
        return torch.randn(4, *model.shape), model.texts.number(["a cat", "a dog"] * 2)


class TestTimeGrad(BackboneContract):
    takes_environments, name = False, "timegrad"
    values = np.random.default_rng(0).normal(10, 2, (400, 3))
    panel = read_panel(pd.DataFrame(values, pd.date_range("2020-01-01", periods=400, freq="30min")), Reading())
    inputs = Inputs.of(panel, 4, None, [])

    def make(self):
        return FORECASTERS[self.name](plan.layout_for(self.panel, self.inputs, 4))

    def examples(self, model):
        places = np.array([[0, origin] for origin in range(300, 308)])
        return model.encode(Cutter(model, self.inputs, self.panel).cut(places, self.panel.observed))


class TestHorizon(TestTimeGrad):
    name = "horizon"


class TestImportedTimeGrad(TestTimeGrad):
    def make(self):
        return import_timegrad(ROOT / "tests/data/pytorch_ts")


def with_fault(**members):
    return type("Faulty", (Flow,), members)


def unsaved_offset(self, shape, prompt_count):
    Flow.__init__(self, shape, prompt_count)
    offset = torch.randn(())
    self.body.register_forward_hook(lambda module, inputs, output: output + offset)


def deaf_copy(self, code_size):
    guide = Flow.build_copy(self, code_size)
    guide.encoder.forward = lambda conditions, codes: guide.encoder.prompts(conditions)
    return guide


def other_schedule(self):
    scheduler = DDIMScheduler(beta_end=0.002, prediction_type="v_prediction")
    scheduler.set_timesteps(20)
    return scheduler


@pytest.mark.parametrize(
    ("members", "test", "message"),
    [
        ({"loss": lambda self, *pair: nn.functional.mse_loss(*pair[:2])}, "shapes", "one value a sample"),
        ({"add_noise": lambda self, x, noise, t: noise.lerp(x, t[:, None])}, "level_one", "keep the sample"),
        ({"target": lambda self, clean, noise, level: noise}, "the_scheduler", "sampling (misses|strays)"),
        (
            {"add_noise": CosineDenoiser.add_noise, "target": CosineDenoiser.target, "scheduler": other_schedule},
            "the_scheduler",
            "strays from add_noise",
        ),
        ({"predict": lambda self, x, *rest: Flow.predict(self, x - x.mean(0), *rest)}, "a_prediction", "not mix"),
        ({"build_guide": lambda self, size, codes: self.build_copy(codes)}, "new_guides", "start at zero"),
        ({"build_copy": lambda self, codes: self.build_guide(1, codes)}, "new_guides", "start equal"),
        ({"build_copy": lambda self, n: Guide(PromptEncoder(self.prompts, n), self.body)}, "guides", "share no"),
        ({"build_copy": deaf_copy}, "guides", "use the codes"),
        ({"__init__": unsaved_offset}, "the_weights", "whole model"),
        ({"summarise": lambda self, clean: {"mean": clean.mean(1)}}, "views", "mean must be"),
    ],
)
def test_the_contract_names_each_fault(members, test, message):
    contract = type("Contract", (BackboneContract,), {"backbone": with_fault(**members), "shape": (5,)})()
    (name,) = (name for name in dir(contract) if name.startswith(f"test_{test}"))
    with pytest.raises(AssertionError, match=message):
        getattr(contract, name)()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The example, installed by pip from a copy, which takes the build's litter."""
    folder = tmp_path_factory.mktemp("flow")
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", folder / "site"]
    source = shutil.copytree(EXAMPLE, folder / "source")
    subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True)
    return folder / "site"


@pytest.fixture
def installed(site, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(site)
    monkeypatch.chdir(tmp_path)


def test_a_backbone_needs_four_methods_and_few_lines():
    assert Denoiser.__abstractmethods__ == {"add_noise", "target", "predict", "scheduler"}
    assert len(BACKBONE.splitlines()) < 30


def test_the_guides_code_removes_the_planted_shortcut(installed):
    names = {"__name__": "guide"}
    exec(BACKBONE + FITTING, names)
    run, rows = names["run"], names["rows"]
    assert FRUIT["bias"](run.sample(num=500, delta=0)) > 0.8
    assert FRUIT["bias"](rows) < 0.06
    assert FRUIT["fidelity"](rows) > 0.9
    pd.testing.assert_frame_equal(rows, run.sample(num=500))
    assert set(re.findall(r"(\w+) \(on average", run.findings[1])) == {"temperature", "humidity"}
    with pytest.raises(invdiff.InvdiffError, match=r"'guide\.Flow' is not installed"):
        invdiff.load("runs/fruit")


def test_the_guides_commands_find_the_installed_backbone(installed):
    making, fitting, sampling = map(shlex.split, re.search(r"```sh\n(.*?)```", GUIDE, re.DOTALL)[1].splitlines())
    with Path(making[-1]).open("w") as file:
        subprocess.run([sys.executable, sys.path[0] + f"/{making[2].replace('.', '/')}.py"], stdout=file, check=True)
    printed = CliRunner().invoke(app, [*fitting[1:], "--base-steps", "150", "--steps", "150", "--json"])
    in_data, in_model = json.loads(printed.stdout)["headline"][:2]
    assert "follows the prompt" in in_data and "ties its prompts" in in_model
    assert CliRunner().invoke(app, sampling[1:]).exit_code == 0
    apples = pd.read_csv("apples/samples.csv")
    assert len(apples) == 100
    assert FRUIT["bias"](apples) < 0.15

    import invdiff_flow

    assert plugins.name_of(invdiff_flow.Flow) == "flow"


class Pictures(CosineDenoiser, PictureDenoiser):
    """An MLP over pixels."""

    budget = Budget(trial_samples=100)
    scheduler, step_options = Mini.scheduler, Mini.step_options

    def __init__(self, shape, prompt_count):
        super().__init__()
        self.flow = Flow([shape.numel()], prompt_count)
        self.flow.body.register_forward_pre_hook(lambda _, inputs: (inputs[0].flatten(1), *inputs[1:]))
        self.flow.body.register_forward_hook(lambda _, inputs, output: output.view(-1, *shape))

    def predict(self, noisy, level, conditions):
        return self.flow.predict(noisy, level, conditions)

    def build_guide(self, size, code_size):
        raise NotImplementedError

    def build_copy(self, code_size):
        return self.flow.build_copy(code_size)


def test_an_image_backbone_is_debiased_saved_and_loaded(bars, tmp_path):
    run = invdiff.fit(task="image", backbone=Pictures, data=bars, out=tmp_path, base_steps=150, steps=150)
    before, after = (np.stack(run.sample("=1+1", 100, delta=delta)).astype(int) for delta in (0, None))
    red = [np.mean((one[..., 0] - one[..., 2]).mean((1, 2)) > 0) for one in (before, after)]
    assert red[0] < 0.25
    assert red[1] == pytest.approx(0.5, abs=0.1)
    assert np.array_equal(np.stack(invdiff.load(tmp_path, Pictures).sample("=1+1", 100)), after)


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        ("flowing", "Unknown backbone 'flowing'"),
        (nn.Linear, "not a subclass"),
        (Denoiser, "must define add_noise, predict, scheduler, target"),
        (with_fault(__init__=lambda self: None), r"must take \(shape, prompt_count\)"),
        (with_fault(predict=lambda self, noisy, *_: noisy[:, :1]), r"predicts the shape \[1\]"),
        (Flow([4], 4), r"samples of shape \[5\]"),
        (Flow([5], 3), "under 4 prompts"),
    ],
)
def test_a_backbone_that_cannot_work_is_refused_at_once(backbone, message, tmp_path):
    with pytest.raises(invdiff.InvdiffError, match=message):
        invdiff.fit(task="table", backbone=backbone, data=FRUIT["fruit_table"](80), out=tmp_path / "run")
    assert not any(tmp_path.iterdir())


def read(folder, text, **options):
    (folder / "table.csv").write_text(text, encoding="utf-8")
    settings = TableSettings.parse({"backbone": Flow, **options})
    rows = Rows.read(str(folder / "table.csv"), settings.caption_column)
    names = rows.value_columns(settings)
    return dict(zip(names, rows.values(names, settings.decimal).T.tolist(), strict=True))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Prompt,Mass kg\na,1.5\nb,1234\n", {}),
        ("\ufeffA title\n\nPrompt;Mass kg\na;1,5\nb;1.234\n;\n", {}),
        ('Prompt,Mass kg\na,1.5\nb,"1,234"\n', {}),
        ("Prompt;Mass kg\na;1,500\nb;1.234\n", {"decimal": ","}),
        (",kind,id,Mass kg\n0,a,x,1.5\n1,b,y,1234\n", {"caption_column": "Kind", "ignore": "ID"}),
    ],
)
def test_tables_as_people_save_them(text, options, tmp_path):
    assert read(tmp_path, text, **options) == {"Mass kg": [1.5, 1234]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prompt;x\na;1,500\nb;2,250\n", "--decimal"),
        ("prompt,x\na,1,5\nb,2\n", "line 2 has more fields"),
        ("prompt,x\na,1\nb,n/a\n", "no 'x' in data row 2"),
        ("prompt,x\na,1\na,2\nb,inf\n", r"row 3 \(inf\)"),
        ("prompt,x,place\na,1,north\nb,2,south\n", "'place' holds text.*--ignore"),
        ("kind,x\na,1\nb,2\n", "--caption-column"),
    ],
)
def test_doubtful_tables_get_a_message(text, message, tmp_path):
    with pytest.raises(invdiff.InvdiffError, match=message):
        read(tmp_path, text)


def test_a_constant_column_and_a_row_of_totals_are_refused(tmp_path):
    table = FRUIT["fruit_table"](80)
    with pytest.raises(invdiff.InvdiffError, match="'year' never changes"):
        invdiff.fit(task="table", backbone=Flow, data=table.assign(year=2020.1), out=tmp_path)
    table.loc[80] = ["Total", *table.iloc[:, 1:].sum()]
    with pytest.raises(invdiff.InvdiffError, match="remove: 'Total'"):
        invdiff.fit(task="table", backbone=Flow, data=table, out=tmp_path)
