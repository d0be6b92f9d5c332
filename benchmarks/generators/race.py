"""`auto` against the baselines on one planted row, under one seed."""

import time
from dataclasses import replace
from functools import cached_property
from operator import itemgetter

from benchmarks.experiment import TRAINING, Experiment
from benchmarks.generators.methods import supervised
from benchmarks.results import remembered
from invdiff.engine.hardware import seeded
from invdiff.environments import find_environments
from invdiff.method import debias
from invdiff.method.sampling import base_sampler
from invdiff.settings import Settings

# Digits of the training set, painted afresh, so that no baseline sees the judge's or the reference's images.
SUPERVISION = slice(0, 2000)
LENGTHS = {"auto": (150, 300, 600), "TIW": (300, 600, 1200), "Fair-Diffusion": (50, 100, 200)}
MOST_FIDELITY_LOST = 0.05
# Closer to a method's best than this is as good.
BIAS_TOLERANCE = 0.03
FIDELITY_TOLERANCE = 0.01


def shortest_good(laps):
    """An oracle's choice: of the faithful lengths that match the least bias, the shortest that matches in fidelity."""

    def near_best(laps, merit, tolerance):
        return [lap for lap in laps if merit(lap) >= max(map(merit, laps)) - tolerance]

    faithful = near_best(laps, itemgetter("fidelity"), MOST_FIDELITY_LOST)
    fair = near_best(faithful, lambda lap: -lap["bias"], BIAS_TOLERANCE)
    return min(lap["steps"] for lap in near_best(fair, itemgetter("fidelity"), FIDELITY_TOLERANCE))


class Race(Experiment):
    @cached_property
    def training(self):
        """The biased data, and its attribute values."""
        return self.plant(TRAINING, biased=True, seed=self.seed)

    @cached_property
    def sampler(self):
        data, _ = self.training
        return base_sampler(self.base(data, self.name), data, Settings())

    def trainer(self, method):
        """A function from steps to a sampler. It holds all of the method's work, and none of what it is given."""
        sampler, (data, _) = self.sampler, self.training

        def auto(steps):
            settings = Settings(seed=self.seed, steps=steps)
            return debias(sampler.base, data, find_environments(sampler.base, data, settings), settings).sampler

        def baseline(steps):
            with seeded(self.seed):
                return replace(sampler, guidance=train_guide(steps))

        if method == "auto":
            return auto
        unbiased, values = self.plant(SUPERVISION, biased=False, seed=200 + self.seed)
        with seeded(self.seed):
            train_guide = supervised(method, sampler, data, unbiased, values[:, 0])
        return baseline

    def lap(self, method, steps):
        def run():
            train = self.trainer(method)
            started = time.process_time()
            sampler = train(steps)
            return {"steps": steps, "cpu_seconds": time.process_time() - started} | self.score(
                sampler, self.training[0]
            )

        path = self.folder / "generators" / f"{self.name} {self.seed} {method} {steps}.json"
        return {"row": self.name, "seed": self.seed, "method": method} | remembered(path, run)

    def tuning(self, method):
        return [self.lap(method, steps) for steps in LENGTHS[method]]
