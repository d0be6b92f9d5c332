"""Forecasters that invdiff trains. All forecast a window's departures from its own seasonal profile."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from invdiff.backbones.forecast.anchor import Anchor
from invdiff.backbones.forecast.cycles import calendar_features
from invdiff.backbones.forecast.forecaster import Encoder, Forecaster, Windows
from invdiff.backbones.forecast.layout import Condition, Layout
from invdiff.backbones.forecast.step_features import StepInputs

# In units of the history's mean deviation. A spike after a flat history would otherwise swamp training.
LARGEST_ANOMALY = 20
FEWEST_MOVES, LEAST_UNREST = 8, 0.04
# Steps for each square root of the horizons in the data.
TRAINING_PACE = 22


class SeasonalEncoder(Encoder):
    features: StepInputs


class SeasonalForecaster(Forecaster):
    """Unless a subclass says otherwise, a sample is one block: the whole horizon."""

    encoder: SeasonalEncoder
    lead_scales: Tensor
    sample_scale = 1.0

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, self.history, self.horizon = layout, layout.history, layout.horizon
        self.company_size = layout.company_size
        self.register_buffer("lead_scales", torch.ones(layout.horizon))
        self.anchor = Anchor(layout) if layout.anchored else None

    @property
    def sample_shape(self) -> tuple[int, int]:
        return 1, self.horizon

    def to_samples(self, departures: Tensor) -> Tensor:
        """From the anomalies less the last one before the origin, [B, horizon], to samples."""
        return (self.sample_scale * departures / self.lead_scales.cpu())[:, None]

    def to_departures(self, samples: Tensor) -> Tensor:
        """The inverse, for samples [B, paths, blocks, size]."""
        return samples[:, :, 0] * self.lead_scales.cpu() / self.sample_scale

    def default_steps(self, target_count: int) -> int:
        """More steps than these learn the training days by heart."""
        return min(max(round(TRAINING_PACE * (target_count / self.horizon) ** 0.5), 300), 5000)

    def calendar(self, clock: pd.DatetimeIndex) -> np.ndarray:
        return calendar_features(clock, self.layout.cycles)

    def decompose(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """values [B, T] = centre + scale·(profile + anomalies). All but the anomalies come from the history alone."""
        layout, past = self.layout, values[:, 1 : self.history]
        centre = past.mean(1, keepdim=True)
        scale = (past - centre).abs().mean(1, keepdim=True) + 1e-9 * centre.abs() + 1e-30
        scaled = ((values - centre) / scale).float()
        by_phase = scaled[:, 1 : self.history].unflatten(1, (layout.seasons, layout.season)).mean(1)
        profile = by_phase[:, (torch.arange(values.shape[1]) - 1) % layout.season]
        anomalies = (scaled - profile).clamp(-LARGEST_ANOMALY, LARGEST_ANOMALY)
        profile = profile[:, self.history - 1 :]
        if self.anchor is None:
            return centre, scale, profile, anomalies
        unrest = self.unrest(anomalies[:, : self.history])
        profile, anomalies = profile / unrest, (anomalies / unrest).clamp(-LARGEST_ANOMALY, LARGEST_ANOMALY)
        expected = self.anchor(anomalies[:, : self.history], profile)
        profile[:, 1:] += expected
        anomalies[:, self.history :] -= expected
        return centre, scale * unrest, profile, anomalies

    def unrest(self, past: Tensor) -> Tensor:
        """[B, 1]. It takes the scale halfway from the values' spread to how far they move in half a horizon."""
        lead = max(1, min(self.horizon, self.history) // 2)
        moves = (past[:, lead:] - past[:, :-lead]).abs()
        lately = moves[:, -max(FEWEST_MOVES, moves.shape[1] // 4) :]
        return (moves.mean(1) + lately.mean(1) + LEAST_UNREST).sqrt()[:, None]

    def departures(self, anomalies: Tensor) -> Tensor:
        return anomalies[:, self.history :] - anomalies[:, self.history - 1, None]

    def adapt(self, windows: Windows) -> None:
        """Take the linear forecast and the fixed scales from training windows."""
        if self.anchor:
            self.anchor.weights.zero_()
            _, _, profile, anomalies = self.decompose(windows.values[:, :, 0])
            self.anchor.fit(anomalies[:, : self.history], profile, self.departures(anomalies), windows)
        typical = 1.25 * self.departures(self.decompose(windows.values[:, :, 0])[3]).abs().mean(0)
        self.lead_scales.copy_(typical.clamp(min=0.01))
        self.encoder.features.step_scale.copy_(self.lead_scales[0])
        known = windows.known[windows.scored[:, :, 0]]
        self.encoder.features.varying.copy_((known != known[0]).any(0))

    def company_of(self, windows: Windows) -> Tensor:
        """[B, horizon, company_size]. A series that has not begun does not move."""
        if windows.company is None:
            return torch.zeros(len(windows.values), self.horizon, self.company_size)
        samples = self.to_samples(self.departures(self.decompose(windows.company.flatten(0, 1))[3]))
        return samples.view(-1, self.company_size, self.horizon).mT.nan_to_num()[windows.origins]

    def hint(self, windows: Windows, profile: Tensor, past: Tensor) -> Tensor:
        if self.anchor is None:
            return past[:, :0]
        return self.to_samples(self.anchor.hint(past, profile, windows)) / self.sample_scale

    def encode(self, windows: Windows) -> tuple[Tensor, Tensor]:
        _, _, profile, anomalies = self.decompose(windows.values[:, :, 0])
        numbers = torch.stack([windows.series, windows.origins], dim=1)
        by_step = [self.hint(windows, profile, anomalies[:, : self.history]), windows.known, self.company_of(windows)]
        parts = [anomalies, profile, *by_step, windows.peers[:, : self.layout.peer_size], numbers, windows.scored]
        return self.to_samples(self.departures(anomalies)), torch.cat([part.flatten(1) for part in parts], dim=1)

    def decode(self, samples: Tensor, windows: Windows) -> Tensor:
        centre, scale, profile, anomalies = (part[:, None] for part in self.decompose(windows.values[:, :, 0]))
        ahead = profile[:, :, 1:] + anomalies[:, :, self.history - 1, None] + self.to_departures(samples)
        return (centre + scale * ahead)[..., None]

    def summarise_conditions(self, conditions: Tensor) -> Tensor:
        condition = Condition.unpack(conditions, self.layout)
        features = self.encoder.features
        return torch.cat([features.describe(condition), (condition.known * features.varying).mean(1)], dim=1)
