"""`timegrad`: an LSTM over lags and calendar features, and a diffusion head that draws one step at a time."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.backbones.forecast.forecaster import Rollout
from invdiff.backbones.forecast.head import SAMPLE_SCALE, Head
from invdiff.backbones.forecast.seasonal import (
    LARGEST_ANOMALY,
    Condition,
    Layout,
    SeasonalEncoder,
    SeasonalForecaster,
    StepFeatures,
)

STATE_WIDTH = 64
HEAD_WIDTH = 24


class RecurrentEncoder(SeasonalEncoder):
    """Lags that reach back before the origin are part of `features`, and so are computed once for all paths."""

    def __init__(self, layout: Layout, width: int, head_width: int) -> None:
        super().__init__()
        self.features = StepFeatures(layout, width)
        self.short_lags = torch.tensor([lag for lag in layout.lags if lag < max(2, layout.horizon)])
        self.recent = nn.Linear(2 * len(self.short_lags), width, bias=False)
        self.rnn = nn.LSTM(width, width, batch_first=True)
        self.leave = nn.Linear(width, 2 + head_width)
        nn.init.zeros_(self.leave.weight[:2])

    def embed(self, anomalies: Tensor, places: Tensor, features: Tensor, state: object = None) -> tuple[Tensor, object]:
        """Embeddings for the steps `places` [n] of `anomalies` [B, T], and the LSTM's state after them."""
        lagged = places[:, None] - self.short_lags
        levels = anomalies[:, lagged]
        changes = (levels - anomalies[:, lagged - 1]) / self.features.step_scale
        inputs = features + self.recent(torch.cat([2 * levels, changes], dim=2))
        outputs, state = self.rnn(inputs, state)
        return self.leave(outputs + F.silu(inputs)), state

    def forward(self, conditions: Tensor, codes: Tensor | None = None) -> Tensor:
        layout = self.features.layout
        condition = Condition.unpack(conditions, layout)
        places = layout.history + torch.arange(layout.horizon)
        return self.embed(condition.anomalies, places, self.features(condition))[0]

    def roll_out(self, conditions: Tensor, paths: int) -> Rollout:
        layout = self.features.layout
        condition = Condition.unpack(conditions, layout)
        reach = int(self.short_lags.max()) + 1
        anomalies = condition.anomalies[:, layout.history - reach :].repeat_interleave(paths, dim=0)
        state = None
        for place, features in enumerate(self.features(condition).split(1, dim=1), start=reach):
            embedding, state = self.embed(anomalies, torch.tensor([place]), features.repeat_interleave(paths, 0), state)
            drawn = yield embedding.view(len(conditions), paths, -1)
            change = drawn.flatten() * self.features.step_scale / SAMPLE_SCALE
            anomalies[:, place] = (anomalies[:, place - 1] + change).clamp(-LARGEST_ANOMALY, LARGEST_ANOMALY)


class TimeGrad(SeasonalForecaster):
    training_pace = 22

    @property
    def sample_shape(self) -> tuple[int, int]:
        return self.horizon, 1

    def build_networks(self, size: float, additive: bool) -> tuple[SeasonalEncoder, Head]:
        width, head_width = (max(8, round(size * full)) for full in (STATE_WIDTH, HEAD_WIDTH))
        return RecurrentEncoder(self.layout, width, head_width), Head(1, head_width, additive)

    def to_samples(self, departures: Tensor) -> Tensor:
        return (SAMPLE_SCALE * F.pad(departures, (1, 0)).diff() / float(self.lead_scales[0]))[:, :, None]

    def to_departures(self, samples: Tensor) -> Tensor:
        return samples[..., 0].cumsum(2) * float(self.lead_scales[0]) / SAMPLE_SCALE
