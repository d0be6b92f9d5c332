"""A pretrained text model, which sorts unlisted words into the lexicon's kinds and tells how alike two words are."""

import logging
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.encoders.hub import fetching
from invdiff.encoders.words.lexicon import lexicon
from invdiff.engine.cache import Record, cached, digest
from invdiff.engine.progress import track

TEXT_MODEL = "sentence-transformers/all-mpnet-base-v2"
AT_ONCE, MOST_TOKENS = 64, 12
# Of the kernel ridge regression from a word's embedding to its kinds.
SHARPNESS, RIDGE = 2.0, 0.3

log = logging.getLogger(__name__)


def kernel(some: Tensor, others: Tensor) -> Tensor:
    return (SHARPNESS * (some @ others.T - 1)).exp()


class Meanings:
    """It stays on the CPU, where it takes no memory from the user's pipeline."""

    def __init__(self, name: str) -> None:
        with fetching(name, "--text-model"):
            from transformers import AutoModel, AutoTokenizer

            self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            self.model = AutoModel.from_pretrained(name, dtype=torch.float32, trust_remote_code=False).cpu().eval()
        self.kinds = [name for name, kind in lexicon().kinds.items() if not kind.closed]
        words = sorted(lexicon().listed, key=lambda word: (len(word), word))
        # Words of a closed kind teach the open kind that it lies within: a waitress is a person.
        taught = {
            word: lexicon().listed[word] & set(self.kinds) or lexicon().widened(lexicon().listed[word])
            for word in words
        }
        targets = torch.tensor([[float(kind in taught[word]) for kind in self.kinds] for word in words])

        def learn(_: list[int]) -> Record:
            starts = track(range(0, len(words), AT_ONCE), "Reading words")
            embeddings = torch.cat([self._embed(words[start : start + AT_ONCE]) for start in starts])
            weights = torch.linalg.solve(kernel(embeddings, embeddings) + RIDGE * torch.eye(len(words)), targets)
            return {"embeddings": embeddings[None], "weights": weights[None]}

        learnt = cached([digest(self.model, words, targets, SHARPNESS, RIDGE)], learn)
        self.embeddings, self.weights = learnt["embeddings"][0], learnt["weights"][0]
        self.known = dict(zip(words, self.embeddings, strict=True))

    @torch.no_grad()
    def _embed(self, texts: Sequence[str]) -> Tensor:
        inputs = self.tokenizer(list(texts), padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt")
        return F.normalize((self.model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1))

    def of(self, texts: Sequence[str]) -> dict[str, Tensor]:
        """Embeddings of unit length. The model runs once, and only if some text is not listed."""
        new = sorted(set(texts) - self.known.keys())
        embedded = dict(zip(new, self._embed(new), strict=True)) if new else {}
        return embedded | {text: self.known[text] for text in texts if text in self.known}

    def scores(self, embedding: Tensor) -> dict[str, float]:
        """For each open kind, about 1 if the text is of it and about 0 if not."""
        return dict(zip(self.kinds, (kernel(embedding[None], self.embeddings) @ self.weights)[0].tolist(), strict=True))
