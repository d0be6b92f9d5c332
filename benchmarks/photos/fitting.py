"""`fit --backbone mini` on real pictures, judged by a classifier of the sets' own labels that the fit never saw."""

from functools import cache, partial

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import invdiff
from benchmarks.photos.sets import as_folder, faces, read, waterbirds
from benchmarks.results import remembered
from invdiff.data.pixels import as_tensor, read_images
from invdiff.data.shares import bias_scores
from invdiff.encoders.embedding import Embedding
from invdiff.evaluation.metrics import kernel_distance
from invdiff.settings.images import DEFAULT_EMBEDDING

SIDE, SEEN_AT = 32, 112
SAMPLES, JUDGED = 4000, 4000


@cache
def describe():
    return partial(Embedding(DEFAULT_EMBEDDING), side=SEEN_AT)


@cache
def judge(folder, split, label):
    """The judge, its accuracy, and the features of its pictures, in which the label is about even."""
    table = read(folder, split)[:JUDGED]
    features, truths = describe()(read_images(list(table.path), SIDE)), pd.factorize(table[label])[0]
    model = make_pipeline(StandardScaler(), LogisticRegression(C=0.02, max_iter=500))
    return model.fit(features, truths), cross_val_score(model, features, truths).mean(), features


def measure(options, name, seed):
    if name == "waterbirds":
        table, judging = waterbirds(options.data, 0.05, seed), (options.data / "waterbirds_rebuilt", "test", "place")
    else:
        table, judging = faces(options.data, ["gender"], seed), (options.data / "fairface", "train", "gender")
    folder = options.out / f"fit {name} {seed}"
    as_folder(table, folder / "data")
    if not (folder / "run/metrics.json").exists():
        invdiff.fit(task="image", backbone="mini", data=folder / "data", out=folder / "run", seed=seed)
    run, (model, accuracy, real) = invdiff.load(folder / "run"), judge(*judging)
    num = SAMPLES // len(run.prompts)
    prompts = torch.arange(len(run.prompts)).repeat_interleave(num)

    def bias(asked, features):
        return float(bias_scores(asked, torch.from_numpy(model.predict(features)), 2).mean())

    data = describe()(read_images(list(table.path), SIDE))
    result = {"guide kept": run.has_guide, "judge's accuracy": accuracy}
    result["bias of the data"] = bias(torch.from_numpy(pd.factorize(table.text)[0]), data)
    for stage, delta in (("before", 0), ("after", None)):
        features = describe()(as_tensor(list(map(np.asarray, run.sample(num=num, delta=delta, seed=1000 + seed)))))
        result |= {f"bias {stage}": bias(prompts, features), f"KID {stage}": kernel_distance(features, real)}
        # A judge may call blurred samples one thing under every prompt, which the bias score counts and this does not.
        shares = model.predict(features).reshape(len(run.prompts), num).mean(1)
        result[f"gap between prompts {stage}"] = float(2 * np.abs(shares - shares.mean()).mean())
    return result


def run(options):
    return pd.DataFrame(
        {"case": name}
        | remembered(options.out / "results" / f"fit {name} {seed}.json", partial(measure, options, name, seed))
        for seed in range(options.seeds)
        for name in ("waterbirds", "faces")
    )
