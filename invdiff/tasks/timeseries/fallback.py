"""The goal where a forecaster leans on an input: to do without it when it fails.

The data holds no failure, so the exceptions are made: windows in which the input is hidden. The guide learns them on
even draws, and the base goes on serving the windows in which the input holds.
"""

from dataclasses import replace
from functools import cache

import numpy as np
import torch

from invdiff.data.shares import even_weights
from invdiff.engine.journal import NO_JOURNAL, Journal
from invdiff.errors import some_of
from invdiff.method.goal import Goal
from invdiff.method.guidance import Guidance
from invdiff.method.rebalancing import Draws
from invdiff.tasks.timeseries.failures import FAILURES, failing, possible_failures
from invdiff.tasks.timeseries.goal import Tuned
from invdiff.tasks.timeseries.model import Model
from invdiff.tasks.timeseries.paths import central_errors
from invdiff.tasks.timeseries.split import Split
from invdiff.tasks.timeseries.tuning import FEWEST_ORIGINS
from invdiff.tasks.timeseries.windows import Cutter

# A failure that raises the error by less than this is not worth a guide.
LEAST_RISE = 0.1
# Each costs a few more passes in every forecast. The other inputs are only ever hidden all together.
MOST_SINGLED_OUT = 3
MOST_COST = 0.08


def find_leans(split: Split) -> dict[str, str]:
    """The columns that the base leans on, the costliest first, each with its worst failure.

    A lean is judged with the column stale. Other failures give values unlike any in training, which upset a network
    whether or not it had a use for them.
    """
    cutter, validation = split.cutter, split.validation
    columns = [name for name in split.inputs.columns if name not in split.settings.keep]
    if not columns or validation.origin_count < FEWEST_ORIGINS:
        return {}

    def errors(given: Cutter) -> np.ndarray:
        return np.nansum(np.abs(central_errors(given, validation.places)), axis=1)

    usual = errors(cutter)

    @cache
    def excess(name: str, failure: str) -> np.ndarray:
        return errors(failing(cutter, name, FAILURES[failure])) - usual

    def is_leant_on(name: str) -> bool:
        rises = excess(name, "stale")
        return rises.sum() > LEAST_RISE * usual.sum() and validation.is_beyond_chance(rises, len(columns))

    cases = [case for case in possible_failures(cutter) if case[0] in columns and is_leant_on(case[0])]
    leans: dict[str, str] = {}
    for name, failure in sorted(cases, key=lambda case: -excess(*case).sum()):
        leans.setdefault(name, failure)
    return leans


class Fallback(Goal[Tuned]):
    def __init__(self, split: Split, model: Model, leans: dict[str, str], journal: Journal = NO_JOURNAL) -> None:
        # Where the base has leaned on an input it has not learnt to do without, so the guide needs as long as it did.
        steps = split.settings.steps if split.steps_given else split.settings.base_steps
        super().__init__(model.base, split.settings.model_copy(update={"steps": steps}), journal)
        self.split, self.model, self.leans = split, model, leans
        self.failures = [[name] for name in leans][:MOST_SINGLED_OUT] + [list(leans)] * (len(leans) > 1)

    def without_guide(self) -> Tuned:
        return Tuned(self.model, np.ones(len(self.split.places)))

    def make_exceptions(self) -> Draws:
        split = self.split
        labels = torch.arange(len(split.places))[:, None] % len(self.failures)
        hidden = torch.stack([split.cutter.channels_of(names) for names in self.failures])
        data = split.cutter.dataset(split.places, split.scored, hidden[labels[:, 0]])
        return Draws(data, labels, even_weights(data.prompts, labels))

    def calibrate_and_check(self, guidance: Guidance, draws: Draws) -> Tuned:
        holding, model = self.split.validation, self.model
        name, failure = next(iter(self.leans.items()))
        failed = replace(holding, cutter=failing(holding.cutter, name, FAILURES[failure]))
        ((guided, after),) = failed.guided(
            replace(model, failures=self.failures), guidance, (guidance.config.delta,), calibrate=True
        )
        before = failed.scores(model)
        cost = holding.scores(guided).sum() / (holding.scores(model).sum() + 1e-30) - 1
        figures = (
            f"it changed CRPS by {after.sum() / before.sum() - 1:+.1%} with '{name}' {failure}, "
            f"and by {cost:+.1%} while every input holds"
        )
        if cost <= MOST_COST and failed.is_beyond_chance(before - after):
            names = some_of([f"'{one}'" for one in self.leans], 12)
            verdict = f"A guide was trained to take over if any of these fails: {names}. On validation data {figures}."
            return replace(self.without_guide(), model=guided, verdict=verdict)
        doubt = ", and chance could explain the first" * bool(cost <= MOST_COST and after.sum() < before.sum())
        return replace(self.without_guide(), verdict=f"The guide was discarded: on validation data {figures}{doubt}.")
