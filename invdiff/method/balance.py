"""The goal for models that generate from prompts: each prompt gets an even mix of environments, or a wanted one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.data import Dataset, cross_table, hold_out
from invdiff.data.environments import Environments, Factor, labels_of
from invdiff.denoiser.model import Denoiser
from invdiff.engine.journal import NO_JOURNAL, Journal
from invdiff.errors import InvdiffError
from invdiff.method.calibration import calibrate
from invdiff.method.checks import harm, loss_gains, lowest_useful_level
from invdiff.method.classifier import JudgeObserver, train_judge
from invdiff.method.goal import Goal
from invdiff.method.guidance import Guidance
from invdiff.method.made import Made
from invdiff.method.rebalancing import Draws, rebalance
from invdiff.method.sampling import Sampler, base_sampler
from invdiff.method.trials import Observer, Trial
from invdiff.settings.method import Settings


@dataclass(frozen=True)
class Outcome:
    """`sampler` has a guide unless `refusal` says why the model was left as it was."""

    sampler: Sampler
    refusal: str | None = None
    observer: Observer | None = None
    """What calibrated the guide."""
    made: Made | None = None
    notes: Sequence[str] = ()


class Balance(Goal[Outcome]):
    """`GuideConfig` explains `wanted` and `kept`."""

    def __init__(
        self,
        base: Denoiser,
        data: Dataset,
        environments: Environments,
        settings: Settings,
        wanted: list[float] | None = None,
        kept: Sequence[int] = (),
        journal: Journal = NO_JOURNAL,
    ) -> None:
        super().__init__(base, settings, journal)
        self.data, self.factors = data, environments.factors
        self.sampler = base_sampler(base, data, settings, journal)
        self.held, self.labels = hold_out(data.prompts, settings.seed), labels_of(self.factors, len(data))
        self.config.wanted, self.config.kept = wanted, sorted({*kept, *environments.fixed})
        self.objection = environments.objection
        if not self.objection and len(self.config.kept) == data.prompt_count:
            self.objection = "each prompt is kept, or cannot take every value"
        if settings.rules.balances:
            self.config.shares = list(map(self._starting_shares, self.factors))

    def _starting_shares(self, factor: Factor) -> list[list[float]]:
        count, config = len(factor.names), self.config
        observed = F.normalize(cross_table(self.data.prompts, factor.labels, count).float(), p=1, dim=1).tolist()
        return [mix if prompt in config.kept else list(config.target(count)) for prompt, mix in enumerate(observed)]

    @property
    def usual(self) -> Tensor:
        """The environment that each prompt leans to: [factors, prompts]."""
        return torch.stack([cross_table(self.data.prompts, labels).argmax(1) for labels in self.labels.T])

    def without_guide(self) -> Outcome:
        return Outcome(self.sampler, self.objection and f"There is nothing to balance: {self.objection}.")

    def make_exceptions(self) -> Draws:
        data, labels = self.data[~self.held], self.labels[~self.held]
        if not self.settings.rules.balances:
            return Draws(data, labels, torch.ones(len(data)), self.factors[0].membership[~self.held])
        if not self.held.any():
            raise InvdiffError("The auto recipe needs a prompt with 10 or more samples, to hold some out.")
        return rebalance(self.base, data, labels, self.base.schedule(self.settings.steps, self.config.network).draws)

    def calibrate_and_check(self, guidance: Guidance, draws: Draws) -> Outcome:
        settings, config, data, labels, held = self.settings, guidance.config, self.data, self.labels, self.held
        guided = replace(self.sampler, guidance=guidance)
        if not settings.rules.balances:
            return Outcome(guided)

        asked = held & (torch.tensor(config.wanted)[labels[:, 0]] > 0) if config.wanted else held
        asked = asked if asked.any() else held
        lowest = lowest_useful_level(loss_gains(guidance, data[asked], labels[asked]))
        if lowest is None:
            return Outcome(self.sampler, "The guide was discarded: it raised the loss on held-out data.")
        config.lowest_level = 0.0 if settings.full or config.learns_condition else lowest

        judge = train_judge(self.base, draws, [data.prompt_count, *config.environment_counts], self.journal)
        observer = JudgeObserver(self.base, judge, data[held], labels[held])
        tunes_delta = settings.tunes_delta and not config.learns_condition
        unchanged = calibrate(guided, observer, self.usual, settings.seed + 1, tunes_delta)
        # Settings that were chosen on one seed's samples are checked on another's.
        before = Trial.run(self.sampler, observer, config, settings.seed + (1 if unchanged else 2))
        after = unchanged or Trial.run(guided, observer, config, settings.seed + 2)
        if reason := harm(before, after, observer, data.samples):
            return Outcome(self.sampler, f"The guide was discarded: {reason}.")
        return Outcome(guided, observer=observer)


def debias(
    base: Denoiser,
    data: Dataset,
    environments: Environments,
    settings: Settings,
    wanted: list[float] | None = None,
    kept: Sequence[int] = (),
) -> Outcome:
    """Train a guide for `base`, which must be in eval mode and is not changed."""
    return Balance(base, data, environments, settings, wanted, kept).pursue()
