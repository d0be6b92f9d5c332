import numpy as np
import pytest
import torch

from invdiff.backbones.forecast.horizon import Horizon
from invdiff.tasks.timeseries.tuning import Validation, best_length
from tests.tasks.timeseries.conftest import start


def test_a_harmful_guide_is_discarded(waves, monkeypatch):
    monkeypatch.setattr(Horizon, "guide_pace", 100)
    tuned = start(waves, base_steps=40, steps=3).pursue()
    assert tuned.model.guidance is None
    assert "discarded" in tuned.verdict


@pytest.mark.parametrize("backbone", ["timegrad", "horizon"])
def test_rolling_out_the_true_values_gives_the_training_embeddings(waves, backbone):
    """So no embedding reads the block that it predicts, or a later one."""
    goal = start(waves, backbone=backbone, base_steps=5)
    base, cutter, places = goal.model.base, goal.split.cutter, np.array([[0, 300], [1, 411], [1, 300], [0, 411]])
    data, blind = cutter.dataset(places, goal.split.scored), base.encode(cutter.cut(places))[1]
    rollout = base.encoder.roll_out(blind, 1)
    embeddings = [next(rollout), *map(rollout.send, data.samples.split(1, dim=1)[:-1])]
    torch.testing.assert_close(torch.cat(embeddings, dim=1), base.encoder(data.conditions), atol=1e-4, rtol=1e-4)


def test_missing_values_are_never_targets(waves):
    gappy = waves.mask(np.random.default_rng(0).random(waves.shape) < 0.2)
    goal = start(gappy, base_steps=1)
    missing = torch.from_numpy(np.isnan(goal.split.cutter.take(gappy.to_numpy().T, goal.split.places))).mT
    assert missing.any()
    losses = [goal.base.loss(error, 0, goal.data.conditions) for error in (9.0 * missing, 0.0 * missing)]
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize(("gain", "fewest", "most"), [(0, 0, 12), (0.15, 95, 100)])
def test_a_guide_that_only_noise_favours_is_discarded(monkeypatch, gain, fewest, most):
    random, count = np.random.default_rng(0), 30
    monkeypatch.setattr(Validation, "trial", lambda *_, **__: (1, np.ones(count)))
    validation = Validation(None, np.column_stack([np.zeros(count), np.arange(count)]), 0)

    def is_kept():
        trials = [("guided", 1 - gain + 0.2 * random.standard_normal(count)) for _ in range(2)]
        return validation.choose("base", trials, np.ones(count))[0] == "guided"

    assert fewest <= sum(is_kept() for _ in range(100)) <= most


@pytest.mark.parametrize(
    ("worse_by", "expected"), [((0, 0.01, 0.5), 120), ((0, 0.5, 0), 300), ((0.5, 0, 0.01, 0.01), 19)]
)
def test_the_shortest_training_within_a_standard_error_of_the_best_is_kept(worse_by, expected):
    """Luck moves the mean of each length's excess by a standard error of about 0.03."""
    base, excesses = torch.nn.Linear(1, 1), iter(worse_by)

    def train_for(steps):
        torch.nn.init.constant_(base.weight, steps)
        excess = next(excesses)
        return steps / 100, 1 + excess + 0.1 * (excess > 0) * np.resize([1, -1], 12)

    assert best_length(base, train_for, 300) == (expected, expected / 100)
    assert base.weight.item() == expected
