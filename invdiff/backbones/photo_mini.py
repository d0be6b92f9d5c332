"""`mini` for photos: its grouper also looks through a pretrained embedding."""

from torch import Tensor

from invdiff.backbones.mini import Mini
from invdiff.encoders.embedding import Embedding


class PhotoMini(Mini):
    def __init__(self, side: int, prompt_count: int, embedding: Embedding) -> None:
        super().__init__(side, prompt_count)
        self.embedding = embedding

    def summarise(self, clean: Tensor) -> dict[str, Tensor]:
        return super().summarise(clean) | {"embedding": self.embedding(clean)}
