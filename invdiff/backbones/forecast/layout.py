"""The shape of a seasonal forecaster's windows, and of its conditions."""

from typing import NamedTuple

from pydantic import Field
from torch import Tensor

from invdiff.backbones.forecast.cycles import Cycle
from invdiff.settings.options import Validated


class Layout(Validated):
    horizon: int = Field(ge=1, le=1000)
    season: int = Field(ge=1)
    seasons: int = Field(ge=1)
    lags: list[int]
    cycles: list[Cycle]
    known_size: int = Field(ge=0, le=1000)
    peer_size: int = Field(ge=0, le=1000)
    series_count: int = Field(ge=1, le=100_000)
    anchored: bool = False
    """Whether windows are scaled by their unrest, and start from a linear forecast. Before format 5 they were not."""
    covariate_size: int = Field(default=0, ge=0, le=1000)
    """How many of the known channels, at their end, come from covariates."""
    common_size: int = Field(default=0, ge=0, le=1000)
    """The size of what many series have in common, which only the linear forecast reads."""
    company_size: int = Field(default=0, ge=0, le=1000)
    """How many series read each other's drawn steps."""

    @property
    def history(self) -> int:
        return self.season * self.seasons + 1


class Condition(NamedTuple):
    anomalies: Tensor
    """[B, history + horizon]. Only `timegrad` reads the horizon, and only behind the step that it predicts."""
    profile: Tensor
    """[B, 1 + horizon], from the last step before the origin."""
    hint: Tensor
    """[B, horizon, 1]: a linear estimate of the sample, at a scale of 1. It is empty unless the model is anchored."""
    known: Tensor
    company: Tensor
    """[B, horizon, company_size]: every series' sample, which is read in the same way."""
    peers: Tensor
    series: Tensor
    origins: Tensor

    @classmethod
    def unpack(cls, conditions: Tensor, layout: Layout) -> Condition:
        horizon, widths = layout.horizon, (int(layout.anchored), layout.known_size, layout.company_size)
        sizes = [layout.history + horizon, 1 + horizon, *(horizon * one for one in widths), layout.peer_size, 2]
        anomalies, profile, *by_step, peers, numbers, _ = conditions.split([*sizes, horizon], dim=1)
        hint, known, company = (one.unflatten(1, (horizon, size)) for one, size in zip(by_step, widths, strict=True))
        return cls(anomalies, profile, hint, known, company, peers, *numbers.long().T)
