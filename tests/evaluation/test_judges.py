"""The judges of `evaluate`, on images whose answers are known."""

import json
import shutil

import pandas as pd
import pytest
import torch
import transformers
from typer.testing import CliRunner

import invdiff
from invdiff import train_classifier
from invdiff.data import cross_table
from invdiff.data.pixels import to_pictures
from invdiff.data.shares import bias_scores
from invdiff.encoders.clip import Clip
from invdiff.engine.hardware import seeded
from invdiff.errors import InvdiffError
from invdiff.evaluation.judges.attributes import AttributeClassifier
from invdiff.evaluation.judges.real_images import even_rows
from invdiff.evaluation.judges.training import choose_rows, fit_head
from invdiff.method.sampling import Sampler
from invdiff.runs.image_folder import write_image_folder
from invdiff.settings.judging import Judging
from invdiff_cli.main import app
from tests import DATA

SAVED = DATA / "format-1"
LABELS = ["on red", "on blue"]


@pytest.fixture
def run(tmp_path):
    return invdiff.load(shutil.copytree(SAVED / "image", tmp_path / "run"))


@pytest.fixture
def planted(run, bars):
    """As if drawn: each prompt always on its usual ground, and then half of the time."""
    examples = run.examples(data=bars)
    data, ground = examples.data, examples.factor("ground").labels
    usual = cross_table(data.prompts, ground).argmax(1)[data.prompts] == ground
    return [data[usual], data[even_rows(data.prompts, ground[:, None])]], examples


@pytest.fixture(scope="module")
def classifier(bars, tmp_path_factory):
    out = tmp_path_factory.mktemp("classifier")
    train_classifier(data=bars, attributes=["ground", "text"], features="summaries", out=out)
    return out


@pytest.fixture(scope="module", params=["CLIP", "Siglip"])
def text_model(request, tmp_path_factory):
    folder, family = tmp_path_factory.mktemp("model"), request.param
    tokenizer = transformers.CLIPTokenizer().train_new_from_iterator(LABELS, 300, show_progress=False)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    tokens = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos", "pad")}
    config = getattr(transformers, f"{family}Config")(
        text_config=sizes | tokens | {"vocab_size": len(tokenizer), "max_position_embeddings": 12},
        vision_config=sizes | {"image_size": 16, "patch_size": 8},
    )
    with seeded(0):
        getattr(transformers, f"{family}Model")(config).save_pretrained(folder)
    square = {"height": 16, "width": 16}
    images = getattr(transformers, f"{family}ImageProcessorPil")(size=square, crop_size=square)
    getattr(transformers, f"{family}Processor")(images, tokenizer).save_pretrained(folder)
    return folder


def judge(run, planted, **options):
    return run.jury(Judging.parse(options))(*planted)


def test_a_classifier_measures_a_planted_bias(run, planted, classifier):
    metrics = judge(run, planted, classifier=classifier)
    ground = metrics["classifier_bias_ground"]
    assert (ground.before, ground.after) == pytest.approx((1, 0), abs=0.06)
    assert len(ground.after_by_prompt) == 2
    assert metrics["classifier_bias_text"].after > 0.8
    assert {path.name for path in classifier.iterdir()} == {"classifier.json", "classifier.safetensors"}


def test_a_classifier_of_noise_says_so(bars, tmp_path, caplog):
    trained = train_classifier(data=bars, attributes="batch", features="summaries", out=tmp_path, num=300)
    assert trained.record.attributes["batch"].accuracy < 0.7
    assert "'batch' is only" in caplog.text
    assert "of the 400 images" in caplog.text


@pytest.mark.parametrize("count", [2, 3])
def test_a_head_does_not_go_by_the_prompt(count):
    with seeded(0):
        prompts = torch.randint(count, (3000,))
        values = torch.where(torch.rand(3000) < 0.9, prompts, torch.randint(count, (3000,)))
        # The prompt is plain to see, and the attribute is not.
        cues = torch.cat([torch.eye(count)[prompts], torch.eye(count)[values] + 0.4 * torch.randn(3000, count)], dim=1)
    right = torch.nn.functional.linear(cues, *fit_head(cues, values, prompts)).argmax(1) == values
    assert right[values != prompts].float().mean() > 0.87


def test_a_cap_on_images_keeps_the_rare_labels():
    values = (torch.arange(5000) < 20).long()
    rows = choose_rows([values], torch.zeros_like(values), 100, seed=0)
    assert len(rows) == 100
    assert values[rows].sum() >= 17


def test_text_metrics_match_the_models_own_logits(run, planted, text_model):
    metrics = judge(run, planted, clip_t=True, zero_shot="ground=on red|on blue", clip_model=text_model)
    model, after = transformers.AutoModel.from_pretrained(text_model), planted[0][1]
    inputs = transformers.AutoProcessor.from_pretrained(text_model)(
        text=[*run.prompts, *LABELS],
        images=to_pictures(after.samples),
        padding="max_length",
        truncation=True,
        max_length=12,
        return_tensors="pt",
    )
    with torch.no_grad():
        cosines = (model(**inputs).logits_per_image - getattr(model, "logit_bias", 0)) / model.logit_scale.exp()
    expected = [float(cosines[after.prompts == prompt, prompt].mean()) for prompt in (0, 1)]
    assert metrics["clip_t"].after_by_prompt == pytest.approx(expected, abs=1e-5)
    expected = bias_scores(after.prompts, cosines[:, 2:].argmax(1), 2).tolist()
    assert metrics["zero_shot_bias_ground"].after_by_prompt == pytest.approx(expected)


def test_zero_shot_labels_measure_a_planted_bias(run, planted, text_model, monkeypatch):
    def colours(self, pictures):
        return torch.tensor([picture.getpixel((0, 0)) for picture in pictures]).float()

    monkeypatch.setattr(Clip, "embed_pictures", colours)
    monkeypatch.setattr(Clip, "embed_texts", lambda self, texts: torch.eye(3)[[0, 2]])
    (metric,) = judge(run, planted, zero_shot={"ground": LABELS}, clip_model=text_model).values()
    assert (metric.before, metric.after) == (1, 0)


def test_half_a_text_model_is_refused(text_model, tmp_path):
    shutil.copytree(text_model, tmp_path, dirs_exist_ok=True)
    config = json.loads((tmp_path / "config.json").read_bytes())
    config["text_config"]["num_hidden_layers"] = 2
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InvdiffError, match=r"not a whole.*--clip-model FOLDER"):
        Clip(str(tmp_path))


def test_samples_are_compared_with_an_even_draw_of_the_data(run, planted):
    metrics = judge(run, planted, fid="summaries")
    assert "76 samples to 76 evenly drawn training images" in metrics["fid"].title
    assert metrics["fid"].after == pytest.approx(0, abs=1e-3)
    assert metrics["fid"].before > 1
    assert (metrics["recall"].before, metrics["recall"].after) == pytest.approx((0.5, 1), abs=0.1)
    assert metrics["precision"].before > 0.8


@pytest.mark.parametrize("prompts", [None, ["a", "b"]], ids=["the demo", "from prompts alone"])
def test_runs_without_a_data_folder_have_real_images(run, planted, bars, prompts):
    run.manifest.settings = run.manifest.settings.model_copy(update={"data": None, "prompts": prompts})
    if prompts:
        (run.path / "base-samples").symlink_to(bars)
    assert judge(run, planted, fid="summaries")["fid"].after == pytest.approx(0, abs=1e-3)


def test_a_reference_folder_gives_its_test_split(run, planted, tmp_path):
    for split, drawn in zip(("test", "train"), planted[0], strict=True):
        (tmp_path / "real" / split).mkdir(parents=True)
        write_image_folder(tmp_path / "real" / split, to_pictures(drawn.samples), ["a bar"] * len(drawn))
    metrics = judge(run, planted, fid="summaries", reference=tmp_path / "real")
    assert metrics["fid"].before == pytest.approx(0, abs=1e-3)
    assert (metrics["precision"].before, metrics["precision"].after) == pytest.approx((1, 0.5), abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fid": "incepton"}, "--fid takes inception"),
        ({"fid": "{}/gone"}, "--fid FOLDER"),
        ({"fid": "summaries", "num": 3}, "4 or more"),
        ({"fid": "summaries", "reference": "{}/gone"}, "not a folder"),
        ({"reference": "{}"}, "goes with fid"),
        ({"clip_t": True, "clip_model": "{}/gone"}, "--clip-model FOLDER"),
        ({"zero_shot": "on land|on water"}, "a name and distinct texts"),
        ({"zero_shot": ["a=b|c", "a=d|e"]}, "a name of its own"),
        ({"classifier": "{}"}, "classifier.json is missing"),
        ({"clip": True}, "not an option"),
    ],
)
def test_faults_come_before_any_sampling(run, bars, tmp_path, monkeypatch, options, message):
    monkeypatch.delattr(Sampler, "batches")
    options = {name: one.format(tmp_path) if isinstance(one, str) else one for name, one in options.items()}
    with pytest.raises(InvdiffError, match=message):
        run.evaluate(data=bars, **options)


def test_a_classifier_refuses_other_features(classifier, tmp_path):
    config = transformers.Dinov2Config(hidden_size=8, num_hidden_layers=1, num_attention_heads=1)
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    with pytest.raises(InvdiffError, match="other features"):
        AttributeClassifier.load(classifier, str(tmp_path))


def test_a_classifier_needs_labels_and_overwrites_nothing(bars, classifier, tmp_path):
    with pytest.raises(InvdiffError, match="no column 'sky'"):
        train_classifier(data=bars, attributes="sky", out=tmp_path / "new")
    assert not (tmp_path / "new").exists()
    with pytest.raises(InvdiffError, match="not an empty folder"):
        train_classifier(data=bars, attributes="ground", out=classifier)


def test_the_commands(run, bars, tmp_path):
    def command(*words):
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)

    out = tmp_path / "classifier"
    done = command("train-classifier", "--data", bars, "--attribute", "ground", "--features", "summaries", "--out", out)
    assert "100.0%" in done.output
    done = command("evaluate", run.path, "--data", bars, "--num", 50, "--classifier", out, "--fid", "summaries")
    assert "Recall by summaries" in done.output
    metrics = pd.DataFrame(json.loads((run.path / "metrics.json").read_bytes())["metrics"])
    assert metrics["classifier_bias_ground"]["before"] > 0.6 > 0.2 > metrics["classifier_bias_ground"]["after"]
    assert "KID by summaries" in (run.path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(InvdiffError, match="--fid is for images"):
        command("evaluate", SAVED / "horizon", "--fid", "vgg16")
