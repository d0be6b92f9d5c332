"""Prompts as a UNet takes them. A condition is a text's number; its encoding stays in the disk cache."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from invdiff.engine.batches import in_batches
from invdiff.engine.cache import Record, cached, digest

BATCH = 16
EMPTY = 0


class Texts:
    def __init__(self, pipeline: Any, side: int) -> None:
        self.pipeline = pipeline
        self.side = side
        self.conditional = hasattr(pipeline, "encode_prompt")
        self.numbers = {"": EMPTY}
        self.texts = [""]
        self.keys: dict[int, str] = {}

    def number(self, texts: Sequence[str]) -> Tensor:
        numbers = [self.numbers.setdefault(text, len(self.numbers)) for text in texts]
        self.texts = list(self.numbers)
        return torch.tensor(numbers)

    def _parts(self, kind: str) -> list[Any]:
        return [part for name, part in self.pipeline.components.items() if name.startswith(kind) and part is not None]

    @cached_property
    def model_key(self) -> str:
        encoders = self._parts("text_encoder")
        zeros = self.pipeline.config.get("force_zeros_for_empty_prompt")
        return digest(*encoders, [encoder.config.hidden_act for encoder in encoders], zeros)

    def _key(self, number: int) -> str:
        if number not in self.keys:
            tokens = [one(self.texts[number], truncation=True).input_ids for one in self._parts("tokenizer")]
            self.keys[number] = digest(self.model_key, tokens)
        return self.keys[number]

    def truncated(self, text: str) -> list[int]:
        """The tokens that are read of a text that is too long, and none for any other."""
        tokenizer = self._parts("tokenizer")[0]
        read = tokenizer(text, truncation=True).input_ids
        return read if len(read) < len(tokenizer(text, verbose=False).input_ids) else []

    @torch.no_grad()
    def _encode(self, texts: list[str]) -> Record:
        encoded = self.pipeline.encode_prompt(
            texts, device=self.pipeline.text_encoder.device, num_images_per_prompt=1, do_classifier_free_guidance=False
        )
        record = {"states": encoded[0]} | ({"pooled": encoded[2]} if len(encoded) > 2 else {})
        if self.pipeline.config.get("force_zeros_for_empty_prompt"):
            for rows in record.values():
                rows[[not text for text in texts]] = 0
        return record

    def _records(self, conditions: Tensor) -> Record:
        distinct, places = conditions.unique(return_inverse=True)
        numbers = distinct.tolist()
        keys = [self._key(number) for number in numbers]
        record = cached(keys, lambda missing: self._encode([self.texts[numbers[place]] for place in missing]))
        return {name: rows.to(conditions.device)[places] for name, rows in record.items()}

    def inputs(self, conditions: Tensor) -> dict[str, Any]:
        """The UNet's keyword arguments."""
        if not self.conditional:
            return {}
        record = self._records(conditions)
        inputs: dict[str, Any] = {"encoder_hidden_states": record["states"]}
        if "pooled" in record:
            sizes = record["pooled"].new_tensor([self.side, self.side, 0, 0, self.side, self.side])
            inputs["added_cond_kwargs"] = {
                "text_embeds": record["pooled"],
                "time_ids": sizes.expand(len(conditions), 6),
            }
        return inputs

    def meanings(self, conditions: Tensor) -> Tensor:
        """One vector [N, D] for each condition, in which similar prompts lie close."""

        def pool(batch: Tensor) -> Tensor:
            return self._records(batch)["states"].mean(1)

        return in_batches(pool, conditions.device, conditions, bar="Encoding prompts", size=BATCH)
