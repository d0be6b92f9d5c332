from types import SimpleNamespace

import pytest
import torch
from torch.nn import functional as F

from invdiff import InvdiffError
from invdiff.augment.choice import choose
from invdiff.augment.restyling import draw_members, grain_is_faint, toned
from invdiff.augment.survey import Survey
from invdiff.backbones.mini import untrained
from invdiff.data import Dataset
from invdiff.engine.hardware import seeded
from invdiff.environments import Factor
from invdiff.settings.requests import AugmentRequest


def survey_of(images, labels, environments=None, shares=None):
    named = environments is not None
    settings = SimpleNamespace(named_environments=["given"] * named, keep=[], shares=shares)
    run = SimpleNamespace(
        factors=[Factor.from_labels("given", environments)] if named else [],
        manifest=SimpleNamespace(settings=settings, account=None),
        prompts=["0", "1"],
        sampler=SimpleNamespace(base=untrained(images.shape[-1], 2, seed=0)),
        has_guide=False,
    )
    return Survey(run, Dataset(images, labels, labels), seed=0)


def restyled(survey, **options):
    method, batches = choose(survey, AugmentRequest(out="unused", num=100, **options))
    assert method == "restyle"
    return map(torch.cat, zip(*batches, strict=True))


def leaves(count=300):
    """Red in one class and green in the other, with no shape, and whether each is in the light."""
    labels = torch.arange(count) % 2
    images = 0.5 * torch.eye(3)[labels, :, None, None] + 0.05 * torch.randn(count, 3, 8, 8)
    return images - 0.2, labels, labels ^ (torch.rand(count) > 0.9)


def slopes(count=400):
    """Smooth pictures that brighten downwards in one class and upwards in the other, and 95% aligned environments."""
    labels = torch.arange(count) % 2
    ramp = torch.linspace(-0.5, 0.5, 32)[:, None] * (1 - 2 * labels[:, None, None, None])
    images = ramp + 0.1 * F.interpolate(torch.randn(count, 3, 4, 4), 32, mode="bicubic")
    return images, labels, labels ^ (torch.rand(count) > 0.95)


def test_grain_moves_and_the_picture_stays():
    with seeded(0):
        images, labels, noisy = slopes()
        images += 0.1 * noisy[:, None, None, None] * torch.randn_like(images)
    made, classes = restyled(survey_of(images, labels, noisy))
    assert len(made) == 100
    assert torch.equal(made[:, :, :16].mean((1, 2, 3)) > made[:, :, 16:].mean((1, 2, 3)), classes == 1)
    assert torch.equal(made.diff(dim=3).std((1, 2, 3)) > 0.08, classes == 0)


def test_a_shortcut_that_restyling_cannot_move_is_refused():
    with seeded(0):
        images, labels, striped = slopes()
    # Stripes one way or the other, so coarse that they are part of the picture.
    stripes = 0.5 * (torch.arange(32) / 2).sin()
    images += torch.where(striped.bool()[:, None, None, None], stripes, stripes[:, None])
    with pytest.raises(InvdiffError, match="Neither colours nor grain"):
        choose(survey_of(images, labels, striped), AugmentRequest(out="unused", num=100, method="restyle"))


@pytest.mark.parametrize(("shares", "bright"), [(None, 0.5), ({"0": 1, "1": 0}, 0)])
def test_a_colour_that_shows_the_class_stays(shares, bright):
    with seeded(0):
        images, labels, lit = leaves()
    made, classes = restyled(survey_of(images + 0.6 * lit[:, None, None, None] - 0.3, labels, lit, shares))
    assert torch.equal(made.mean((2, 3)).argmax(1), classes)
    assert (made.mean((1, 2, 3)) > 0).float().mean() == pytest.approx(bright, abs=0.05)


def test_colour_is_not_taken_for_a_shortcut_where_nothing_else_shows_the_class():
    with seeded(0), pytest.raises(InvdiffError, match="could make the labels false"):
        choose(survey_of(*leaves()[:2]), AugmentRequest(out="unused", num=100))


def test_grain_that_shows_the_class_is_not_swapped():
    with seeded(0):
        _, labels, noisy = slopes()
        images = 0.4 * F.interpolate(torch.randn(400, 1, 3, 3), 16, mode="bicubic")
        images += 0.05 * noisy[:, None, None, None] * torch.randn_like(images)
    images[:, 0, 7, 7:9] += labels[:, None] * torch.tensor([0.6, -0.6])
    with pytest.raises(InvdiffError, match="labels intact"):
        restyled(survey_of(images.expand(-1, 3, -1, -1), labels, noisy), method="restyle")


def test_one_environment_is_refused():
    images, labels, _ = leaves()
    with pytest.raises(InvdiffError, match="only one environment"):
        choose(survey_of(images, 0 * labels), AugmentRequest(out="unused", num=100, method="restyle"))


def test_grain_that_draws_the_shapes_is_not_borrowed(digits):
    with seeded(0):
        assert grain_is_faint(slopes()[0])
    assert not grain_is_faint(digits[0][::50] * 2 - 1)


def test_toning_takes_brightness_and_contrast_and_keeps_hues():
    with seeded(0):
        images, donors = torch.randn(4, 3, 8, 8), torch.randn(4, 3, 8, 8) * 2 + 1
    made = toned(images, donors)
    torch.testing.assert_close(made.mean((1, 2, 3)), donors.mean((1, 2, 3)))
    torch.testing.assert_close(made.std((1, 2, 3)), donors.std((1, 2, 3)), rtol=0.03, atol=0)
    assert torch.equal(made.argsort(1), images.argsort(1))


def test_donors_are_drawn_evenly_from_the_wanted_environment():
    environments, wanted = torch.tensor([2, 0, 2, 3, 0, 2]), torch.tensor([0, 2, 3]).repeat(3000)
    with seeded(0):
        rows = draw_members(environments, wanted)
    assert torch.equal(environments[rows], wanted)
    assert rows.bincount().tolist() == pytest.approx([1000, 1500, 1000, 3000, 1500, 1000], rel=0.1)
