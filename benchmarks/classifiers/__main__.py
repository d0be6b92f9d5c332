"""Race `invdiff augment` against classifiers that use no bias labels.

python -m benchmarks.classifiers --cmnist DIR --ccifar ARCHIVE --bar DIR
"""

import argparse
from dataclasses import replace
from functools import cache, partial
from itertools import product
from pathlib import Path

import torch

from benchmarks.classifiers import sets
from benchmarks.classifiers.baselines import BASELINES, ERM
from benchmarks.classifiers.loop import Regimen, fit, scores
from benchmarks.classifiers.networks import MLP, ResNet18
from benchmarks.results import remembered
from invdiff.hardware import seeded

OURS = ("sample", "a2")
READERS = {"cmnist": sets.cmnist, "ccifar": sets.corrupted_cifar} | dict.fromkeys(
    ("bar", "bffhq", "waterbirds"), sets.downloaded
)
# The appendix gives the first. Some baselines are unstable at it, so every method runs at both.
RATES = {"cmnist": (1e-2, 1e-3)}
PRETRAINED = partial(ResNet18, pretrained=True)
REGIMENS = {
    "paper": {
        "cmnist": Regimen(MLP, 28, 100, 1e-2, 256, 0.5, disentanglement=10),
        "ccifar": Regimen(ResNet18, 32, 100, 1e-3, 256, 0.5),
        "bffhq": Regimen(ResNet18, 224, 100, 1e-4, 64, 0.1, crops=True, disentanglement=2),
        "bar": Regimen(PRETRAINED, 256, 100, 1e-4, 64, 0.1, crops=True),
        "waterbirds": Regimen(PRETRAINED, 224, 100, 1e-4, 64, 0.1, crops=True),
    },
    "quick": {
        "cmnist": Regimen(MLP, 16, 20, 1e-2, 256, 0.5, disentanglement=10),
        "ccifar": Regimen(partial(ResNet18, width=128), 32, 10, 1e-3, 256, 0.5),
        "bffhq": Regimen(partial(ResNet18, width=128), 48, 10, 1e-3, 64, 0.5, crops=True, disentanglement=2),
        "bar": Regimen(PRETRAINED, 48, 3, 1e-3, 64, 0.5, crops=True),
        "waterbirds": Regimen(PRETRAINED, 48, 3, 1e-3, 64, 0.5, crops=True),
    },
}


def measure(job, options):
    name, ratio, seed = job
    usual, folder = REGIMENS[options.scale][name], options.out / options.scale / f"{name} {ratio} {seed}"
    read = cache(partial(READERS[name], getattr(options, name), ratio, usual.side, seed))

    @cache
    def training_set(method):
        # No method sees the training set's attributes.
        training = sets.Split(read()[0].images, read()[0].labels)
        if method not in OURS:
            return training, {}
        from benchmarks.classifiers.augmented import augmented

        return augmented(training, method, folder, seed, options.scale)

    def run(method, rate):
        (training, details), regimen = training_set(method), replace(usual, learning_rate=rate)
        with seeded(seed):
            return scores(fit(BASELINES.get(method, ERM)(training, regimen), training, regimen), read()[1]) | details

    records = []
    for method, rate in product(options.methods, RATES.get(name, [usual.learning_rate])):
        result = remembered(folder / f"{method} {rate}.json", partial(run, method, rate))
        records.append({"set": name, "ratio": ratio, "seed": seed, "method": method, "rate": rate} | result)
        print(records[-1], flush=True)
    return records


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cmnist", type=Path, help="folder with MNIST's IDX files")
    parser.add_argument("--ccifar", type=Path, help="tar archive of CIFAR-10 as {train,test}/CLASS/NAME.jpg")
    for name in ("bar", "bffhq", "waterbirds"):
        parser.add_argument(f"--{name}", type=Path, help="the downloaded folder")
    parser.add_argument("--ratios", nargs="+", choices=sets.RATIOS, default=sets.RATIOS)
    parser.add_argument("--methods", nargs="+", choices=[*BASELINES, *OURS], default=[*BASELINES, *OURS])
    parser.add_argument("--scale", choices=REGIMENS, default="quick")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("runs/classifiers"), help="resumed if it exists")
    options = parser.parse_args()
    jobs = [
        (name, ratio, seed)
        for name, reader in READERS.items()
        if getattr(options, name)
        for ratio in (["natural"] if reader is sets.downloaded else options.ratios)
        for seed in options.seeds
    ]
    torch.set_num_threads(1)
    records = [r for job in jobs for r in measure(job, options)]


if __name__ == "__main__":
    main()
