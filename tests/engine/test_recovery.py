"""Commands that are stopped, and what the next one makes of what they left."""

import errno
import math
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import invdiff
from invdiff.engine.cache import digest
from invdiff.engine.optimizer import Optimizer
from invdiff.method import sampling
from invdiff.runs.claims import UNFINISHED
from invdiff.runs.workspace import working
from tests.brief import IMAGES, SETTINGS, STEPS, shorten

RESULTS = ("base.safetensors", "guidance.safetensors", "environments.csv", "metrics.json")


def results(folder):
    return {name: (folder / name).read_bytes() for name in RESULTS}


class Steps:
    """Counts training steps, and presses Ctrl-C once `limit` of them are done."""

    def __init__(self, patch):
        self.taken, self.limit, real = 0, None, Optimizer.step

        def step(optimizer, rate):
            if self.taken == self.limit:
                raise KeyboardInterrupt
            self.taken += 1
            real(optimizer, rate)

        patch.setattr(Optimizer, "step", step)

    def interrupt(self, limit, **options):
        self.taken, self.limit = 0, limit
        with pytest.raises(KeyboardInterrupt):
            invdiff.fit(**options)

    def finish(self, **options):
        self.taken, self.limit = 0, None
        invdiff.fit(**options)
        return self.taken


@pytest.fixture(scope="module", autouse=True)
def brief():
    with pytest.MonkeyPatch.context() as patch:
        shorten(patch)
        yield


@pytest.fixture
def steps(monkeypatch):
    monkeypatch.setattr("invdiff.engine.checkpoints.LEAST_SECONDS_APART", 0)
    monkeypatch.setattr("invdiff.engine.checkpoints.TIME_SHARE", math.inf)
    monkeypatch.setattr("invdiff.engine.journal.WORTH_KEEPING", 0)
    return Steps(monkeypatch)


@pytest.fixture(scope="module")
def unbroken(brief, bars, tmp_path_factory):
    return invdiff.fit(**IMAGES, data=bars, out=tmp_path_factory.mktemp("unbroken")).path


@pytest.fixture
def options(bars, tmp_path):
    return IMAGES | {"data": bars, "out": tmp_path / "run"}


def test_images_resume_in_every_stage_and_repeat_no_step(steps, options, unbroken):
    # In the base, the guide and the judge.
    for limit in (3, STEPS, STEPS):
        steps.interrupt(limit, **options)
    assert steps.finish(**options) == STEPS - 3
    assert results(options["out"]) == results(unbroken)
    assert invdiff.load(options["out"]).has_guide
    assert not (options["out"] / UNFINISHED).exists()


def test_forecasts_resume(steps, tmp_path):
    days = pd.date_range("2020-01-01", periods=200)
    data = pd.DataFrame({"day": days, "sales": np.arange(200) % 7 + np.random.default_rng(0).random(200)})
    options = SETTINGS | {"task": "timeseries", "backbone": "horizon", "environments": "domains", "data": data}
    total = steps.finish(**options, out=tmp_path / "unbroken")
    for limit in (3, STEPS):
        steps.interrupt(limit, **options, out=tmp_path / "run")
    assert steps.finish(**options, out=tmp_path / "run") == total - 3 - STEPS
    assert results(tmp_path / "run") == results(tmp_path / "unbroken")

    steps.interrupt(3, **options, out=tmp_path / "changed")
    data.loc[50, "sales"] += 1
    assert steps.finish(**options, out=tmp_path / "changed") == total


def test_without_out_the_same_command_finds_its_folder(steps, bars, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    steps.interrupt(3, **IMAGES, data=bars)
    steps.interrupt(1, **IMAGES, data=bars, seed=1)
    assert steps.finish(**IMAGES, data=bars, seed=1) == 3 * STEPS - 1
    assert [path.parent.name for path in Path("runs").glob("*/run.json")] == ["fit-2"]


def test_a_changed_pixel_label_or_setting_reuses_only_what_it_cannot_touch(steps, options, tmp_path):
    data = options["data"] = shutil.copytree(options["data"], tmp_path / "data")
    options["overwrite"] = True
    steps.interrupt(STEPS + 3, **options)
    assert steps.finish(**options, penalty=2) == 3 * STEPS

    steps.interrupt(STEPS + 3, **options)
    with Image.open(data / "001.png") as image:
        image.putpixel((0, 0), (0, 0, 0))
        image.save(data / "001.png")
    assert steps.finish(**options) == 3 * STEPS

    steps.interrupt(STEPS + 3, **options)
    (data / "metadata.csv").write_text((data / "metadata.csv").read_text().replace(",red,", ",blue,", 1))
    assert steps.finish(**options) == 2 * STEPS  # The base never saw the labels.


def test_a_full_disk_keeps_the_last_checkpoint(steps, options, unbroken, monkeypatch):
    def flush(descriptor):
        if steps.taken == 4:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(invdiff.InvdiffError, match="disk is full"):
        patch.setattr(os, "fsync", flush)
        invdiff.fit(**options)
    assert steps.finish(**options) == 3 * STEPS - 3
    assert results(options["out"]) == results(unbroken)


def test_a_nan_loss_keeps_the_old_run_and_the_last_checkpoint(steps, options, unbroken, monkeypatch):
    shutil.copytree(unbroken, options["out"])
    with monkeypatch.context() as patch, pytest.raises(invdiff.InvdiffError, match="loss at step 4 is not finite"):
        patch.setattr(torch, "randn_like", lambda like: torch.randn(like.shape) * (math.nan if steps.taken == 3 else 1))
        invdiff.fit(**options, overwrite=True)
    assert results(options["out"]) == results(unbroken)
    assert steps.finish(**options, overwrite=True) == 3 * STEPS - 3
    assert results(options["out"]) == results(unbroken)


@pytest.mark.parametrize("damage", [lambda data: data[:-9], lambda data: data[:-1] + bytes([data[-1] ^ 1])])
def test_a_damaged_checkpoint_is_named_and_earlier_stages_are_kept(steps, options, unbroken, damage):
    steps.interrupt(STEPS + 3, **options)
    latest = max(options["out"].rglob("*.safetensors"), key=lambda path: path.stat().st_mtime_ns)
    latest.write_bytes(damage(latest.read_bytes()))
    with pytest.raises(invdiff.InvdiffError, match=f"{latest.name} is missing or damaged. Delete it"):
        steps.finish(**options)
    latest.unlink()
    assert steps.finish(**options) == 2 * STEPS
    assert results(options["out"]) == results(unbroken)


def test_a_second_writer_is_refused_and_disturbs_nothing(steps, options):
    steps.interrupt(3, **options)
    with working(options["out"], "another"), pytest.raises(invdiff.InvdiffError, match="Another process"):
        steps.finish(**options)
    assert steps.finish(**options) == 3 * STEPS - 3


@pytest.mark.parametrize("changes", [{}, {"steps": 1}])
def test_a_half_placed_run_does_not_open_and_blocks_no_fit(options, monkeypatch, changes):
    def replace(path, target, real=Path.replace):
        if target == options["out"] / "run.json":
            raise KeyboardInterrupt
        return real(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace)
        invdiff.fit(**options)
    assert (options["out"] / "base.safetensors").exists()
    with pytest.raises(invdiff.InvdiffError, match="not a run folder"):
        invdiff.load(options["out"])
    assert invdiff.fit(**options | changes).has_guide


def test_a_trackers_logs_do_not_block_the_next_try(steps, options):
    steps.interrupt(0, **options, log_with="tensorboard")
    assert steps.finish(**options, log_with="tensorboard") == 3 * STEPS


def test_sampling_resumes(steps, unbroken, tmp_path, monkeypatch):
    run, calls = invdiff.load(unbroken), []
    expected = [picture.tobytes() for picture in run.sample(num=24)]

    def denoise(*arguments, real=sampling.denoise):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr("invdiff.method.sampling.denoise", denoise)
    with pytest.raises(KeyboardInterrupt):
        run.sample(num=24, out=tmp_path / "out")
    assert not list(tmp_path.glob("out/*.png"))
    assert [picture.tobytes() for picture in run.sample(num=24, out=tmp_path / "out")] == expected
    assert len(calls) == 4  # Three batches, and the one that was stopped.


def test_a_tensor_counts_by_its_values_whatever_its_layout():
    table = torch.arange(6).view(3, 2)
    assert digest(table[1:2, 1]) == digest(torch.tensor([3])) != digest(table[:1, 1])
    assert digest(table[:, 1]) == digest(torch.tensor([1, 3, 5]))
