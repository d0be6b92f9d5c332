"""Each baseline on a case with a known answer, so that the race is not against broken copies."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

from benchmarks.classifiers import sets
from benchmarks.classifiers.baselines import BASELINES, EIIL, LfF
from benchmarks.classifiers.corruptions import CORRUPTIONS, corrupt
from benchmarks.classifiers.loop import Regimen, fit, scores, validation_score
from benchmarks.classifiers.tables import SCORES, markdown
from invdiff.engine.hardware import seeded


class Small(nn.Sequential):
    width = 16

    def __init__(self, side):
        super().__init__(nn.Flatten(), nn.Linear(side, 32), nn.ReLU(), nn.Linear(32, self.width))


def trained(name, split, epochs=10):
    regimen = Regimen(Small, split.images.shape[1], epochs, 1e-2, 256, 0.5)
    with seeded(0):
        return fit(BASELINES[name](split, regimen), split, regimen)


def chance(method, value):
    return method(torch.tensor([[value]])).softmax(1)[0, 1].item()


@pytest.mark.parametrize(("name", "prior"), [("ERM", 0.1), ("Resample", 0.5), ("Reweight", 0.5)])
def test_the_posterior_of_two_gaussians(name, prior):
    with seeded(0):
        labels = (torch.rand(8000) < 0.1).long()
        split = sets.Split((2.0 * labels - 1 + torch.randn(8000))[:, None], labels)
    method = trained(name, split)
    for value in (0.0, 1.0):
        assert chance(method, value) == pytest.approx(1 / (1 + (1 / prior - 1) * np.exp(-2 * value)), abs=0.06)


def test_mixup_is_linear_between_two_points():
    labels = torch.arange(4000) % 2
    method = trained("Mixup", sets.Split(2.0 * labels[:, None] - 1, labels))
    assert [chance(method, value) for value in (-0.5, 0.0, 0.5)] == pytest.approx([0.25, 0.5, 0.75], abs=0.06)


def shortcut(count, aligned):
    """One value gives the attribute plainly. The label is the sign of the product of two others."""
    with seeded(count):
        pair = torch.randn(count, 2)
        labels = (pair.prod(1) > 0).long()
        attributes = labels ^ (torch.rand(count) > aligned)
        return sets.Split(torch.column_stack([4.0 * attributes - 2, pair, torch.randn(count, 8)]), labels, attributes)


@pytest.mark.parametrize("name", ["LfF", "DisEnt", "EIIL"])
def test_it_escapes_a_shortcut_that_erm_takes(name):
    training, test = shortcut(10_000, 0.99), shortcut(2000, 0.5)
    plain, debiased = (scores(trained(one, training), test) for one in ("ERM", name))
    assert debiased["conflict"] > plain["conflict"] + 0.2
    assert debiased["unbiased"] > 0.6


def test_eiil_splits_aligned_from_conflict_samples():
    training = shortcut(5000, 0.98)
    with seeded(0):
        found = EIIL(training, Regimen(Small, 11, 10, 1e-2, 256, 0.5)).environments
    assert torch.equal(found.bool(), training.attributes != training.labels)


def test_lff_weighs_by_relative_difficulty():
    labels = torch.tensor([0, 0, 1, 1])
    method = LfF(sets.Split(torch.zeros(4, 1), labels), Regimen(Small, 1, 1, 1e-2, 4, 0.5))
    biased = torch.tensor([[0.8, 0.2], [0.2, 0.8]]).repeat(2, 1).log()
    easy = np.log(0.8) / np.log(0.2)
    expected = [easy / (easy + 1), 0.5, 0.5, easy / (easy + 1)]
    assert method.difficulty(biased, torch.zeros(4, 2), labels, torch.arange(4)).tolist() == pytest.approx(expected)


def test_scores_of_a_classifier_that_reads_only_the_attribute():
    labels, attributes = torch.tensor([0, 0, 0, 0, 1, 1]), torch.tensor([0, 0, 0, 1, 1, 0])
    found = scores(nn.Identity(), sets.Split(torch.eye(2)[attributes], labels, attributes))
    expected = {"unbiased": 4 / 6, "conflict": 0, "balanced": 5 / 8, "auroc": 5 / 8}
    assert found == pytest.approx(expected | {"worst_precision": 0.5, "worst_group": 0})


@pytest.mark.parametrize(("ratio", "conflicts"), [("95", 2750), ("99.5", 275), ("one-shot", 10)])
def test_the_share_of_conflict_samples(ratio, conflicts):
    labels = torch.arange(55_000) % 10
    with seeded(0):
        against = sets.draw_attributes(labels, ratio) != labels
    assert against.sum() == conflicts
    assert len(labels[against].unique()) == 10


def test_each_corruption_changes_an_image_in_its_own_way():
    with seeded(0):
        image = torch.rand(1, 3, 32, 32)
        versions = torch.cat([image, corrupt(image.expand(10, -1, -1, -1), torch.arange(len(CORRUPTIONS)))])
    assert torch.pdist(versions.flatten(1), p=1).min() > 0.02 * image.numel()


def save(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (8, 8)).save(path)


def test_downloads_of_bffhq_and_waterbirds(tmp_path):
    pairs = [(0, 0), (0, 1), (1, 0), (1, 1)]
    rows = []
    for number, (label, bias) in enumerate(pairs):
        save(tmp_path / f"bffhq/0.5pct/{'align' if label == bias else 'conflict'}/{label}/{number}_{label}_{bias}.png")
        save(tmp_path / f"bffhq/test/{number}_{label}_{bias}.png")
        for split in (0, 2):
            rows.append((f"001.Gull/{split}{number}.jpg", label, split, bias))
            save(tmp_path / "waterbirds" / rows[-1][0])
    table = pd.DataFrame(rows, columns=["img_filename", "y", "split", "place"])
    table.to_csv(tmp_path / "waterbirds/metadata.csv", index=False)
    for name in ("bffhq", "waterbirds"):
        for split in sets.downloaded(tmp_path / name, "natural", 8, 0)[:2]:
            assert sorted(zip(split.labels.tolist(), split.attributes.tolist(), strict=True)) == pairs


def test_validation_does_not_reward_the_shortcut():
    labels = torch.tensor([0] * 9 + [1])
    always_zero = sets.Split(torch.eye(2)[0].expand(10, 2), labels)
    assert validation_score(nn.Identity(), always_zero, hard=labels == 1) == 0.5
    assert validation_score(nn.Identity(), always_zero, hard=labels == 2) == pytest.approx(0.9)


def test_rates_are_chosen_on_validation_data_and_checked_against_an_oracle():
    record = partial(dict, set="cmnist", ratio="99", seed=0, default=False, **dict.fromkeys(SCORES, 0))
    runs = [("LfF", 0.01, 0.9, 0.6), ("LfF", 0.001, 0.7, 0.8), ("a2", 0.01, 0.9, 0.88), ("a2", 0.001, 0.9, 0.99)]
    text = markdown(
        [record(**dict(zip(("method", "rate", "validation", "unbiased"), run, strict=True))) for run in runs]
    )
    chosen, oracle = (line for line in text.splitlines() if "at most 0.5" in line)
    assert chosen.endswith("| `a2` | Error ÷ LfF's, at most 0.5 | 0.30 |")
    assert oracle.endswith("| **0.60, missed** |")
