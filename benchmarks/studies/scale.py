"""What the two scales share: the variants, their settings, and results kept under those settings."""

import hashlib
from abc import ABC, abstractmethod

from benchmarks.generators.methods import BASELINES
from benchmarks.results import remembered
from invdiff.data import cross_table

BASE = "Base"
# Hard variants are told the true groups. Full ones train the whole model.
RECIPE_VARIANTS = {
    "Full-Hard": {"full": True, "environments": "group"},
    "Part-Hard": {"environments": "group"},
    "Full-Soft": {"full": True},
    "Part-Soft": {},
}
VARIANTS = (BASE, *BASELINES, *RECIPE_VARIANTS, "auto")


def key(*parts):
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


class Scale(ABC):
    """`shared` are the settings of every fit, and `recipe` those of the paper's four variants."""

    def __init__(self, folder, identity, shared, recipe, samples):
        self.folder, self.identity, self.shared, self.recipe, self.samples = folder, identity, shared, recipe, samples

    def settings(self, variant, seed, changes):
        own = self.recipe | RECIPE_VARIANTS[variant] if variant in RECIPE_VARIANTS else {}
        if own.get("full") or own.get("recipe") == "released":
            own.pop("guide_size", None)
        settings = self.shared | own | changes | {"seed": seed}
        # Numbers as floats, so that a sweep finds the point that another study has measured.
        return {
            name: float(value) if name in ("penalty", "dispersion", "guide_size") else value
            for name, value in sorted(settings.items())
        }

    def _kept(self, compute, *parts):
        return remembered(self.folder / "results" / f"{key(self.identity, *parts)}.json", compute)

    def measure(self, variant, seed, delta=None, **changes):
        """`delta` is Δ when sampling. The result has `bias_by_prompt`, and `figures` by title."""
        request = (variant, self.settings(variant, seed, changes), delta)
        return self._kept(lambda: self.judge(*request), *request, self.samples)

    def groups(self, variant, seed, **changes):
        """The true groups' `names`, and `counts` [true groups, found environments]."""
        settings = self.settings(variant, seed, changes)

        def count():
            names, truth, found = self.find(settings)
            return {"names": names, "counts": cross_table(truth, found).tolist()}

        return self._kept(count, "groups", settings)

    @abstractmethod
    def judge(self, variant, settings, delta):
        """Fit and measure one model."""

    @abstractmethod
    def find(self, settings):
        """The true groups' names, each sample's true group [N], and its found environment [N]."""
