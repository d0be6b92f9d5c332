import json
import shutil
import sys
from contextlib import suppress
from dataclasses import replace

import pandas as pd
import pytest
import torch

import invdiff
from benchmarks.pretrained.small_model import untrained_pipeline
from invdiff import InvdiffError
from invdiff.augment import projection
from invdiff.augment.adaptation import layout_distance, patch_distance
from invdiff.augment.conflicts import find_conflicts
from invdiff.augment.quotas import fill
from invdiff.augment.styles import styles_of
from invdiff.data.pixels import read_images
from invdiff.encoders.vgg import Vgg16
from invdiff.engine.hardware import seeded
from invdiff.environments import Factor
from invdiff.readers.images.layouts import list_images
from invdiff_cli.main import main
from tests.conftest import PROMPTS


def look_at(folder):
    """The shares of a folder of bars that show their label, and that are on their class's rare ground."""
    table = list_images(folder).table
    assert list(table) == ["file_name", "text"]
    images = read_images([folder / name for name in table["file_name"]], 8)
    labels = torch.tensor([PROMPTS.index(text) for text in table["text"]])
    across = images[:, 1, 3:5][:, :, [1, 6]].mean((1, 2)) > images[:, 1, [1, 6]][:, :, 3:5].mean((1, 2))
    blue = images[:, 2, 0, 0] > images[:, 0, 0, 0]
    return (~across == labels).float().mean(), (blue != labels).float().mean()


@pytest.fixture(scope="module")
def one_shot(bars, tmp_path_factory):
    """An audit of bars with one exception a class."""
    folder = shutil.copytree(bars, tmp_path_factory.mktemp("one-shot") / "bars")
    table = pd.read_csv(folder / "metadata.csv")
    usual = (table["text"] == PROMPTS[1]) == (table["ground"] == "blue")
    table[usual | ~table.duplicated(["text", "ground"])].to_csv(folder / "metadata.csv", index=False)
    return invdiff.audit(task="image", backbone="mini", data=folder, out=folder.parent / "run", base_steps=100)


def test_quotas_fill_the_emptiest_cells_first():
    counts = torch.tensor([[90, 10], [0, 50]])
    assert fill(counts, torch.ones(1), 30).tolist() == [[0, 10], [20, 0]]
    assert fill(counts, torch.ones(1), 250).tolist() == [[10, 90], [100, 50]]
    assert fill(counts, torch.tensor([[0, 0], [3, 1]]), 350).tolist() == [[0, 0], [300, 50]]
    assert [int(fill(torch.zeros(7), torch.ones(1), num).sum()) for num in range(20)] == list(range(20))


def test_sampling_fills_the_rare_environments(fitted, tmp_path):
    made = fitted.augment(101, out=tmp_path / "more", method="sample")
    assert (made.count, len(list(made.path.glob("*.png")))) == (101, 101)
    assert min(look_at(made.path)) > 0.9


def test_a2_translates_from_one_conflict_sample_a_class(one_shot, tmp_path):
    assert not one_shot.shortcut_found
    made = one_shot.augment(100, out=tmp_path / "more", steps=100)
    assert (made.method, made.count) == ("a2", 100)
    assert min(look_at(made.path)) > 0.9


def test_a2_follows_the_run_where_texture_gives_the_class_away(fitted, tmp_path):
    made = fitted.augment(100, out=tmp_path / "more", steps=100)
    assert made.method == "a2"
    assert min(look_at(made.path)) > 0.9


def test_with_no_shortcut_found_colours_change_only_on_request(one_shot, tmp_path):
    with pytest.raises(InvdiffError, match="found no shortcut"):
        one_shot.augment(100, out=tmp_path / "more")
    made = one_shot.augment(100, out=tmp_path / "more", method="restyle")
    assert (made.method, made.count) == ("restyle", 100)
    assert min(look_at(made.path)) > 0.97


def test_the_default_follows_what_the_environments_are_and_not_their_view(fitted, tmp_path):
    run = invdiff.load(fitted.path)
    run.factors = [replace(factor, source="embedding") for factor in run.factors]
    assert run.augment(2, out=tmp_path / "colours").method == "restyle"
    with seeded(0):
        run.factors = [Factor.from_labels("embedding", torch.randint_like(run.factors[0].labels, 2))]
    assert run.augment(2, out=tmp_path / "others").method == "sample"


def test_a_kept_prompt_gets_no_images(fitted, tmp_path):
    run = invdiff.load(fitted.path)
    run.manifest.settings.keep, run.sampler.guidance.config.kept = [PROMPTS[0]], [0]
    for method, more in (("sample", {}), ("restyle", {}), ("a2", {"steps": 1, "iterations": 0})):
        made = run.augment(5, out=tmp_path / method, method=method, **more)
        assert list_images(made.path).captions(None) == [PROMPTS[1]] * 5


def test_the_exceptions_are_among_the_picks(one_shot):
    examples = one_shot.examples()
    blue = (examples.data.samples[:, 2, 0, 0] > examples.data.samples[:, 0, 0, 0]).long()
    with seeded(0):
        conflicts = find_conflicts(styles_of(examples.data.samples), examples.data.prompts)
    assert set((blue != examples.data.prompts).nonzero()[:, 0].tolist()) == set(conflicts.rows[::10].tolist())
    assert (conflicts.environments == blue).float().mean() > 0.99


def test_classes_that_share_an_environment_take_the_runs(digits):
    ink, labels = (one[::5] for one in digits)
    with seeded(0):
        grounds = ((labels >= 5) ^ (torch.rand(len(labels)) > 0.9)).long()
        images = ink + (1 - ink) * torch.eye(3)[grounds, :, None, None]
        conflicts = find_conflicts(styles_of(images), labels, known=grounds)
    assert torch.equal(conflicts.environments, grounds)
    assert (grounds != (labels >= 5))[conflicts.rows].float().mean() > 0.8


def test_a_classifier_that_has_learnt_the_content_gives_way_to_the_run():
    with seeded(0):
        labels = torch.arange(4000) % 2
        grounds = labels ^ (torch.rand(4000) > 0.9)
        styles = torch.column_stack([labels + 0.2 * torch.randn(4000), grounds])
        assert torch.equal(find_conflicts(styles, labels, known=grounds).environments, grounds)


def test_projection_improves_on_the_inversion(fitted):
    base, data, vgg = fitted.sampler.base, fitted.examples().data[:16], Vgg16()

    @torch.no_grad()
    def error(iterations):
        latents = projection.project(base, vgg, iterations, data.samples, data.conditions)
        made = projection.generate(base, lambda *inputs: base.predict(*inputs, data.conditions), latents)
        return (made - data.samples).square().mean()

    assert error(10) < 0.7 * error(0) < 0.02


def test_a_true_prediction_gives_back_the_sample_and_the_noise(fitted):
    base, clean, noise, level = fitted.sampler.base, *torch.randn(2, 3, 3, 8, 8), torch.tensor([0.1, 0.5, 0.9])
    found = projection.separate(base, base.add_noise(clean, noise, level), base.target(clean, noise, level), level)
    torch.testing.assert_close(found, (clean, noise), atol=1e-5, rtol=0)


def test_layout_ignores_colour_and_patches_ignore_layout(digits):
    ink = digits[0][::625]
    red, blue = (ink * torch.tensor(colour)[:, None, None] for colour in ([1, 0.2, 0], [0, 0.1, 0.6]))
    assert layout_distance(red, blue).max() < 1e-4
    assert layout_distance(red, red.roll(1, 0)).min() > 0.4
    with seeded(0):
        assert patch_distance(red, red.roll(1, 0)) < patch_distance(red, blue) / 3


def test_the_command_gives_the_same_images_for_a_seed(fitted, tmp_path, monkeypatch, capsys):
    def written(name, seed):
        words = ["--method", "a2", "--steps", "2", "--iterations", "0", "--num", "3", "--seed", seed, "--json"]
        monkeypatch.setattr(sys, "argv", ["invdiff", "augment", str(fitted.path), f"--out={tmp_path / name}", *words])
        with suppress(SystemExit):
            main()
        assert json.loads(capsys.readouterr().out)["samples"] == 3
        return [path.read_bytes() for path in sorted((tmp_path / name).iterdir())]

    assert written("first", "1") == written("again", "1") != written("other", "2")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num": 0}, "num"),
        ({"num": 10**6}, "limit"),
        ({"method": "gan"}, "method"),
        ({"method": "sample"}, "holds no guide"),
        ({"method": "restyle", "steps": 5}, "steps is an option of the a2 method"),
        ({"vgg": "."}, "--vgg"),
        ({"data": "nowhere"}, "not a folder"),
    ],
)
def test_bad_requests_leave_nothing_behind(one_shot, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvdiffError, match=message):
        one_shot.augment(**{"num": 5, "out": "more"} | options)
    assert not list(tmp_path.iterdir())


def test_a_folder_in_use_is_left_alone(fitted, bars):
    for out in (bars, bars / "more"):
        with pytest.raises(InvdiffError, match="--out"):
            fitted.augment(5, out=out)


def test_a_latent_model(bars, tmp_path):
    with seeded(0):
        untrained_pipeline(PROMPTS, 8, widths=(8, 16)).save_pretrained(tmp_path / "model")
    options = {"embedding": "none", "sampling_steps": 1, "trial_samples": 20, "environments": "ground", "batch_size": 4}
    run = invdiff.fit(
        task="image", backbone=tmp_path / "model", data=bars, out=tmp_path / "run", recipe="paper", steps=1, **options
    )
    for method, more in (("sample", {}), ("a2", {"steps": 2, "iterations": 1})):
        made = invdiff.load(run.path).augment(6, out=tmp_path / method, method=method, **more)
        assert set(list_images(made.path).captions(None)) <= set(PROMPTS)
        images = read_images(sorted(made.path.glob("*.png")), 8)
        assert len(images.unique(dim=0)) == 6
    with pytest.raises(InvdiffError, match="holds latents"):
        run.augment(6, out=tmp_path / "restyle", method="restyle")
