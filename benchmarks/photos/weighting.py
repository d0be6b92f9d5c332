"""A linear probe of Waterbirds' kinds on ResNet-50 features, weighted by an audit's environments.csv."""

from functools import cache, partial

import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from benchmarks.photos.sets import audited, read
from benchmarks.results import remembered
from invdiff.data.pixels import image_batches
from invdiff.encoders.embedding import FULL_SIDE, standardised
from invdiff.engine.hardware import mixed_precision

# Reweighting does nothing to a probe that fits every picture, so it is strongly regularised.
REGULARISATION = 0.001
DRAWN = 0.9


@cache
def features(folder, split):
    from transformers import ResNetModel

    model, table = ResNetModel.from_pretrained("microsoft/resnet-50").eval(), read(folder, split)
    with torch.no_grad(), mixed_precision(model.device):
        batches = image_batches(list(table.path), FULL_SIDE)
        rows = [model(standardised(images, FULL_SIDE)).pooler_output.flatten(1).float() for images in batches]
    return pd.DataFrame(torch.cat(rows).numpy(), table.path)


def measure(options, seed):
    folder = options.data / "waterbirds_rebuilt"
    table, test = read(folder).sample(frac=DRAWN, random_state=seed), read(folder, "test")
    weights = {
        "no weights": [1] * len(table),
        "true groups": 1 / table.groupby(["bird", "place"]).path.transform("size"),
    }
    for name, prompts in (("audit by kind", table.bird), ("audit by species", table.text)):
        weights[name] = audited(table.assign(text=prompts), options.out / "weighting", seed=seed)[1].weight
    scaler = StandardScaler().fit(training := features(folder, "train").loc[table.path])
    result = {}
    for name, values in weights.items():
        scaled = pd.Series(values) / pd.Series(values).mean()
        probe = LogisticRegression(C=REGULARISATION, max_iter=500).fit(scaler.transform(training), table.bird, scaled)
        right = probe.predict(scaler.transform(features(folder, "test"))) == test.bird
        result[name] = right.groupby([test.bird, test.place]).mean().min()
    return result


def run(options):
    return pd.DataFrame(
        {"case": "worst-group accuracy"}
        | remembered(options.out / "results" / f"weighting {seed}.json", partial(measure, options, seed))
        for seed in range(options.seeds)
    )
