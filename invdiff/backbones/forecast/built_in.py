"""What `timegrad` and `horizon` share: a noise process, a scheduler, and guides of any width."""

from abc import abstractmethod
from typing import Any

from diffusers import DPMSolverMultistepScheduler

from invdiff.backbones.cosine import SCHEDULER_OPTIONS, CosineDenoiser
from invdiff.backbones.forecast.head import SAMPLE_SCALE, Head
from invdiff.backbones.forecast.layout import Layout
from invdiff.backbones.forecast.seasonal import SeasonalEncoder, SeasonalForecaster
from invdiff.denoiser import Guide

SAMPLING_TIMESTEPS = [999, 750, 520, 340, 210, 120, 60, 20]


class BuiltInForecaster(CosineDenoiser, SeasonalForecaster):
    guide_pace = 0.3
    sample_scale = SAMPLE_SCALE

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.encoder, self.head = self.build_networks(1.0, additive=False)

    @abstractmethod
    def build_networks(self, size: float, additive: bool) -> tuple[SeasonalEncoder, Head]: ...

    def build_guide(self, size: float, code_size: int) -> Guide:
        encoder, head = self.build_networks(size, additive=True)
        for name, buffer in self.encoder.named_buffers():
            encoder.get_buffer(name).copy_(buffer)
        return Guide(encoder, head)

    def scheduler(self) -> Any:
        scheduler = DPMSolverMultistepScheduler(**SCHEDULER_OPTIONS)
        scheduler.set_timesteps(timesteps=SAMPLING_TIMESTEPS)
        return scheduler
