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
    known: Tensor
    company: Tensor
    """[B, horizon, company_size]: every series' sample, which is read in the same way."""
    peers: Tensor
    series: Tensor
    origins: Tensor

    @classmethod
    def unpack(cls, conditions: Tensor, layout: Layout) -> "Condition":
        horizon, widths = layout.horizon, (layout.known_size, layout.company_size)
        sizes = [layout.history + horizon, 1 + horizon, *(horizon * one for one in widths), layout.peer_size, 2]
        anomalies, profile, known, company, peers, numbers, _ = conditions.split([*sizes, horizon], dim=1)
        known, company = known.unflatten(1, (horizon, widths[0])), company.unflatten(1, (horizon, widths[1]))
        return cls(anomalies, profile, known, company, peers, *numbers.long().T)
