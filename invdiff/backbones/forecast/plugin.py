"""A user's own denoiser as a forecaster. It draws a whole horizon, given features of each step."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from invdiff.backbones import plugins
from invdiff.backbones.forecast.forecaster import Rollout
from invdiff.backbones.forecast.layout import Condition, Layout
from invdiff.backbones.forecast.seasonal import SeasonalEncoder, SeasonalForecaster
from invdiff.backbones.forecast.step_features import StepInputs
from invdiff.denoiser import Denoiser, Guide
from invdiff.errors import InvdiffError


class PlainEncoder(SeasonalEncoder):
    """It learns nothing. Each step gets its own inputs, the window's, and how far ahead it lies."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.features = StepInputs(layout)
        self.size = self.features.step_size + self.features.summary_size + 1

    def forward(self, conditions: Tensor, codes: Tensor | None = None) -> Tensor:
        condition = Condition.unpack(conditions, self.features.layout)
        steps = self.features.each_step(condition)
        window = self.features.describe(condition)[:, None].expand(-1, steps.shape[1], -1)
        leads = torch.linspace(-1, 1, steps.shape[1], device=steps.device).expand(len(steps), -1)
        return torch.cat([steps, window, leads[:, :, None]], dim=2).flatten(1)[:, None]

    def roll_out(self, conditions: Tensor, paths: int) -> Rollout:
        yield self(conditions)


class EachPath(nn.Module):
    """Gives paths [B, n, horizon] to a denoiser as rows. With `before`, it is what the denoiser takes off that one."""

    def __init__(self, denoiser: Denoiser, before: EachPath | None = None) -> None:
        super().__init__()
        self.denoiser, self.before = denoiser, before and torch.no_grad()(before.forward)

    def forward(self, noisy: Tensor, level: Tensor, embedding: Tensor) -> Tensor:
        _, paths, horizon = noisy.shape
        features = embedding[:, 0].unflatten(1, (horizon, -1)).repeat_interleave(paths, dim=0)
        # A guide's copy must start equal to the model, which works in float32.
        with torch.autocast(noisy.device.type, enabled=False):
            output = self.denoiser.predict(noisy.flatten(0, 1), level.repeat_interleave(paths), features)
        output = output.view(noisy.shape)
        return self.before(noisy, level, embedding) - output if self.before else output


class PluginForecaster(SeasonalForecaster):
    most_evaluated = 200
    paths_at_once = 1000
    head: EachPath

    def __init__(self, layout: Layout, backbone: plugins.Backbone, seed: int) -> None:
        if plugins.is_trained(backbone):
            raise InvdiffError("A forecaster's features follow from the data, so pass its class, and not a model.")
        super().__init__(layout)
        self.encoder = encoder = PlainEncoder(layout)
        self.head = EachPath(plugins.build(backbone, [layout.horizon], encoder.size, seed, continuous=True))
        self.learning_rate, self.guide_pace, self.budget = self.own.learning_rate, self.own.guide_pace, self.own.budget

    @property
    def own(self) -> Denoiser:
        return self.head.denoiser

    def add_noise(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        return self.own.add_noise(clean[:, 0], noise[:, 0], level)[:, None]

    def target(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        return self.own.target(clean[:, 0], noise[:, 0], level)[:, None]

    def scheduler(self) -> Any:
        return self.own.scheduler()

    def step_options(self) -> dict[str, Any]:
        return self.own.step_options()

    def for_scheduler(self, prediction: Tensor, level: Tensor) -> Tensor:
        levels = level.repeat_interleave(prediction.shape[1])
        return self.own.for_scheduler(prediction.flatten(0, 1), levels).view(prediction.shape)

    def build_guide(self, size: float, code_size: int) -> Guide:
        return Guide(copy.deepcopy(self.encoder), EachPath(copy.deepcopy(self.own), self.head))
