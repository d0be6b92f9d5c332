"""What `timegrad` and `horizon` share: both forecast a window's departures from its own seasonal profile."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from diffusers import DPMSolverMultistepScheduler
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.backbones.cosine import SCHEDULER_OPTIONS, CosineDenoiser
from invdiff.backbones.forecast.cycles import Cycle, calendar_features
from invdiff.backbones.forecast.forecaster import Encoder, Forecaster, Windows
from invdiff.backbones.forecast.head import Head
from invdiff.denoiser import Guide
from invdiff.settings.options import Validated

SAMPLING_TIMESTEPS = [999, 750, 520, 340, 210, 120, 60, 20]
# In units of the history's mean deviation. A spike after a flat history would otherwise swamp training.
LARGEST_ANOMALY = 20
RECENT_BINS = 12
# Training hides this share of the series' names, and their peers, so that a new series can be forecast too.
UNNAMED_SHARE = 0.15


class Layout(Validated):
    """The shape of a model's windows."""

    horizon: int = Field(ge=1, le=1000)
    season: int = Field(ge=1)
    seasons: int = Field(ge=1)
    lags: list[int]
    cycles: list[Cycle]
    known_size: int = Field(ge=0, le=1000)
    peer_size: int = Field(ge=0, le=1000)
    series_count: int = Field(ge=1, le=100_000)

    @property
    def history(self) -> int:
        return self.season * self.seasons + 1


class Condition(NamedTuple):
    anomalies: Tensor
    """[B, history + horizon]. Only `timegrad` reads the horizon, and only behind the step that it predicts."""
    profile: Tensor
    """[B, 1 + horizon], from the last step before the origin."""
    known: Tensor
    peers: Tensor
    series: Tensor

    @classmethod
    def unpack(cls, conditions: Tensor, layout: Layout) -> "Condition":
        horizon = layout.horizon
        sizes = [layout.history + horizon, 1 + horizon, horizon * layout.known_size, layout.peer_size, 1, horizon]
        anomalies, profile, known, peers, series, _ = conditions.split(sizes, dim=1)
        return cls(anomalies, profile, known.unflatten(1, (horizon, layout.known_size)), peers, series[:, 0].long())


class StepFeatures(nn.Module):
    """All that is known at the origin about each step of the horizon: [B, horizon, width]."""

    step_scale: Tensor
    varying: Tensor

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        self.layout = layout
        history, season, leads = layout.history, layout.season, torch.arange(layout.horizon)[:, None]
        self.same_phase = history + leads % season - season * torch.arange(1, layout.seasons + 1)
        self.lagged = history + leads - torch.tensor([lag for lag in layout.lags if lag >= layout.horizon]).long()
        self.latest = history - torch.tensor(layout.lags)
        self.register_buffer("step_scale", torch.ones(()))
        # An input that never changed in training has untrained weights, so it is switched off.
        self.register_buffer("varying", torch.ones(layout.known_size))

        self.summary_size = len(layout.lags) + RECENT_BINS + 2 * layout.seasons + 2 * layout.known_size + 1
        self.summary = nn.Sequential(nn.Linear(self.summary_size, width), nn.SiLU(), nn.Linear(width, 2 * width))
        self.steps = nn.Linear(2 * layout.seasons + self.lagged.shape[1] + layout.known_size + 2, width)
        self.series = nn.Embedding(layout.series_count + 1, 3 * width)
        self.peer_weights = nn.Parameter(torch.zeros(layout.series_count + 1, layout.peer_size, width))
        self.leads = nn.Parameter(torch.zeros(2, layout.horizon, width))
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        nn.init.zeros_(self.series.weight)

    def describe(self, condition: Condition) -> Tensor:
        """The window as a whole: [B, summary_size]."""
        layout = self.layout
        past = condition.anomalies[:, : layout.history]
        seasons = past[:, 1:].unflatten(1, (layout.seasons, layout.season))
        bins = torch.linspace(0, layout.season - 1, RECENT_BINS).long()
        ends = (condition.known[:, [0, -1]] * self.varying).flatten(1)
        parts = [past[:, self.latest], seasons[:, -1, bins], seasons.mean(2), seasons[:, :, -1]]
        return torch.cat([2 * torch.cat(parts, dim=1), ends, condition.profile[:, :1]], dim=1)

    def forward(self, condition: Condition) -> Tensor:
        past, profile, series = condition.anomalies, condition.profile, condition.series
        if self.training:
            series = series * (torch.rand(len(series), device=series.device) > UNNAMED_SHARE)
        same_phase = past[:, self.same_phase]
        steps = [
            2 * same_phase,
            (same_phase - past[:, self.same_phase - 1]) / (2 * self.step_scale),
            2 * past[:, self.lagged],
            condition.known * self.varying,
            profile[:, 1:, None],
            profile.diff()[:, :, None] / (2 * self.step_scale),
        ]
        first, second = self.summary(self.describe(condition))[:, None].chunk(2, dim=2)
        shift, *gains = (4 * self.series(series))[:, None].chunk(3, dim=2)
        first = first + (condition.peers * (series > 0)[:, None])[:, None] @ self.peer_weights[series]
        hidden = self.steps(torch.cat(steps, dim=2)) + first * (1 + 4 * self.leads[0]) + 4 * self.leads[1]
        hidden = hidden * (1 + gains[0]) + shift
        hidden = hidden + self.layers[0](F.silu(hidden)) * (1 + second + gains[1])
        return hidden + self.layers[1](F.silu(hidden))


class SeasonalEncoder(Encoder):
    features: StepFeatures


class SeasonalForecaster(CosineDenoiser, Forecaster):
    guide_pace = 0.3
    encoder: SeasonalEncoder
    lead_scales: Tensor
    training_pace: int

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, self.history, self.horizon = layout, layout.history, layout.horizon
        self.register_buffer("lead_scales", torch.ones(layout.horizon))
        self.encoder, self.head = self.build_networks(1.0, additive=False)

    @abstractmethod
    def build_networks(self, size: float, additive: bool) -> tuple[SeasonalEncoder, Head]: ...

    @abstractmethod
    def to_samples(self, departures: Tensor) -> Tensor:
        """From the anomalies less the last one before the origin, [B, horizon], to samples."""

    @abstractmethod
    def to_departures(self, samples: Tensor) -> Tensor:
        """The inverse, for samples [B, paths, blocks, size]."""

    def default_steps(self, target_count: int) -> int:
        """More steps than these learn the training days by heart."""
        return min(max(round(self.training_pace * (target_count / self.horizon) ** 0.5), 300), 5000)

    def build_guide(self, size: float, code_size: int) -> Guide:
        encoder, head = self.build_networks(size, additive=True)
        for name, buffer in self.encoder.named_buffers():
            encoder.get_buffer(name).copy_(buffer)
        return Guide(encoder, head)

    def scheduler(self) -> Any:
        scheduler = DPMSolverMultistepScheduler(**SCHEDULER_OPTIONS)
        scheduler.set_timesteps(timesteps=SAMPLING_TIMESTEPS)
        return scheduler

    def calendar(self, clock: pd.DatetimeIndex) -> np.ndarray:
        return calendar_features(clock, self.layout.cycles)

    def decompose(self, windows: Windows) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """values = centre + scale·(profile + anomalies). All but the anomalies come from the history alone."""
        values, layout = windows.values[:, :, 0], self.layout
        past = values[:, 1 : self.history]
        centre = past.mean(1, keepdim=True)
        scale = (past - centre).abs().mean(1, keepdim=True) + 1e-9 * centre.abs() + 1e-30
        by_phase = ((past - centre) / scale).unflatten(1, (layout.seasons, layout.season)).mean(1)
        profile = by_phase[:, (torch.arange(values.shape[1]) - 1) % layout.season]
        anomalies = ((values - centre) / scale - profile).clamp(-LARGEST_ANOMALY, LARGEST_ANOMALY)
        return centre, scale, profile[:, self.history - 1 :].float(), anomalies.float()

    def departures(self, anomalies: Tensor) -> Tensor:
        return anomalies[:, self.history :] - anomalies[:, self.history - 1, None]

    def adapt(self, windows: Windows) -> None:
        """Take the fixed scales from training windows."""
        typical = 1.25 * self.departures(self.decompose(windows)[3]).abs().mean(0)
        self.lead_scales.copy_(typical.clamp(min=0.01))
        self.encoder.features.step_scale.copy_(self.lead_scales[0])
        known = windows.known[windows.scored[:, :, 0]]
        self.encoder.features.varying.copy_((known != known[0]).any(0))

    def encode(self, windows: Windows) -> tuple[Tensor, Tensor]:
        _, _, profile, anomalies = self.decompose(windows)
        parts = [
            anomalies,
            profile,
            windows.known.flatten(1),
            windows.peers,
            windows.series[:, None],
            windows.scored.flatten(1),
        ]
        return self.to_samples(self.departures(anomalies)), torch.cat(parts, dim=1)

    def decode(self, samples: Tensor, windows: Windows) -> Tensor:
        centre, scale, profile, anomalies = (part[:, None] for part in self.decompose(windows))
        ahead = profile[:, :, 1:] + anomalies[:, :, self.history - 1, None] + self.to_departures(samples)
        return (centre + scale * ahead)[..., None]

    def summarise_conditions(self, conditions: Tensor) -> Tensor:
        condition = Condition.unpack(conditions, self.layout)
        features = self.encoder.features
        return torch.cat([features.describe(condition), (condition.known * features.varying).mean(1)], dim=1)
