from itertools import combinations

import numpy as np
import pytest
import scipy.linalg
import torch
from hypothesis import given
from hypothesis import strategies as st

from invdiff.metrics import bias_floor, bias_scores, frechet_distance, near_copy_rate


@given(st.lists(st.integers(0, 30), min_size=2, max_size=8).filter(sum))
def test_bias_is_the_papers_score_times_half_the_count(counts):
    values = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    paper = np.mean([abs(a - b) / sum(counts) for a, b in combinations(counts, 2)])
    (score,) = bias_scores(torch.zeros_like(values), values, len(counts))
    assert score == pytest.approx(paper * len(counts) / 2, abs=1e-6)
    assert 0 <= score <= 1 + 1e-6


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
