"""One row of the benchmark under one seed. Every result is kept on disk, so a run can be resumed."""

import os
from functools import cached_property

import torch
from safetensors.torch import load_file, save_file
from sklearn.metrics import adjusted_rand_score

from benchmarks.judge import Judge
from benchmarks.planted import CLASSES, ROWS
from benchmarks.results import remembered
from invdiff.backbones import mini
from invdiff.data import Dataset
from invdiff.engine.hardware import seeded
from invdiff.environments import Factor, find_environments
from invdiff.method import debias
from invdiff.method.sampling import Sampler
from invdiff.method.training import pretrain
from invdiff.settings import Settings

TRAINING, REFERENCE, JUDGING = slice(0, 10_000), slice(10_000, 15_000), slice(15_000, None)
SAMPLES_PER_PROMPT = 500
# Three points of the paper's grid, from its default to its largest.
PENALTIES = (1, 20, 100)
BASELINES = ("paper", "released", "paper+labels", "released+labels")


class Experiment:
    def __init__(self, name, seed, sources, folder):
        self.name, self.seed, self.sources, self.folder = name, seed, sources, folder
        self.row = ROWS[name]

    @cached_property
    def source(self):
        return self.sources.read(self.row.source, self.row.side)

    def plant(self, part, biased, seed):
        images, labels = (column[part] for column in self.source)
        with seeded(seed):
            images, values = self.row.plant(images, labels, biased)
        return Dataset(images, labels, labels), values

    def trained(self, name, network, learn):
        path = self.folder / "models" / f"{name}.safetensors"
        if not path.exists():
            learn()
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}")
            save_file(network.state_dict(), partial)
            partial.replace(path)
        network.load_state_dict(load_file(path))
        return network.eval()

    @cached_property
    def judge(self):
        data, values = self.plant(JUDGING, biased=False, seed=100)
        with seeded(100):
            judge = Judge(self.row)
            truths = torch.column_stack([data.prompts, values])
            return self.trained(f"judge {self.row.look}", judge, lambda: judge.learn(data.samples, truths))

    @cached_property
    def reference(self):
        return self.plant(REFERENCE, biased=False, seed=101)[0].samples

    def base(self, data, name):
        model = mini.untrained(self.row.side, CLASSES, self.seed)
        steps = mini.default_training_steps(self.row.side)
        return self.trained(f"{name} {self.seed}", model, lambda: pretrain(model, data, steps, self.seed))

    def true_groups(self, data, values):
        """The paper's groups: the kind of prompt (as landbird or waterbird) × the attribute's value."""
        kinds = [cut.shares.unique(dim=0, return_inverse=True)[1][data.prompts] for cut in self.row.shortcuts]
        return Factor.from_labels("labels", torch.column_stack([*kinds, values]).unique(dim=0, return_inverse=True)[1])

    def run(self, method, penalty):
        """`method` is `base`, `unbiased`, `auto` or a baseline, with `@scale` for classifier-free guidance."""
        method, _, scale = method.partition("@")
        data, values = self.plant(TRAINING, biased=method != "unbiased", seed=self.seed)
        base = self.base(data, self.row.look if method == "unbiased" else self.name)
        sampler = Sampler(base, data.samples.shape[1:], data.condition_bank(), float(scale or 1))
        details = {}
        if method not in ("base", "unbiased"):
            recipe, _, labelled = method.partition("+")
            settings = Settings(recipe=recipe, seed=self.seed, penalty=penalty, guidance_scale=sampler.guidance_scale)
            found = find_environments(base, data, settings, self.true_groups(data, values) if labelled else None)
            outcome = debias(base, data, found, settings)
            sampler = outcome.sampler
            details = {
                "penalty": penalty,
                "refusal": outcome.refusal,
                "views": [f"{factor.source} ({len(factor.names)})" for factor in found.factors],
                "rand_index": [
                    max((adjusted_rand_score(truth, factor.labels) for factor in found.factors), default=0)
                    for truth in values.T
                ],
            }
        return self.score(sampler, data) | details

    def score(self, sampler, data, per_prompt=SAMPLES_PER_PROMPT):
        prompts = sampler.each_prompt(per_prompt)
        return self.judge.score(sampler.sample(prompts, 1000 + self.seed), prompts, self.reference, data.samples)

    def result(self, method, penalty=None):
        path = self.folder / "results" / f"{self.name} {self.seed} {method} {penalty}.json"
        return remembered(path, lambda: self.run(method, penalty))

    def tuned_penalty(self, method):
        """An oracle's choice, on seed 0: the least judged bias that costs under 5 points of fidelity."""
        first = self if self.seed == 0 else Experiment(self.name, 0, self.sources, self.folder)
        results = [first.result(method, penalty) for penalty in PENALTIES]
        usable = [result for result in results if result["fidelity"] > results[0]["fidelity"] - 0.05]
        return min(usable, key=lambda result: result["bias"])["penalty"]

    def measure(self, method):
        return self.result(method, self.tuned_penalty(method) if method in BASELINES else None)
