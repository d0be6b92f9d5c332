"""`timegrad`: an LSTM over lags, the calendar and all series' steps so far, and a head that draws the next step."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.backbones.forecast.built_in import BuiltInForecaster
from invdiff.backbones.forecast.forecaster import Rollout, Windows
from invdiff.backbones.forecast.head import SAMPLE_SCALE, Head, with_hint
from invdiff.backbones.forecast.layout import Condition, Layout
from invdiff.backbones.forecast.ridge import fit_linear
from invdiff.backbones.forecast.seasonal import LARGEST_ANOMALY, SeasonalEncoder
from invdiff.backbones.forecast.step_features import StepFeatures

STATE_WIDTH = 64
HEAD_WIDTH = 24


class RecurrentEncoder(SeasonalEncoder):
    """Lags that reach back before the origin are part of `features`, and so are computed once for all paths."""

    features: StepFeatures
    carry: Tensor

    def __init__(self, layout: Layout, width: int, head_width: int) -> None:
        super().__init__()
        self.features = StepFeatures(layout, width)
        self.short_lags = torch.tensor([lag for lag in layout.lags if lag < max(2, layout.horizon)])
        self.recent = nn.Linear(2 * len(self.short_lags), width, bias=False)
        self.rnn = nn.LSTM(width, width, batch_first=True)
        self.leave = nn.Linear(width, 2 + head_width)
        nn.init.zeros_(self.leave.weight[:2])
        self.register_buffer("carry", torch.zeros(2), persistent=layout.anchored)
        if layout.company_size:
            self.company_weights = nn.Parameter(torch.zeros(layout.series_count + 1, 2 * layout.company_size, width))

    def surprises(self, condition: Condition) -> Tensor:
        """[B, horizon, 2]: by how much the step before each missed its hint, and all the steps before it together."""
        moves = condition.anomalies[:, self.features.layout.history - 1 :].diff() / self.features.step_scale
        last = F.pad(moves - condition.hint.sum(2), (1, -1))
        return torch.stack([last, last.cumsum(1)], dim=2)

    def with_company(self, features: Tensor, series: Tensor, last: Tensor, total: Tensor) -> Tensor:
        """`features`, moved by each series' `last` step and its `total` since the origin, both [B, n, company_size]."""
        if not last.shape[2]:
            return features
        moves = torch.cat([last, total / self.features.layout.horizon**0.5], dim=2).clamp(-2, 2) / SAMPLE_SCALE
        return features + (moves * (series > 0)[:, None, None]) @ self.company_weights[series]

    def embed(self, anomalies: Tensor, places: Tensor, features: Tensor, state: object = None) -> tuple[Tensor, object]:
        """Embeddings for the steps `places` [n] of `anomalies` [B, T], and the LSTM's state after them."""
        lagged = places[:, None] - self.short_lags
        levels = anomalies[:, lagged]
        changes = (levels - anomalies[:, lagged - 1]) / self.features.step_scale
        inputs = features + self.recent(torch.cat([2 * levels, changes], dim=2))
        outputs, state = self.rnn(inputs, state)
        return self.leave(outputs + F.silu(inputs)), state

    def forward(self, conditions: Tensor, codes: Tensor | None = None) -> Tensor:
        layout, condition = self.features.layout, self.features.unpack(conditions)
        last = F.pad(condition.company[:, :-1], (0, 0, 1, 0)) if layout.company_size else condition.company
        features = self.with_company(self.features(condition), condition.series, last, last.cumsum(1))
        embedding = self.embed(condition.anomalies, layout.history + torch.arange(layout.horizon), features)[0]
        return with_hint(embedding, condition.hint + self.surprises(condition) @ self.carry[:, None])

    def roll_out(self, conditions: Tensor, paths: int) -> Rollout:
        layout, condition = self.features.layout, self.features.unpack(conditions)
        reach, named = int(self.short_lags.max()) + 1, (condition.series > 0) & (layout.company_size > 0)
        anomalies = condition.anomalies[:, layout.history - reach :].repeat_interleave(paths, dim=0)
        moves = anomalies.new_zeros(int(condition.origins.max()) + 1, paths, layout.company_size)
        state, total, surprises = None, moves[condition.origins], anomalies.new_zeros(len(conditions), paths, 2)
        for place, features in enumerate(self.features(condition).split(1, dim=1), start=reach):
            last = moves[condition.origins]
            total = total + last
            features = self.with_company(features.expand(-1, paths, -1), condition.series, last, total)
            embedding, state = self.embed(anomalies, torch.tensor([place]), features.flatten(0, 1)[:, None], state)
            hint = condition.hint[:, place - reach, None]
            drawn = yield with_hint(embedding.view(len(conditions), paths, -1), hint + surprises @ self.carry[:, None])
            missed = drawn[:, :, 0] / SAMPLE_SCALE - hint.sum(2)
            surprises = torch.stack([missed, surprises[:, :, 1] + missed], dim=2)
            change = drawn.flatten() * self.features.step_scale / SAMPLE_SCALE
            anomalies[:, place] = (anomalies[:, place - 1] + change).clamp(-LARGEST_ANOMALY, LARGEST_ANOMALY)
            moves[condition.origins[named], :, condition.series[named] - 1] = drawn[named, :, 0]


class TimeGrad(BuiltInForecaster):
    encoder: RecurrentEncoder

    def adapt(self, windows: Windows) -> None:
        """Also fit how far a step carries on the surprises before it, or undoes them."""
        super().adapt(windows)
        samples, conditions = self.encode(windows)
        condition, scored = Condition.unpack(conditions, self.layout), windows.scored[:, :, 0]
        missed = samples[:, :, 0] / SAMPLE_SCALE - condition.hint.sum(2)
        surprises = self.encoder.surprises(Condition.unpack(conditions.to(self.device), self.layout)).cpu()
        times = windows.origins[:, None].expand_as(scored)
        self.encoder.carry.copy_(fit_linear(surprises[scored], missed[scored], times[scored]))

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
