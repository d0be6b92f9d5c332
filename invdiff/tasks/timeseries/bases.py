"""The forecaster that a backbone's name or class stands for."""

from invdiff.backbones.forecast.built_in import BuiltInForecaster
from invdiff.backbones.forecast.horizon import Horizon
from invdiff.backbones.forecast.layout import Layout
from invdiff.backbones.forecast.plugin import PluginForecaster
from invdiff.backbones.forecast.seasonal import SeasonalForecaster
from invdiff.backbones.forecast.timegrad import TimeGrad
from invdiff.backbones.plugins import Backbone
from invdiff.engine.hardware import best_device, seeded

FORECASTERS: dict[object, type[BuiltInForecaster]] = {"timegrad": TimeGrad, "horizon": Horizon}


def untrained_base(backbone: Backbone, layout: Layout, seed: int) -> SeasonalForecaster:
    with seeded(seed):
        base = FORECASTERS[backbone](layout) if backbone in FORECASTERS else PluginForecaster(layout, backbone, seed)
    return base.to(best_device()).eval()
