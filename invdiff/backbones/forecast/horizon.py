"""`horizon`: a forecaster that denoises all the steps of a forecast at once."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.backbones.forecast.forecaster import Rollout
from invdiff.backbones.forecast.head import SAMPLE_SCALE, Head
from invdiff.backbones.forecast.seasonal import Condition, Layout, SeasonalEncoder, SeasonalForecaster, StepFeatures

FEATURE_WIDTH = 64
HEAD_WIDTH = 128


class HorizonEncoder(SeasonalEncoder):
    def __init__(self, layout: Layout, width: int, head_width: int) -> None:
        super().__init__()
        self.features = StepFeatures(layout, width)
        self.moments = nn.Linear(width, 2)
        self.context = nn.Linear(width, head_width)
        nn.init.zeros_(self.moments.weight)

    def forward(self, conditions: Tensor, codes: Tensor | None = None) -> Tensor:
        hidden = F.silu(self.features(Condition.unpack(conditions, self.features.layout)))
        return torch.cat([self.moments(hidden).mT.flatten(1), self.context(hidden.mean(1))], dim=1)[:, None]

    def roll_out(self, conditions: Tensor, paths: int) -> Rollout:
        yield self(conditions)


class Horizon(SeasonalForecaster):
    learning_rate = 3e-3
    training_pace = 15

    @property
    def sample_shape(self) -> tuple[int, int]:
        return 1, self.horizon

    def build_networks(self, size: float, additive: bool) -> tuple[SeasonalEncoder, Head]:
        width, head_width = (max(8, round(size * full)) for full in (FEATURE_WIDTH, HEAD_WIDTH))
        return HorizonEncoder(self.layout, width, head_width), Head(self.horizon, head_width, additive)

    def to_samples(self, departures: Tensor) -> Tensor:
        return (SAMPLE_SCALE * departures / self.lead_scales.cpu())[:, None]

    def to_departures(self, samples: Tensor) -> Tensor:
        return samples[:, :, 0] * self.lead_scales.cpu() / SAMPLE_SCALE
