"""From the method's terms (x_t, a level, a text) to a diffusers network's own arguments, and back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from invdiff.backbones.pretrained.families import Arguments, Family
from invdiff.backbones.pretrained.memory import Pieces
from invdiff.backbones.pretrained.noise import Noise
from invdiff.backbones.pretrained.texts import Texts
from invdiff.engine.hardware import half_precision


def in_float32(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: in_float32(value) for name, value in given.items()}
    return given.float() if isinstance(given, Tensor) and given.is_floating_point() else given


def respond(network: Any, given: Arguments, device: torch.device, quick: bool) -> Tensor:
    dtype = half_precision(device)
    with torch.autocast(device.type, dtype, enabled=quick and dtype != torch.float32):
        return network(**in_float32(given)).sample.float()


@dataclass(frozen=True)
class Wiring:
    """What the base and each of its guides share. It is no module, so a guide that holds it holds no weights."""

    family: Family
    noise: Noise
    texts: Texts
    pieces: Pieces
    large: bool

    def predict(
        self, network: Callable[[Arguments], Tensor], noisy: Tensor, level: Tensor, texts: Sequence[str]
    ) -> Tensor:
        given = self.family.arguments(noisy, self.noise.timesteps(level), self.texts.encodings(texts, noisy.device))
        return self.family.prediction(network(given), noisy) / self.noise.gain(level)

    def predict_like_base(self, network: Any, noisy: Tensor, level: Tensor, texts: Sequence[str]) -> Tensor:
        """`network` is the base's, or shares its weights."""
        return self.predict(lambda given: respond(network, given, noisy.device, self.large), noisy, level, texts)
