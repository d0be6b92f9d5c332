"""A linear forecast of a window's departures, fitted in closed form. The network learns only what it misses.

On short data a network learns the history by heart before it has learnt to smooth, to revert or to follow a trend.
The part that comes from the past is taken off the samples. The part that comes from known inputs is only a hint to the
network, so that a guide which is not shown them still draws the same kind of sample.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.backbones.forecast.forecaster import Windows
from invdiff.backbones.forecast.layout import Layout
from invdiff.backbones.forecast.ridge import fit_linear

MOST_ROWS = 60_000
# Weeks of days, and years of weeks.
LONG_CYCLES = (7, 52)


class Anchor(nn.Module):
    weights: Tensor
    hint_weights: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, leads = layout, torch.arange(layout.horizon)
        self.spans = [4**power for power in range(layout.history.bit_length()) if 4**power < layout.history]
        periods = sorted({layout.season * times for times in (1, 2, *LONG_CYCLES) if times <= layout.seasons})
        self.lags = torch.stack([period * (leads // period + 1) for period in periods], dim=1)
        self.lags = self.lags.where(self.lags < layout.history, layout.season * (leads[:, None] // layout.season + 1))
        # Each weight changes smoothly with the lead.
        self.by_lead = torch.stack([torch.ones(layout.horizon), 0.7**leads, 1 - leads / layout.horizon], dim=1)
        self.register_buffer("weights", torch.zeros(len(self.spans) + 2 * len(periods) + 3, 3))
        self.register_buffer("hint_weights", torch.zeros(2, len(self.weights) + layout.common_size + layout.known_size))

    def features(self, past: Tensor, profile: Tensor) -> Tensor:
        """[B, horizon, K], from the anomalies [B, history] and the profile [B, 1 + horizon]."""
        last, leads = past[:, -1:], torch.arange(self.layout.horizon)[:, None]
        means = torch.stack([past[:, -2 * span :].mean(1) for span in self.spans], dim=1)
        window = torch.cat([last, means - last], dim=1)[:, None].expand(-1, len(leads), -1)
        earlier, before = past[:, leads - self.lags], past[:, -1 - self.lags.clamp(max=past.shape[1] - 1)]
        shape = [profile[:, 1:, None], (profile[:, 1:] - profile[:, :1])[:, :, None]]
        return torch.cat([window, earlier - last[:, None], earlier - before, *shape], dim=2)

    def forward(self, past: Tensor, profile: Tensor) -> Tensor:
        return (self.features(past, profile) * (self.by_lead @ self.weights.cpu().T)).sum(2)

    def with_known(self, past: Tensor, profile: Tensor, peers: Tensor, known: Tensor) -> Tensor:
        """The features, then what is common and what is `known` [B, horizon, C] in units of the usual anomaly."""
        common = peers[:, None, : self.layout.common_size].expand(-1, self.layout.horizon, -1)
        others = torch.cat([common, known], dim=2) * past.abs().mean(1)[:, None, None]
        return torch.cat([self.features(past, profile), others], dim=2)

    def hint(self, past: Tensor, profile: Tensor, windows: Windows) -> Tensor:
        """What the other inputs add to the forecast: [B, horizon]. Blind windows use no covariate."""
        weights = self.hint_weights.cpu()[0 if windows.blind is None else windows.blind.long(), None]
        return (self.with_known(past, profile, windows.peers, windows.known) * weights).sum(2)

    def fit(self, past: Tensor, profile: Tensor, departures: Tensor, windows: Windows) -> None:
        count = MOST_ROWS // self.layout.horizon
        past, profile, scored = past[:count], profile[:count], windows.scored[:count, :, 0]
        wanted, times = departures[:count][scored], windows.origins[:count, None].expand_as(scored)[scored]
        inputs = (self.features(past, profile)[..., None] * self.by_lead[:, None]).flatten(2)[scored]
        weights = fit_linear(inputs, wanted, times)
        self.weights.copy_(weights.view_as(self.weights))
        missed, profile = wanted - inputs @ weights, profile + F.pad(self(past, profile), (1, 0))
        inputs = self.with_known(past, profile, windows.peers[:count], windows.known[:count])[scored]
        widths = [inputs.shape[1], inputs.shape[1] - self.layout.covariate_size]
        fits = {width: fit_linear(inputs[:, :width], missed, times) for width in set(widths)}
        for row, width in zip(self.hint_weights, widths, strict=True):
            row[:width] = fits[width]
