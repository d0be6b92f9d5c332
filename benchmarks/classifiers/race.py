"""Every method on one set, at one ratio and seed."""

import sys
from dataclasses import replace
from functools import cache, partial
from itertools import product

from benchmarks.classifiers import sets
from benchmarks.classifiers.augmented import Generator, augmented, default_method
from benchmarks.classifiers.baselines import BASELINES, ERM, early_model
from benchmarks.classifiers.loop import Regimen, fit, mistakes, scores, validation_score
from benchmarks.classifiers.networks import MLP, ResNet18
from benchmarks.classifiers.tables import OURS
from benchmarks.results import remembered
from invdiff.engine.hardware import seeded
from invdiff.settings.images import LARGEST_MINI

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
        "bar": Regimen(PRETRAINED, 32, 3, 1e-3, 64, 0.5, crops=True),
        "waterbirds": Regimen(PRETRAINED, 48, 3, 1e-3, 64, 0.5, crops=True),
    },
}
# How many images are added for each real one.
SHARES = {"paper": 1.0, "quick": 0.5}
QUICK_BASE_STEPS = {"cmnist": 1500, "ccifar": 1000, "bffhq": 1000, "bar": 500, "waterbirds": 500}


def generator_for(name, options):
    """`mini` at the classifier's resolution where it can take that, and else Stable Diffusion."""
    side = REGIMENS[options.scale][name].side
    backbone = "mini" if side <= LARGEST_MINI else options.backbone
    settings = {"backbone": backbone, "resolution": side if backbone == "mini" else None}
    if options.scale == "quick":
        settings["base_steps"] = QUICK_BASE_STEPS[name]
    return Generator(settings, SHARES[options.scale])


def measure(job, options):
    name, ratio, seed = job
    usual, folder = REGIMENS[options.scale][name], options.out / options.scale / f"{name} {ratio} {seed}"
    read = cache(partial(READERS[name], getattr(options, name), ratio, usual.side, seed))

    @cache
    def training_set(method):
        # No method sees the training set's attributes.
        training = replace(read().training, attributes=None)
        return augmented(training, method, generator_for(name, options), folder, seed) if method in OURS else training

    @cache
    def hard_to_validate():
        with seeded(seed):
            return mistakes(early_model(training_set("ERM"), usual), read().validation)

    def run(method, rate):
        training, regimen = training_set(method), replace(usual, learning_rate=rate)
        if training is None:
            return {}
        with seeded(seed):
            model = fit(BASELINES.get(method, ERM)(training, regimen), training, regimen)
        merit = validation_score(model, read().validation, hard_to_validate()) if name in RATES else 0.0
        return scores(model, read().test) | {"validation": merit}

    records = []
    for method, rate in product(options.methods, RATES.get(name, [usual.learning_rate])):
        result = remembered(folder / f"{method} {rate}.json", partial(run, method, rate))
        default = method in OURS and method == remembered(folder / "auto.json", partial(default_method, folder, seed))
        keys = {"set": name, "ratio": ratio, "seed": seed, "method": method, "rate": rate, "default": default}
        records.append(keys | result)
        print(name, ratio, seed, method, rate, result.get("unbiased"), file=sys.stderr, flush=True)
    return records
