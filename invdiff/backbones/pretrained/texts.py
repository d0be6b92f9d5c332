"""Prompts as a network takes them. A condition is a text's number, and the text may be the name of a class."""

import inspect
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.backbones.pretrained.families import LABELS, MASK, STATES, Family
from invdiff.engine.batches import in_batches
from invdiff.engine.cache import Record, cached, digest
from invdiff.errors import InvdiffError

BATCH = 16
EMPTY = 0
# Encodings stay on the device up to this size, which holds 2,000 of Stable Diffusion 1.4's and 60 of FLUX's.
MOST_BYTES_HELD = 2**29
# Options of `encode_prompt` that give one row for each text, and no negative side.
ONE_ROW_EACH = {
    "prompt_2": None,
    "prompt_3": None,
    "num_images_per_prompt": 1,
    "do_classifier_free_guidance": False,
}


@torch.no_grad()
def encode_with(encode_prompt: Callable[..., Any], family: Family, **options: Any) -> Record:
    """The pipeline's own encoding of `options["prompt"]`."""
    taken = inspect.signature(encode_prompt).parameters
    encoded = encode_prompt(**{name: value for name, value in (ONE_ROW_EACH | options).items() if name in taken})
    return {name: encoded[place] for name, place in family.encoded.items()}


class Texts:
    def __init__(self, family: Family) -> None:
        self.family, self.pipeline = family, family.pipeline
        self.takes_words = bool(family.encoded)
        self.conditional = self.takes_words or bool(family.classes)
        self.numbers = {"": EMPTY}
        self.texts = [""]
        self.held: dict[str, Record] = {}
        self.subject_of: Callable[[str], Sequence[str]] = lambda text: ()
        """The words that name what a guide is about in a text, where its scope knows them."""

    def number(self, texts: Sequence[str]) -> Tensor:
        if self.family.classes:
            self.encodings(texts, torch.device("cpu"))  # An unknown class is refused at once.
        numbers = [self.numbers.setdefault(text, len(self.numbers)) for text in texts]
        self.texts = list(self.numbers)
        return torch.tensor(numbers)

    def of(self, conditions: Tensor) -> list[str]:
        return [self.texts[number] for number in conditions.tolist()]

    def _parts(self, kind: str) -> list[Any]:
        return [part for name, part in self.pipeline.components.items() if name.startswith(kind) and part is not None]

    @property
    def can_encode(self) -> bool:
        return not self.takes_words or bool(self._parts("text_encoder"))

    @cached_property
    def model_key(self) -> str:
        encoders = self._parts("text_encoder")
        zeros = self.pipeline.config.get("force_zeros_for_empty_prompt")
        activations = [getattr(encoder.config, "hidden_act", None) for encoder in encoders]
        return digest(type(self.pipeline).__name__, *encoders, activations, zeros)

    def _key(self, text: str) -> str:
        return digest(self.model_key, [one(text, truncation=True).input_ids for one in self._parts("tokenizer")])

    def truncated(self, text: str) -> list[int]:
        """The tokens that are read of a text that is too long, and none for any other."""
        if not self.takes_words:
            return []
        # The last encoder reads furthest. T5's limit is an option of the pipeline.
        tokenizer = self._parts("tokenizer")[-1]
        option = inspect.signature(self.pipeline.encode_prompt).parameters.get("max_sequence_length")
        limit = option.default if option and "T5" in type(tokenizer).__name__ else None
        read = tokenizer(text, truncation=True, max_length=limit).input_ids
        return read if len(read) < len(tokenizer(text, verbose=False).input_ids) else []

    def encode(self, texts: list[str]) -> Record:
        """Afresh, with no cache."""
        device = self._parts("text_encoder")[0].device
        record = encode_with(self.pipeline.encode_prompt, self.family, prompt=texts, device=device)
        if self.pipeline.config.get("force_zeros_for_empty_prompt"):
            for rows in record.values():
                rows[[not text for text in texts]] = 0
        return record

    def _class(self, text: str) -> int:
        count, names = self.family.classes, getattr(self.pipeline, "labels", {})
        if not text:
            return count if self.family.has_empty else 0
        if text in names or (text.isdecimal() and int(text) < count):
            return names[text] if text in names else int(text)
        named = f", or a name such as '{next(iter(names))}'" if names else ""
        raise InvdiffError(f"The model has no class '{text}'. Give a number from 0 to {count - 1}{named}.")

    def _load(self, texts: list[str], device: torch.device) -> None:
        for start in range(0, len(texts), BATCH):
            batch = texts[start : start + BATCH]

            def encode(missing: list[int], batch: list[str] = batch) -> Record:
                return self.encode([batch[place] for place in missing])

            record = cached(list(map(self._key, batch)), encode)
            for row, text in enumerate(batch):
                self.held[text] = {name: rows[row].to(device, copy=True) for name, rows in record.items()}

    def encodings(self, texts: Sequence[str], device: torch.device) -> Record:
        """A row for each text: from the device, else from the disk cache, else from the text encoders."""
        if not self.takes_words:
            return {LABELS: torch.tensor(list(map(self._class, texts)), device=device)} if self.conditional else {}
        self._load([text for text in dict.fromkeys(texts) if text not in self.held], device)
        rows = [self.held[text] for text in texts]
        for text in list(self.held)[: -max(1, MOST_BYTES_HELD // rows[0][STATES].nbytes)]:
            del self.held[text]
        return {name: torch.stack([row[name].to(device) for row in rows]) for name in rows[0]}

    def meanings(self, conditions: Tensor) -> Tensor:
        """One vector [N, D] for each condition, in which similar prompts lie close."""

        def pool(batch: Tensor) -> Tensor:
            record = self.encodings(self.of(batch), batch.device)
            if not self.takes_words:
                return F.one_hot(record[LABELS], self.family.classes + 1)
            weights = record.get(MASK, torch.ones_like(record[STATES][..., 0]))[..., None].float()
            return (record[STATES] * weights).sum(1) / weights.sum(1)

        return in_batches(pool, self.family.network.device, conditions, bar="Encoding prompts", size=BATCH)
