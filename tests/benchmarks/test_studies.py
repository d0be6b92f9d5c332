"""The studies' commands: their tables on a made-up scale, and the paper's scale on a tiny pipeline."""

import pandas as pd
import pytest
import torch
from PIL import Image

from benchmarks.pretrained.small_model import untrained_pipeline
from benchmarks.studies.__main__ import main, write
from benchmarks.studies.plans import STUDIES
from benchmarks.studies.pretrained import Pretrained
from benchmarks.studies.scale import Scale
from invdiff.engine.hardware import seeded
from invdiff.engine.trainer import Schedule
from invdiff.settings import Settings


class MadeUp(Scale):
    """Its bias is λ / 100, and its fidelity the seed. Only `auto` finds the true groups."""

    def __init__(self, folder, steps=1):
        recipe = {"recipe": "paper", "environments": 4, "penalty": 1, "guide_size": 0.5}
        super().__init__(folder, "made up", {"steps": steps}, recipe, 10)
        self.fits = 0

    def judge(self, variant, settings, delta):
        self.fits += 1
        bias = Settings(**settings).training_penalty / 100
        return {"bias_by_prompt": {"a": 0, "b": 2 * bias}, "figures": {"Fidelity": settings["seed"]}}

    def find(self, settings):
        truth = torch.arange(400) % 2
        return ["even", "odd"], truth, torch.arange(400) // 200 if "recipe" in settings else truth


ROWS = {
    "main": "| Full-Soft | 0.010 ± 0.000 | 0.020 ± 0.000 | 0.500 ± 0.707 |",
    "delta": "| auto | 0.4 | 0.000 ± 0.000 |",
    "lambda": "| Part-Hard | 20 | 0.200 ± 0.000 | 0.400 ± 0.000 |",
    "environments": "| Part-Soft | 8 | 0.010 ± 0.000 |",
    "omega": "| Part-Soft | 0 | 0.010 ± 0.000 |",
    "size": "| auto | 0.125 | 0.000 ± 0.000 |",
    "groups": "| E = 8, ω = 5 | -0.003 ± 0.000 |\n| auto | 1.000 ± 0.000 |",
    "prompts": "| b | 0.000 ± 0.000 | 0.020 ± 0.000 | 0.020 ± 0.000 | 0.000 ± 0.000 |",
}


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_writes_its_table_and_plot(name, tmp_path):
    write(name, MadeUp(tmp_path), seeds=2)
    assert ROWS[name] in (tmp_path / f"{name}-paper.md").read_text(encoding="utf-8")
    assert Image.open(tmp_path / f"{name}-paper.png").convert("L").getextrema() == (0, 255)


def test_a_result_is_reused_only_under_the_same_settings(tmp_path):
    MadeUp(tmp_path).measure("Part-Hard", 0)
    resumed, longer = MadeUp(tmp_path), MadeUp(tmp_path, steps=2)
    resumed.measure("Part-Hard", 0, penalty=1.0)
    longer.measure("Part-Hard", 0)
    assert (resumed.fits, longer.fits) == (0, 1)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("main --backbone sd14", "go together"),
        ("main --mnist no-such-folder", "not a folder"),
        ("main --mnist . --seeds 0", "1 or more"),
        ("size --mnist . --recipe released", "no size study"),
    ],
)
def test_bad_options_are_refused(arguments, complaint, capsys):
    with pytest.raises(SystemExit):
        main(arguments.split())
    assert complaint in capsys.readouterr().err


@pytest.fixture
def waterbirds(tmp_path):
    """Waterbirds' layout. Each split has 15 images of each bird in its usual place, and 5 in the other."""
    rows = []
    for number in range(120):
        bird, split = number % 2, number // 40
        place, name = bird ^ (number % 40 < 10), f"00{bird}.{('Wren', 'Gull')[bird]}/{number}.png"
        (tmp_path / "birds" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (number, 200 * bird, 200 * place)).save(tmp_path / "birds" / name)
        rows.append({"img_filename": name, "y": bird, "split": split, "place": place})
    pd.DataFrame(rows).to_csv(tmp_path / "birds" / "metadata.csv", index=False)
    return tmp_path / "birds"


def test_the_papers_scale_on_a_tiny_pipeline(waterbirds, tmp_path, monkeypatch):
    monkeypatch.setattr("invdiff.method.classifier.JUDGE_SCHEDULE", short := Schedule(2, 1e-3))
    monkeypatch.setattr("benchmarks.generators.classifiers.SCHEDULE", short)
    with seeded(0):
        untrained_pipeline(["a wren", "a gull"], 8, widths=(8, 16)).save_pretrained(tmp_path / "model")
    options = {"embedding": "none", "sampling_steps": 1, "trial_samples": 20, "batch_size": 4}
    scale = Pretrained(tmp_path, str(tmp_path / "model"), "waterbirds", waterbirds, "paper", 2, 8, {}, **options)

    base = scale.measure("Base", 0)
    assert len(base["bias_by_prompt"]) == 2
    assert scale.measure("Part-Hard", 0, delta=0) == base
    for changed in ("Part-Hard", "TIW", "Fair-Diffusion"):
        assert scale.measure(changed, 0)["figures"] != base["figures"]

    found = scale.groups("Part-Hard", 0)
    assert found["names"] == ["landbird, land", "landbird, water", "waterbird, land", "waterbird, water"]
    assert found["counts"] == torch.tensor([15, 5, 5, 15]).diag().tolist()
