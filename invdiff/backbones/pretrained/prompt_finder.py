"""Which prompt each picture in a pipeline's batch has, from the text that it encoded or else from the encoding."""

import inspect
import logging
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from invdiff.backbones.pretrained.families import LABELS, STATES
from invdiff.backbones.pretrained.texts import Texts
from invdiff.engine.cache import Record

# As a share of an encoding's length. Half precision moves one by about 1%, and another word by ten times that.
SAME_ENCODING = 0.03
# The arguments of `encode_prompt` that hold a text for one of the encoders, and those that say how it is read.
TEXTS = ("prompt", "prompt_2", "prompt_3")
READING = ("lora_scale", "clip_skip", "max_sequence_length", "clean_caption")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Asked:
    """What a pipeline was asked for. `texts` has one for each picture, or None where none is known."""

    texts: Mapping[str, Sequence[str | None]]
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def prompts(self) -> Sequence[str | None]:
        return self.texts["prompt"]


class PromptFinder:
    """`prompts` are known by their encodings too."""

    def __init__(self, texts: Texts, prompts: Sequence[str]) -> None:
        self.texts, self.prompts = texts, list(prompts)
        # FLUX encodes its negative prompt in a call of its own, after the prompt.
        self.recent: deque[tuple[Asked, Tensor]] = deque(maxlen=2)
        if not texts.can_encode:
            log.warning("The pipeline has no text encoder, so the guide cannot tell one prompt from another.")

    def watch(self, encode_prompt: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call the pipeline's `encode_prompt`, and note what it made of which texts."""
        encoded, given = (
            encode_prompt(*args, **kwargs),
            inspect.signature(encode_prompt).bind(*args, **kwargs).arguments,
        )
        if given.get("prompt") is not None and given.get("prompt_embeds") is None:
            count = len(encoded[0])
            lists = {name: [one] if isinstance(one, str) else one for name in TEXTS if (one := given.get(name))}
            texts = {name: [one[row * len(one) // count] for row in range(count)] for name, one in lists.items()}
            options = {name: given[name] for name in READING if name in given}
            self.recent.appendleft((Asked({"prompt": [""] * count} | texts, options), encoded[0].detach()))
        return encoded

    def find(self, condition: Record, seeds: list[int]) -> Asked:
        """A batch holds each picture once, or once for each side of guidance, and then from the same noise."""
        for asked, states in self.recent:
            last = condition[STATES][-len(states) :]
            if seeds == seeds[: len(states)] * (len(seeds) // len(states)) and torch.equal(last, states.to(last)):
                return asked
        # With prompt_embeds, or in another pipeline that shares the network, no text was seen.
        half = len(seeds) // 2
        count = half if seeds[:half] == seeds[half:] else len(seeds)
        if not (condition and self.texts.can_encode and self.prompts):
            return Asked({"prompt": [None] * count})
        rows = slice(-count, None) if self.texts.family.empty_side_first else slice(count)
        return Asked({"prompt": self._by_encoding(condition[STATES if self.texts.takes_words else LABELS][rows])})

    @cached_property
    def _known(self) -> Tensor:
        if not self.texts.takes_words:
            return self.texts.encodings(self.prompts, torch.device("cpu"))[LABELS]
        return torch.cat([self.texts.encode([prompt])[STATES].flatten(1).float().cpu() for prompt in self.prompts])

    def _by_encoding(self, encodings: Tensor) -> list[str | None]:
        if not self.texts.takes_words:
            return list(map(dict(zip(self._known.tolist(), self.prompts, strict=True)).get, encodings.tolist()))
        given = encodings.detach().flatten(1).float().cpu()
        if given.shape[1] != self._known.shape[1]:
            return [None] * len(given)
        distances, numbers = torch.cdist(given, self._known).min(1)
        close = (distances < SAME_ENCODING * given.norm(dim=1)).tolist()
        return [self.prompts[number] if near else None for number, near in zip(numbers.tolist(), close, strict=True)]
