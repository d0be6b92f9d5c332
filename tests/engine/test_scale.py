"""The paths that large data takes, with their thresholds lowered."""

from functools import partial

import pytest
import torch
from sklearn.metrics import adjusted_rand_score

import invdiff
from invdiff.backbones import mini
from invdiff.data.near_copies import near_copy_rate
from invdiff.engine import storage
from invdiff.engine.hardware import seeded
from invdiff.environments import Clues, group, grouper
from invdiff.environments.views import Viewer, summary_views
from invdiff.evaluation import metrics
from invdiff.tasks.image.image_set import demo_digits
from tests.brief import IMAGES, shorten


def test_data_on_disk_gives_the_same_run(bars, tmp_path, monkeypatch):
    shorten(monkeypatch)
    invdiff.fit(**IMAGES, data=bars, out=tmp_path / "memory")
    monkeypatch.setattr(storage, "MOST_BYTES_IN_MEMORY", 1000)
    monkeypatch.setenv("INVDIFF_CACHE", str(tmp_path / "cache"))
    invdiff.fit(**IMAGES, data=bars, out=tmp_path / "disk")
    for name in ("base.safetensors", "guidance.safetensors", "metrics.json"):
        assert (tmp_path / "disk" / name).read_bytes() == (tmp_path / "memory" / name).read_bytes()
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["places"]


def test_data_that_the_disk_cannot_hold_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("INVDIFF_CACHE", str(tmp_path))
    with pytest.raises(invdiff.InvdiffError, match="free space"):
        storage.allocate([2**50])


def test_rows_that_the_grouper_did_not_examine_get_their_true_environment(monkeypatch):
    examined = []

    def search(name, view, *arguments, real=grouper.search):
        examined.append(len(view))
        return real(name, view, *arguments)

    monkeypatch.setattr(grouper, "search", search)
    monkeypatch.setattr(grouper, "ROWS_AT_ONCE", 1000)
    examples = demo_digits(0, 8)
    viewer = Viewer(partial(summary_views, mini.untrained(8, 10, 0), examples.data), most_rows=2000)
    with seeded(0):
        (factor,) = group(examples.data.prompts, Clues(), viewers=lambda order: [viewer]).factors
    assert max(examined) == 2000
    assert adjusted_rand_score(examples.columns["background"], factor.labels) > 0.99


def test_metrics_do_not_depend_on_their_batches(monkeypatch):
    with seeded(0):
        real, weights = torch.randn(1000, 16), torch.rand(1000)
        # A third are copies, of samples that occur twice and in different batches.
        generated = torch.cat([real[:100] + 0.01, torch.randn(200, 16) + 0.5])
    whole = metrics.frechet_distance(generated, real, weights)
    monkeypatch.setattr("invdiff.engine.batches.VALUES_AT_ONCE", 1)
    assert metrics.frechet_distance(generated, real, weights) == pytest.approx(whole, rel=1e-9)
    assert near_copy_rate(generated, torch.cat([real, real[:100]])) == pytest.approx(1 / 3)
