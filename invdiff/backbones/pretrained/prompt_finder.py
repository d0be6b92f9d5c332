"""Which of a run's prompts a pipeline is drawing, from its text or else from what the UNet is given."""

import logging
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from invdiff.backbones.pretrained.texts import Texts

# As a share of an encoding's length. Half precision moves one by about 1%, and another word by ten times that.
SAME_ENCODING = 0.03

log = logging.getLogger(__name__)


class PromptFinder:
    """Both ways give a prompt's number in the run, or None for another prompt."""

    def __init__(self, texts: Texts, prompts: Sequence[str], by_text: Callable[[str], int | None]) -> None:
        self.by_text, self.encodings = by_text, torch.empty(0, 0)
        if texts.conditional and texts.pipeline.text_encoder is None:
            log.warning("The pipeline has no text encoder, so every prompt gets the run's overall mix.")
        elif texts.conditional:
            self.encodings = texts.inputs(texts.number(prompts))["encoder_hidden_states"].flatten(1).float().cpu()

    def by_encoding(self, states: Tensor) -> list[int | None]:
        given = states.detach().flatten(1).float().cpu()
        if given.shape[1] != self.encodings.shape[1]:
            return [None] * len(given)
        distances, numbers = torch.cdist(given, self.encodings).min(1)
        close = distances < SAME_ENCODING * given.norm(dim=1)
        return [number if near else None for number, near in zip(numbers.tolist(), close.tolist(), strict=True)]
