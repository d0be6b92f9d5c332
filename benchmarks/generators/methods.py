"""The baselines behind one call. They are given what `auto` is not: unbiased samples, and their attribute labels."""

from functools import partial

from benchmarks.generators.classifiers import train_classifier
from benchmarks.generators.fair_diffusion import fair_diffusion
from benchmarks.generators.tiw import tiw

BASELINES = ("TIW", "Fair-Diffusion")


def supervised(name, sampler, data, unbiased, values):
    """The baseline's training, as a function from steps to a guide. Classifiers count as given, and are made here."""
    if name == "TIW":
        return partial(tiw, sampler.base, data, unbiased)
    attribute, content = (train_classifier(unbiased.samples, labels) for labels in (values, unbiased.prompts))
    return partial(fair_diffusion, sampler, attribute, content[:-1])
