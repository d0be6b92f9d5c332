"""What a forecaster may learn from: data without the test period or a held-out domain, and a base to fit it."""

from pathlib import Path

import numpy as np
import pandas as pd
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
from invdiff.tasks.timeseries.domains import Domains, holiday_country
from invdiff.tasks.timeseries.inputs import Inputs
from invdiff.tasks.timeseries.tuning import Validation
from invdiff.tasks.timeseries.windows import Cutter

# A guide that trains much longer than this share of the base's steps learns the few rare days by heart.
GUIDE_SHARE = 1 / 8
MOST_WINDOWS = 24_000
MOST_WINDOW_VALUES = 50_000_000


def imported_base(panel: Panel, settings: SeriesSettings) -> ImportedTimeGrad | None:
    if settings.weights is None:
        return None
    base = import_timegrad(Path(settings.weights))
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
    return base


def with_steps(settings: SeriesSettings, base: Forecaster, target_count: int) -> SeriesSettings:
    """The settings, with the step counts that were left open taken from the amount of data."""
    if not isinstance(base, SeasonalForecaster):
        return settings
    usual = base.default_steps(target_count)
    steps = settings.steps if "steps" in settings.model_fields_set else round(GUIDE_SHARE * usual)
    return settings.model_copy(update={"base_steps": settings.base_steps or usual, "steps": steps})


class Split:
    """Making one checks the data, and is quick."""

    def __init__(
        self,
        panel: Panel,
        domains: Domains,
        held_out: int | None,
        settings: SeriesSettings,
        backbone: "Backbone | None" = None,
    ) -> None:
        self.backbone = backbone or settings.backbone
        self.panel, self.domains, self.held_out = panel, domains, held_out
        imported = imported_base(panel, settings)
        horizon = imported.horizon if imported else settings.horizon or plan.default_horizon(panel.step)
        self.test_start = plan.test_start(panel, settings, horizon)
        for name, values in panel.covariates.items():
            if "=" not in name and pd.Series(values[:, : self.test_start].ravel()).nunique() < 2:
                raise InvdiffError(
                    f"The covariate '{name}' never changes before the test period. Pass --ignore '{name}'."
                )
        # All that follows sees only `past`.
        past = panel.without(domains.labels == held_out).between(0, self.test_start)
        validating = np.broadcast_to(plan.validation_steps(past, settings, horizon), past.values.shape)
        self.scored = ~validating & past.observed
        if not self.scored.any():
            raise InvdiffError("Nothing is left to train on before the validation and test periods.")

        country = None if imported else holiday_country(past, settings)
        self.inputs = Inputs.of(past, plan.season_for(past, horizon), country, settings.covariates)
        self.base: Forecaster = imported or untrained_base(
            self.backbone, plan.layout_for(past, self.inputs, horizon), settings.seed
        )
        self.base.to(best_device()).eval()
        self.length_given = settings.base_steps is not None
        self.settings = settings = with_steps(settings, self.base, int(self.scored.sum()))
        self.cutter = Cutter(self.base, self.inputs, past)
        origins = np.arange(self.test_start % horizon, self.test_start, horizon)
        self.places = self.pick_places(origins)
        places = self.cutter.places(validating, origins)
        self.validation = Validation(
            self.cutter, places[:: 1 + 2 * len(places) // self.base.most_evaluated], settings.seed
        )
        if not len(self.places) or not len(places):
            raise InvdiffError(
                f"Too little unbroken data to train and validate on: a window needs {self.base.history + horizon:,} "
                f"steps, half of them observed, and {self.test_start:,} steps come before the test period."
            )
        column = settings.environment_column
        self.supplied = column and self.factor_of(
            column, domains if column == "domains" else Domains.from_column(past, column)
        )

    def pick_places(self, origins: np.ndarray) -> np.ndarray:
        """Half of the windows start in step with the test period, as most forecasts will. The rest start anywhere."""
        anywhere = self.cutter.places(self.scored)
        if not len(anywhere):
            return anywhere
        in_step = anywhere[np.isin(anywhere[:, 1], origins)]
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
