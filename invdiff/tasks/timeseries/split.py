"""What a forecaster may learn from: data without the test period or a held-out domain, and a base to fit it."""

import copy
from pathlib import Path

import numpy as np
import torch
from pandas.tseries.frequencies import to_offset

from invdiff.backbones.forecast.forecaster import Forecaster
from invdiff.backbones.forecast.pytorch_ts import ImportedTimeGrad, import_timegrad
from invdiff.backbones.forecast.seasonal import SeasonalForecaster
from invdiff.backbones.plugins import Backbone
from invdiff.data import Dataset
from invdiff.data.environments import Factor
from invdiff.engine.hardware import best_device
from invdiff.errors import InvdiffError, some_of
from invdiff.readers.series.panel import Panel
from invdiff.settings.series import SeriesSettings
from invdiff.tasks.timeseries import plan
from invdiff.tasks.timeseries.bases import untrained_base
from invdiff.tasks.timeseries.cleaning import cleaned
from invdiff.tasks.timeseries.domains import Domains, holiday_country
from invdiff.tasks.timeseries.inputs import Inputs
from invdiff.tasks.timeseries.tuning import Validation, thinned
from invdiff.tasks.timeseries.windows import Cutter

# A guide that trains much longer than this share of the base's steps learns the few rare days by heart.
GUIDE_SHARE = 1 / 8
MOST_WINDOWS = 24_000
MOST_WINDOW_VALUES = 50_000_000


def check_imported(base: ImportedTimeGrad, panel: Panel, settings: SeriesSettings) -> None:
    step = to_offset(base.shape.freq.replace("H", "h").replace("T", "min")).freqstr
    found = (len(panel.names), panel.step, settings.horizon or base.horizon)
    if found != (base.joint_series, step, base.horizon):
        raise InvdiffError(
            f"The pytorch-ts model takes {base.joint_series} series in steps of {step}, with a horizon of "
            f"{base.horizon}. Here there are {found[0]} in steps of {found[1]}, with a horizon of {found[2]}."
        )
    if panel.covariates:
        raise InvdiffError(
            f"A pytorch-ts model takes no covariates. Pass --ignore for {some_of(list(panel.covariates))}."
        )


class Split:
    """Making one checks the data, and is quick. `backbone` is a plug-in's class."""

    def __init__(
        self,
        panel: Panel,
        domains: Domains,
        held_out: int | None,
        settings: SeriesSettings,
        backbone: Backbone | None = None,
    ) -> None:
        self.domains, self.held_out, self.backbone = domains, held_out, backbone or settings.backbone
        imported = import_timegrad(Path(settings.weights)) if settings.weights else None
        horizon = imported.horizon if imported else settings.horizon or plan.default_horizon(panel.step)
        self.test_start = plan.test_start(panel, settings, horizon)
        seen = (domains.labels != held_out) & (np.arange(len(panel.times)) < self.test_start)
        self.panel, settings = cleaned(panel, seen, settings)
        # All that follows sees only `past`.
        past = self.panel.without(~seen).between(0, self.test_start)
        validating = np.broadcast_to(plan.validation_steps(past, settings, horizon), past.values.shape)
        self.scored = ~validating & past.observed
        if not self.scored.any():
            raise InvdiffError("Nothing is left to train on before the validation and test periods.")

        country = None if imported else holiday_country(past, settings)
        season = plan.season_for(past, horizon)
        self.inputs = Inputs.of(past, season, country, settings.covariates, plan.seasons_for(past, season, horizon))
        self.length_given, self.steps_given = settings.base_steps is not None, "steps" in settings.model_fields_set
        if imported:
            check_imported(imported, self.panel, settings)
            self.base: Forecaster = imported.to(best_device())
        else:
            layout = plan.layout_for(past, self.inputs, horizon, joint=self.backbone == "timegrad")
            self.base = untrained_base(self.backbone, layout, settings.seed)
            usual = self.base.default_steps(int(self.scored.sum()))
            steps = settings.steps if self.steps_given else round(GUIDE_SHARE * usual)
            settings = settings.model_copy(update={"base_steps": settings.base_steps or usual, "steps": steps})
        self.settings, self.cutter = settings, Cutter(self.base, self.inputs, past)
        self.places, places = self.pick_places(), self.cutter.places(validating, self.origins)
        if not len(self.places) or not len(places):
            raise InvdiffError(
                f"Too little unbroken data to train and validate on: a window needs {self.base.history + horizon:,} "
                f"steps, half of them observed, and {self.test_start:,} steps come before the test period."
            )
        self.validation = Validation(self.cutter, thinned(places, self.base.most_evaluated // 2), settings.seed)
        self.supplied = self.supplied_factor()

    @property
    def origins(self) -> np.ndarray:
        """One a horizon, in step with the test period."""
        return np.arange(self.test_start % self.base.horizon, len(self.cutter.panel.times), self.base.horizon)

    def to_the_end(self) -> Split:
        """For the same fit on all the data but a held-out domain. Its length grows as the default one would."""
        assert isinstance(self.base, SeasonalForecaster)
        later, whole = copy.copy(self), self.panel.without(self.domains.labels == self.held_out)
        later.base = untrained_base(self.backbone, self.base.layout, self.settings.seed)
        later.cutter, later.scored = Cutter(later.base, self.inputs, whole), whole.observed
        later.places = later.pick_places()
        later.supplied = later.supplied_factor()
        before, after = (self.base.default_steps(int(one.scored.sum())) for one in (self, later))
        steps = round((self.settings.base_steps or before) * (1 if self.length_given else after / before))
        later.settings = self.settings.model_copy(update={"base_steps": steps})
        return later

    def supplied_factor(self) -> Factor | None:
        if not (column := self.settings.environment_column):
            return None
        domains = self.domains if column == "domains" else Domains.from_column(self.cutter.panel, column)
        return self.factor_of(column, domains)

    def pick_places(self) -> np.ndarray:
        """Half of the windows start in step with the test period, as most forecasts will. The rest start anywhere."""
        anywhere = self.cutter.places(self.scored)
        if not len(anywhere):
            return anywhere
        in_step = anywhere[np.isin(anywhere[:, 1], self.origins)]
        size = self.base.encode(self.cutter.cut(anywhere[:1]))[1].shape[1]
        count = min(len(anywhere), MOST_WINDOWS // 2, MOST_WINDOW_VALUES // size // 2)
        random = np.random.default_rng(self.settings.seed)
        halves = [np.resize(random.permutation(one), (count, 2)) for one in (anywhere, in_step) if len(one)]
        return random.permutation(np.vstack(halves))

    def factor_of(self, source: str, domains: Domains) -> Factor:
        """A window belongs to the domain that most of its scored values are in."""
        labels, scored = (
            self.cutter.take(one, self.places).reshape(len(self.places), -1) for one in (domains.labels, self.scored)
        )
        votes = np.stack([((labels == number) & scored).sum(1) for number in range(len(domains.names))], axis=1)
        present, chosen = np.unique(votes.argmax(1), return_inverse=True)
        return Factor(source, [domains.names[number] for number in present], torch.eye(len(present))[chosen])

    def dataset(self) -> Dataset:
        if isinstance(self.base, SeasonalForecaster):
            self.base.adapt(self.cutter.cut(self.places[:4000], self.scored))
        return self.cutter.dataset(self.places, self.scored)
