"""Balance for environments that have names, in a model that reads text: words first, and training only if they fail."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import product
from typing import Any, Literal

import torch
from torch import Tensor

from invdiff.errors import some_of
from invdiff.method.balance import Balance, Outcome
from invdiff.method.calibration import correct_shares, sure_environments
from invdiff.method.checks import drift, harm
from invdiff.method.guidance import LEFT_ALONE, Guidance, GuideConfig
from invdiff.method.made import Made
from invdiff.method.rebalancing import Draws
from invdiff.method.sampling import Sampler
from invdiff.method.trials import Batch, Observer, Trial

# A wording is tried on this many pictures, and is good enough if this share obey.
PROBES, WELL_OBEYED = 12, 0.9
# Below this share, even `ROUNDS` of asking would leave most cells half empty.
LEAST_HEEDED = 0.25
# Shares can make up for some disobedience, but only under the prompts that were tried.
LEAST_OBEDIENCE = 0.8
MOST_BIAS_LEFT = 0.2
# A cell is filled to this many samples. One that yields none in a round is given up.
CELL_SIZE, ROUNDS = 12, 3
NO_BETTER = "A trained guide did no better than words."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Words:
    """What words can do for a fit."""

    wordings: Sequence[Sequence[Sequence[str]]]
    """[factor][environment]: ways to ask for it, the likeliest to be obeyed first."""
    observer: Observer
    prompts: Sequence[str]
    drawn: Batch | None = None
    """The base's own samples at the user's guidance scale, if they are at hand."""
    guide: Literal["auto", "words", "trained"] = "auto"


@dataclass(frozen=True)
class Attempt:
    sampler: Sampler
    trial: Trial
    bias: float
    """What the worst prompt is expected to keep, once the shares are corrected."""
    harm: str | None
    drift: str | None
    weakness: str | None

    @property
    def shortfall(self) -> str | None:
        """Why another guide may do better."""
        return self.drift or self.weakness


class WordedBalance(Balance):
    def __init__(self, words: Words, *arguments: Any) -> None:
        """`arguments` are those of `Balance`."""
        super().__init__(*arguments)
        self.words, self.observer = words, words.observer
        self._obedience = cache(self._probe)

    def _guided(self, **words: Any) -> Sampler:
        aim = self.config.model_dump(include={"shares", "wanted", "kept"})
        return replace(self.sampler, guidance=Guidance(self.base, GuideConfig(size=None, delta=1, **words, **aim)))

    def _ask(self, wordings: list[list[str]], prompts: Tensor, environments: Tensor, seed: int) -> Trial:
        samples = self._guided(wordings=wordings).sample(prompts, seed, environments=environments)
        return Trial.of(Batch(samples, prompts, seed), self.observer, self.config, environments)

    @cached_property
    def free(self) -> Tensor:
        return torch.tensor([one for one in range(self.data.prompt_count) if one not in self.config.kept])

    @cached_property
    def batch(self) -> Batch:
        if self.words.drawn:
            return self.words.drawn
        prompts, seed = self.sampler.trial_prompts(self.base.budget.trial_samples, self.config.kept), self.settings.seed
        return Batch(self.sampler.sample(prompts, seed + 1), prompts, seed + 1)

    @cached_property
    def before(self) -> Trial:
        return Trial.of(self.batch, self.observer, self.config)

    def _probe(self, factor: int, environment: int, wording: str) -> float:
        """The share of a few pictures that obey, under the prompts that lean away from the environment."""
        away = self.free[self.usual[factor, self.free] != environment]
        prompts = away if len(away) else self.free
        prompts = prompts[torch.arange(PROBES) * len(prompts) // PROBES]
        asked = torch.full((PROBES, len(self.factors)), LEFT_ALONE)
        asked[:, factor] = environment
        wordings = [[wording] * count for count in self.config.environment_counts]
        trial = self._ask(wordings, prompts, asked, self.settings.seed + 4)
        return float((trial.obeyed[:, factor] & trial.seen.faithful).float().mean())

    def is_heeded(self, factor: int) -> bool:
        """Whether the likeliest words move this factor at all."""
        scores = [self._obedience(factor, one, options[0]) for one, options in enumerate(self.words.wordings[factor])]
        return sum(scores) / len(scores) >= LEAST_HEEDED

    def _best_wording(self, factor: int, environment: int) -> str:
        scores: dict[str, float] = {}
        for option in self.words.wordings[factor][environment]:
            scores[option] = self._obedience(factor, environment, option)
            if scores[option] >= WELL_OBEYED:
                break
        return max(scores, key=scores.__getitem__)

    @cached_property
    def wordings(self) -> list[list[str]]:
        counts = enumerate(self.config.environment_counts)
        return [[self._best_wording(factor, one) for one in range(count)] for factor, count in counts]

    def _attempt(self, sampler: Sampler, trial: Trial, copied: Tensor | None = None) -> Attempt:
        assert sampler.guidance
        bias = correct_shares(sampler.guidance.config, trial, self.usual, self.observer.trust)
        weakness = None
        if trial.obedience < LEAST_OBEDIENCE:
            weakness = f"only {int(100 * trial.obedience)}% of the trial's samples seemed to obey"
        elif bias > MOST_BIAS_LEFT:
            weakness = f"a prompt kept a bias of {bias:.2f}"
        fault = harm(self.before, trial, self.observer, copied)
        return Attempt(sampler, trial, bias, fault, drift(self.before, trial), weakness)

    def _tried(self, sampler: Sampler) -> Trial:
        """From the noise that `before` started from, so that the two differ by the guide alone."""
        return Trial.run(sampler, self.observer, self.config, self.batch.seed, self.batch.prompts)

    @cached_property
    def by_words(self) -> Attempt:
        log.info("Trying words.")
        # Words for what a prompt draws anyway would make a caricature of it.
        unasked = {self.words.prompts[prompt]: own for prompt, own in sure_environments(self.before).items()}
        sampler = self._guided(wordings=self.wordings, unasked=unasked)
        return self._attempt(sampler, self._tried(sampler))

    def _outcome(self, attempt: Attempt, made: Made, notes: Sequence[str] = ()) -> Outcome:
        if attempt.harm:
            return Outcome(self.sampler, f"The guide was discarded: {attempt.harm}.", notes=notes)
        warning = (
            [f"The guide falls short: {attempt.shortfall}. Look at its samples before you rely on it."]
            if attempt.shortfall
            else []
        )
        return Outcome(attempt.sampler, observer=self.observer, made=made, notes=[*notes, *warning])

    def untrained_guide(self) -> Outcome | None:
        if self.words.guide == "trained":
            return None
        attempt = self.by_words
        if self.words.guide == "auto" and (fault := attempt.harm or attempt.shortfall):
            log.info(f"Words are not enough: {fault}.")
            return None
        return self._outcome(attempt, Made.of([attempt.trial]))

    def _shortages(self, made: Made) -> dict[tuple[int, ...], int]:
        """How many samples each cell lacks. A cell is a prompt, then an environment of each factor."""
        own = torch.column_stack([self.data.prompts, self.labels])
        held = torch.cat([own, torch.column_stack([made.prompts, made.labels])])
        cells = product(self.free.tolist(), *map(range, self.config.environment_counts))
        wanted = (cell for cell in cells if not self.config.wanted or self.config.wanted[cell[1]])
        return {cell: CELL_SIZE - int((held == torch.tensor(cell)).all(1).sum()) for cell in wanted}

    @cached_property
    def made(self) -> Made:
        trials = [self.by_words.trial]
        lacking = self._shortages(made := Made.of(trials))
        for number in range(ROUNDS):
            cells = torch.tensor([cell for cell, count in lacking.items() for _ in range(count)])
            if not len(cells):
                break
            log.info(f"Asking the base for {len(cells)} exceptions.")
            trials.append(self._ask(self.wordings, cells[:, 0], cells[:, 1:], self.settings.seed + 5 + number))
            left = self._shortages(made := Made.of(trials))
            lacking = {cell: left[cell] for cell, count in lacking.items() if left[cell] < count}
        return made

    @property
    def unfilled(self) -> list[str]:
        def named(prompt: int, *environments: int) -> str:
            values = (factor.names[one] for factor, one in zip(self.factors, environments, strict=True))
            return f"{self.words.prompts[prompt]!r} with {' and '.join(map(repr, values))}"

        empty = [named(*cell) for cell, count in self._shortages(self.made).items() if count == CELL_SIZE]
        return [f"Even when asked, the base drew no picture of: {some_of(empty, 12)}."] if empty else []

    def make_exceptions(self) -> Draws:
        draws = self.made.beside(self.sampler, replace(self.data, percepts=None), self.labels)
        draws.weights[len(self.data) :] *= self.made.weights_against_drag(self.before)
        return draws

    def calibrate_and_check(self, guidance: Guidance, draws: Draws) -> Outcome:
        sampler = replace(self.sampler, guidance=guidance)
        trained = self._attempt(sampler, self._tried(sampler), draws.data.samples)
        if self.words.guide == "trained":
            return self._outcome(trained, self.made, self.unfilled)
        words = self.by_words
        best = min((trained, words), key=lambda one: (bool(one.harm), bool(one.drift), one.bias))
        note = f"Words were not enough: {words.harm or words.shortfall}." if best is trained else NO_BETTER
        return self._outcome(best, self.made, [note, *self.unfilled])
