"""Debias a stand-in for Stable Diffusion on FairFace's faces, beside its rivals. It can be stopped and resumed."""

import argparse
from functools import cache, partial
from itertools import product
from pathlib import Path

import pandas as pd
import torch
from safetensors.torch import load_model, save_model
from torch.nn import functional as F

from benchmarks.faces import methods
from benchmarks.faces.judge import HEADS, Judge
from benchmarks.faces.model import train_pipeline
from benchmarks.faces.world import CASES, TIED, collar_of, read_faces
from benchmarks.results import remembered
from invdiff.data.shares import table_bias
from invdiff.evaluation.metrics import kernel_distance
from invdiff.tasks.image.grids import draw_grid

parser = argparse.ArgumentParser(prog="python -m benchmarks.faces", description=__doc__)
parser.add_argument("--data", type=Path, required=True, help="FairFace, with its two tables of labels.")
parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES))
parser.add_argument("--methods", nargs="+", choices=methods.METHODS, default=methods.METHODS)
parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
parser.add_argument("--each", type=int, default=200, help="Pictures to judge for each prompt.")
parser.add_argument("--out", type=Path, default=Path("runs/faces"))
options = parser.parse_args()


@cache
def judge():
    judge, path = Judge(), options.out / "judge.safetensors"
    if not path.exists():
        save_model(judge.learn(*read_faces(options.data, "train")), path)
    load_model(judge, path)
    return judge


@cache
def even_real_features():
    """As many held-out faces of each gender and age."""
    images, table = read_faces(options.data, "val")
    groups = table.groupby(["gender", "age"])
    return judge().look(images[groups.head(groups.size().min()).dropna(subset="age").index.tolist()])[0]


def judged(case, method, seed):
    pictures = methods.draw(options.out, case, method, seed, options.each)
    draw_grid(CASES[case], {method: pictures[:, :16]}).save(options.out / f"{case} {method} {seed}.png")
    features, labels = judge().look(pictures.flatten(0, 1))
    collars = torch.tensor([TIED.index(one) for one in CASES[case]]).repeat_interleave(options.each)
    counts = {
        name: F.one_hot(seen, count).unflatten(0, pictures.shape[:2]).sum(1).tolist()
        for (name, count), seen in zip(HEADS.items(), labels.T, strict=True)
    }
    return counts | {
        "fidelity": float((collar_of(pictures.flatten(0, 1)) == collars).float().mean()),
        "kid": kernel_distance(features, even_real_features()),
    }


def record(case, method, seed):
    def kept(stage, compute, method=method):
        path = options.out / "results" / f"{stage} {case} {method} {seed}.json"
        return remembered(path, partial(compute, case, method, seed))

    cost, seen, base = (
        kept("fit", partial(methods.fit, options.out)),
        kept("seen", judged),
        kept("seen", judged, "base"),
    )
    tied = ["gender", "age"] if case == "both" else ["gender"]
    bias = torch.stack([table_bias(torch.tensor(seen[name])) for name in tied])

    def shares(one, name):
        return F.normalize(torch.tensor(one[name]).sum(0).float(), p=1, dim=0)

    drift = max(float((shares(seen, name) - shares(base, name)).abs().max()) for name in HEADS if name not in tied)
    scores = {"bias": float(bias.mean()), "worst_prompt": float(bias.max()), "drift": drift}
    return {"case": case, "method": method, **scores, "fidelity": seen["fidelity"], "kid": seen["kid"], **cost}


if not (options.out / "model").exists():
    train_pipeline(*read_faces(options.data, "train")).save_pretrained(options.out / "model")
print(remembered(options.out / "results" / "judge.json", lambda: judge().accuracies(*read_faces(options.data, "val"))))
records = [record(case, method, seed) for seed, case, method in product(options.seeds, options.cases, options.methods)]
print(pd.DataFrame(records).groupby(["case", "method"], sort=False).agg(["mean", "std"]).round(3).to_string())
