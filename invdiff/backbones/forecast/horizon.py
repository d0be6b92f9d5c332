"""`horizon`: a forecaster that denoises all the steps of a forecast at once."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.backbones.forecast.built_in import BuiltInForecaster
from invdiff.backbones.forecast.forecaster import Rollout
from invdiff.backbones.forecast.head import Head, with_hint
from invdiff.backbones.forecast.layout import Layout
from invdiff.backbones.forecast.seasonal import SeasonalEncoder
from invdiff.backbones.forecast.step_features import StepFeatures

FEATURE_WIDTH = 64
HEAD_WIDTH = 128


class HorizonEncoder(SeasonalEncoder):
    features: StepFeatures

    def __init__(self, layout: Layout, width: int, head_width: int) -> None:
        super().__init__()
        self.features = StepFeatures(layout, width)
        self.moments = nn.Linear(width, 2)
        self.context = nn.Linear(width, head_width)
        nn.init.zeros_(self.moments.weight)

    def forward(self, conditions: Tensor, codes: Tensor | None = None) -> Tensor:
        condition = self.features.unpack(conditions)
        hidden = F.silu(self.features(condition))
        moments = with_hint(self.moments(hidden), condition.hint)
        return torch.cat([moments.mT.flatten(1), self.context(hidden.mean(1))], dim=1)[:, None]

    def roll_out(self, conditions: Tensor, paths: int) -> Rollout:
        yield self(conditions)


class Horizon(BuiltInForecaster):
    learning_rate = 3e-3

    def build_networks(self, size: float, additive: bool) -> tuple[SeasonalEncoder, Head]:
        width, head_width = (max(8, round(size * full)) for full in (FEATURE_WIDTH, HEAD_WIDTH))
        return HorizonEncoder(self.layout, width, head_width), Head(self.horizon, head_width, additive)
