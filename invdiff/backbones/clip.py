"""A model that places images and texts in one space: any CLIP or SigLIP that transformers can load."""

from collections.abc import Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from invdiff.hardware import best_device
from invdiff.hub import fetching


class Clip:
    """Both kinds of embedding are of unit length, so their product is a cosine."""

    def __init__(self, name: str) -> None:
        with fetching(name, "--clip-model"):
            from transformers import AutoModel, AutoProcessor

            model, loaded = AutoModel.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
            # transformers would fill missing weights with noise, and say so only in its log.
            if loaded["missing_keys"] or not hasattr(model, "get_text_features"):
                raise ValueError("it is not a whole CLIP or SigLIP model")
            self.processor = AutoProcessor.from_pretrained(name, trust_remote_code=False)
            if len(self.processor.tokenizer) <= len(self.processor.tokenizer.all_special_ids):
                raise ValueError("its tokenizer's files are missing")
        self.model = model.to(best_device()).eval()

    @torch.no_grad()
    def embed_pictures(self, pictures: Sequence[Image.Image]) -> Tensor:
        inputs = self.processor(images=list(pictures), return_tensors="pt").to(self.model.device)
        return F.normalize(self.model.get_image_features(**inputs).pooler_output).cpu()

    @torch.no_grad()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        # SigLIP reads the last position, so it needs the full padding that it was trained with.
        length = self.model.config.text_config.max_position_embeddings
        inputs = self.processor(
            text=list(texts), padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )
        return F.normalize(self.model.get_text_features(**inputs.to(self.model.device)).pooler_output).cpu()
