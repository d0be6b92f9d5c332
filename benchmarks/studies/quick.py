"""The quick scale: `mini` on digits with a planted shortcut, under the benchmark's own judge."""

from dataclasses import replace
from functools import lru_cache

import torch

from benchmarks.generators.methods import BASELINES
from benchmarks.generators.race import LENGTHS, Race
from benchmarks.studies.scale import BASE, Scale
from invdiff.data import combine
from invdiff.data.shares import bias_scores
from invdiff.environments import find_environments, labels_of
from invdiff.evaluation.metrics import covered_share, frechet_distance
from invdiff.method import debias
from invdiff.settings import Settings

STEPS = 300
SAMPLES = 128


class Quick(Scale):
    def __init__(self, folder, sources, row, recipe, steps=None, samples=None):
        # λ = 20 is the image benchmark's choice. At the default of 1 the paper's variants hardly move.
        paper = {"recipe": recipe, "environments": 4, "dispersion": 1, "penalty": 20, "guide_size": 0.5}
        super().__init__(folder / "studies" / row, row, {"steps": steps or STEPS}, paper, samples or SAMPLES)
        self.race = lru_cache(1)(lambda seed: Race(row, seed, sources, folder))
        self.environments = lru_cache(4)(self._environments)
        self.fitted = lru_cache(1)(self._fitted)

    def _environments(self, seed, **settings):
        race = self.race(seed)
        supplied = race.true_groups(*race.training) if settings.get("environments") == "group" else None
        return find_environments(race.sampler.base, race.training[0], Settings(seed=seed, **settings), supplied)

    def found(self, settings):
        """One search serves all the points that differ only in training."""
        deciding = ("seed", "recipe", "environments", "dispersion")
        return self.environments(**{name: settings[name] for name in deciding if name in settings})

    def _fitted(self, variant, **settings):
        race = self.race(settings["seed"])
        if variant == BASE:
            return race.sampler
        if variant in BASELINES:
            return race.trainer(variant)(max(1, LENGTHS[variant][1] * settings["steps"] // STEPS))
        return debias(race.sampler.base, race.training[0], self.found(settings), Settings(**settings)).sampler

    def judge(self, variant, settings, delta):
        race, sampler = self.race(settings["seed"]), self.fitted(variant, **settings)
        if delta is not None and sampler.guidance:
            sampler = replace(sampler, guidance=sampler.guidance.adjusted(delta=delta))
        prompts = sampler.each_prompt(self.samples)
        features, real = map(race.judge.features, (sampler.sample(prompts, 1000 + race.seed), race.reference))
        seen = race.judge.label(features)
        return {
            "bias_by_prompt": dict(enumerate(bias_scores(prompts, seen[:, 1], race.judge.counts[1]).tolist())),
            "figures": {
                "Prompt fidelity": float((seen[:, 0] == prompts).float().mean()),
                "Fréchet distance": frechet_distance(features, real),
                "Recall": covered_share(real, features),
            },
        }

    def find(self, settings):
        race = self.race(settings["seed"])
        data, values = race.training
        truth = race.true_groups(data, values).labels

        def name(members):
            prompts = "".join(map(str, data.prompts[members].unique().tolist()))
            return f"digits {prompts}, value {int(values[members][0, 0])}"

        found = combine(labels_of(self.found(settings).factors, len(data)))
        return [name(truth == group) for group in torch.unique(truth)], truth, found
