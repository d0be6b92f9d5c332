import json
from itertools import combinations

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import save_file

from invdiff.data.near_copies import near_copy_rate
from invdiff.data.shares import bias_floor, bias_scores
from invdiff.encoders import vgg
from invdiff.encoders.inception import layers
from invdiff.errors import InvdiffError
from invdiff.evaluation.judges.features import load_extractor
from invdiff.evaluation.metrics import covered_share, frechet_distance, kernel_distance
from tests.data.make_metric_references import KEPT, REFERENCES, features, image, weights_for

EXPECTED = json.loads(REFERENCES.read_bytes())


@given(st.lists(st.integers(0, 30), min_size=2, max_size=8).filter(sum))
def test_bias_is_the_papers_score_times_half_the_count(counts):
    values = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    paper = np.mean([abs(a - b) / sum(counts) for a, b in combinations(counts, 2)])
    (score,) = bias_scores(torch.zeros_like(values), values, len(counts))
    assert score == pytest.approx(paper * len(counts) / 2, abs=1e-6)
    assert 0 <= score <= 1 + 1e-6


@given(st.lists(st.integers(1, 20), min_size=2, max_size=6))
def test_against_wanted_shares_the_score_still_runs_from_0_to_1(counts):
    wanted, each = [one / sum(counts) for one in counts], torch.arange(len(counts))
    values = each.repeat_interleave(torch.tensor(counts))
    assert float(bias_scores(torch.zeros_like(values), values, len(counts), wanted)) == pytest.approx(0, abs=1e-6)
    assert float(bias_scores(each, each, len(counts), wanted).max()) == pytest.approx(1)


@pytest.mark.parametrize(("samples", "count"), [(1, 2), (32, 2), (128, 2), (7, 3), (500, 10)])
def test_the_floor_matches_simulation(samples, count):
    values = torch.randint(count, (4000 * samples,), generator=torch.Generator().manual_seed(0))
    simulated = bias_scores(torch.arange(4000).repeat_interleave(samples), values, count).mean()
    assert bias_floor(samples, count) == pytest.approx(float(simulated), rel=0.04)


def test_frechet_distance_matches_scipy():
    random = np.random.default_rng(0)
    a, b = (random.normal(shift, 1, (300, 5)) @ random.normal(size=(5, 5)) for shift in (0, 1))
    first, second = np.cov(a.T), np.cov(b.T)
    expected = np.sum((a.mean(0) - b.mean(0)) ** 2) + np.trace(
        first + second - 2 * scipy.linalg.sqrtm(first @ second).real
    )
    assert frechet_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(expected)


def test_frechet_weights_select_rows():
    real = torch.randn(200, 3, generator=torch.Generator().manual_seed(0))
    assert frechet_distance(real[:100], real, torch.arange(200) < 100) == pytest.approx(0, abs=1e-8)


def test_near_copies_are_counted_even_among_duplicates():
    points = torch.randn(400, 50, generator=torch.Generator().manual_seed(0))
    generated = torch.cat([points[:25] + 0.01, points[325:]])
    assert near_copy_rate(generated, points[:300].repeat(2, 1)) == 0.25


def test_distances_match_torchmetrics_and_coverage_matches_prdc():
    generated, real = features()
    assert frechet_distance(generated, real) == pytest.approx(EXPECTED["fid"])
    assert kernel_distance(generated, real) == pytest.approx(EXPECTED["kid"])
    assert covered_share(generated, real) == pytest.approx(EXPECTED["precision"])
    assert covered_share(real, generated) == pytest.approx(EXPECTED["recall"])


def test_frechet_distance_with_fewer_samples_than_features():
    points = torch.randn(10, 200, generator=torch.Generator().manual_seed(0))
    assert frechet_distance(points + 0.5, points) == pytest.approx(200 * 0.5**2, rel=1e-5)


def test_kid_of_unequal_sets_matches_its_closed_form():
    # Within the zeros and across, the kernel is 1. Within the ones it is (1 + 1)³.
    assert kernel_distance(torch.zeros(3, 5), torch.ones(300, 5)) == pytest.approx(1 + 8 - 2)


def test_a_dropped_mode_halves_recall_and_keeps_precision():
    real = torch.cat([torch.arange(50.0), 1000 + torch.arange(50.0)])[:, None]
    generated = real[:50] + 0.25
    assert (covered_share(generated, real), covered_share(real, generated)) == (1, 0.5)


def test_inception_matches_timm_and_refuses_other_weights(tmp_path):
    with torch.device("meta"):
        save_file(weights_for(torch.nn.Sequential(layers())), tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"architecture": "inception_v3"}')
    found = load_extractor(str(tmp_path), "--fid")(image(32))
    assert found.view(KEPT, -1).mean(1).tolist() == pytest.approx(EXPECTED["inception_v3"], rel=1e-3)
    (tmp_path / "config.json").write_text('{"architecture": "vgg16"}')
    with pytest.raises(InvdiffError, match=r"weights for Vgg16.*--fid FOLDER"):
        load_extractor(str(tmp_path), "--fid")


def test_vgg16_matches_timm(monkeypatch):
    # Its file would be half a gigabyte.
    monkeypatch.setattr(vgg, "load_published", lambda net, *_: net.load_state_dict(weights_for(net), assign=True))
    with torch.no_grad():
        found = vgg.Vgg16(whole=True)(image(32))
    assert found.view(KEPT, -1).mean(1).tolist() == pytest.approx(EXPECTED["vgg16"], rel=1e-3)
    pixels = image(32).requires_grad_()
    maps = vgg.Vgg16().activations(pixels)
    assert [one.mean().item() for one in maps] == pytest.approx(EXPECTED["vgg16_maps"], rel=1e-3)
    assert torch.autograd.grad(maps[-1].sum(), pixels)[0].any()
