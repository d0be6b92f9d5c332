"""All that is known at the origin about each step of the horizon: as it is, and through a network."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.backbones.forecast.layout import Condition, Layout

RECENT_BINS = 12
# Training hides this share of the series' names, and their peers, so that a new series can be forecast too.
UNNAMED_SHARE = 0.15
# What describes a whole window also tells it from all others, and so is the way to learn it by heart.
STEP_DROPOUT, WINDOW_DROPOUT, SUMMARY_DROPOUT = 0.05, 0.15, 0.4


class StepInputs(nn.Module):
    step_scale: Tensor
    varying: Tensor

    def __init__(self, layout: Layout) -> None:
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
        self.step_size = 2 * layout.seasons + self.lagged.shape[1] + layout.known_size + 2 + layout.anchored

    def describe(self, condition: Condition) -> Tensor:
        """The window as a whole: [B, summary_size]."""
        layout = self.layout
        past = condition.anomalies[:, : layout.history]
        seasons = past[:, 1:].unflatten(1, (layout.seasons, layout.season))
        bins = torch.linspace(0, layout.season - 1, RECENT_BINS).long()
        ends = (condition.known[:, [0, -1]] * self.varying).flatten(1)
        parts = [past[:, self.latest], seasons[:, -1, bins], seasons.mean(2), seasons[:, :, -1]]
        return torch.cat([2 * torch.cat(parts, dim=1), ends, condition.profile[:, :1]], dim=1)

    def each_step(self, condition: Condition) -> Tensor:
        """[B, horizon, step_size]."""
        past, profile = condition.anomalies, condition.profile
        same_phase = past[:, self.same_phase]
        steps = [
            2 * same_phase,
            (same_phase - past[:, self.same_phase - 1]) / (2 * self.step_scale),
            2 * past[:, self.lagged],
            condition.known * self.varying,
            profile[:, 1:, None],
            profile.diff()[:, :, None] / (2 * self.step_scale),
            condition.hint,
        ]
        return torch.cat(steps, dim=2)


class StepFeatures(StepInputs):
    """Maps conditions to [B, horizon, width]."""

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__(layout)
        self.summary = nn.Sequential(nn.Linear(self.summary_size, width), nn.SiLU(), nn.Linear(width, 2 * width))
        self.steps = nn.Linear(self.step_size, width)
        self.series = nn.Embedding(layout.series_count + 1, 3 * width)
        self.peer_weights = nn.Parameter(torch.zeros(layout.series_count + 1, layout.peer_size, width))
        self.leads = nn.Parameter(torch.zeros(2, layout.horizon, width))
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(2))
        nn.init.zeros_(self.series.weight)

    def unpack(self, conditions: Tensor) -> Condition:
        condition = Condition.unpack(conditions, self.layout)
        if not self.training:
            return condition
        named = torch.rand(len(conditions), device=conditions.device) > UNNAMED_SHARE
        return condition._replace(series=condition.series * named)

    def forward(self, condition: Condition) -> Tensor:
        series = condition.series
        summary = self.summary(F.dropout(self.describe(condition), WINDOW_DROPOUT, self.training))
        first, second = F.dropout(summary, SUMMARY_DROPOUT, self.training)[:, None].chunk(2, dim=2)
        shift, *gains = (4 * self.series(series))[:, None].chunk(3, dim=2)
        first = first + (condition.peers * (series > 0)[:, None])[:, None] @ self.peer_weights[series]
        steps = self.each_step(condition)
        steps = steps * F.dropout(torch.ones_like(steps[:, :1]), STEP_DROPOUT, self.training)
        hidden = self.steps(steps) + first * (1 + 4 * self.leads[0]) + 4 * self.leads[1]
        hidden = hidden * (1 + gains[0]) + shift
        hidden = hidden + self.layers[0](F.silu(hidden)) * (1 + second + gains[1])
        return hidden + self.layers[1](F.silu(hidden))
