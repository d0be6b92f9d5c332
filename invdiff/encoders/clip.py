"""A model that places images and texts in one space: any CLIP or SigLIP that transformers can load."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from invdiff.encoders.hub import fetching
from invdiff.engine.cache import digest
from invdiff.engine.hardware import best_device, has_bfloat16


class Clip:
    """Both kinds of embedding are of unit length, so their product is a cosine.

    `option` is how a user changes `name`. A `quick` one runs in bfloat16 where the hardware has it.
    """

    def __init__(self, name: str, option: str = "--clip-model", quick: bool = False) -> None:
        device = best_device()
        dtype = torch.bfloat16 if quick and has_bfloat16(device) else torch.float32
        with fetching(name, option):
            from transformers import AutoModel, AutoProcessor

            model, loaded = AutoModel.from_pretrained(
                name, dtype=dtype, trust_remote_code=False, output_loading_info=True
            )
            # transformers would fill missing weights with noise, and say so only in its log.
            if loaded["missing_keys"] or not hasattr(model, "get_text_features"):
                raise ValueError("it is not a whole CLIP or SigLIP model")
            self.processor = AutoProcessor.from_pretrained(name, trust_remote_code=False)
            if len(self.processor.tokenizer) <= len(self.processor.tokenizer.all_special_ids):
                raise ValueError("its tokenizer's files are missing")
        self.model = model.to(device).eval()
        self.scale = float(model.logit_scale.detach().float().exp())
        self.side = model.config.vision_config.image_size

    @cached_property
    def key(self) -> str:
        return digest(self.model, self.processor.image_processor.to_json_string())

    @torch.no_grad()
    def embed_pictures(self, pictures: Sequence[Image.Image]) -> Tensor:
        inputs = self.processor(images=list(pictures), return_tensors="pt").to(self.model.device, self.model.dtype)
        return F.normalize(self.model.get_image_features(**inputs).pooler_output.float()).cpu()

    def tokens(self, texts: Sequence[str]) -> Any:
        # SigLIP reads the last position, so it needs the full padding that it was trained with.
        length = self.model.config.text_config.max_position_embeddings
        return self.processor(
            text=list(texts), padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        inputs = self.tokens(texts).to(self.model.device)
        return F.normalize(self.model.get_text_features(**inputs).pooler_output.float()).cpu()
