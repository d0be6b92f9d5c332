"""A pretrained text model, which sorts unlisted words into the lexicon's kinds and tells how alike two words are."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.encoders.hub import fetching
from invdiff.encoders.words.lexicon import lexicon
from invdiff.engine.cache import Record, cached, digest
from invdiff.engine.progress import track

# all-mpnet-base-v2 sorts rare words better, but takes five times the time and the download.
TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
AT_ONCE, MOST_TOKENS = 64, 12
# Of the kernel ridge regression from a word's embedding to its kinds.
SHARPNESS, RIDGE = 2.0, 0.3


def kernel(some: Tensor, others: Tensor) -> Tensor:
    return (SHARPNESS * (some @ others.T - 1)).exp()


@contextmanager
def on_cpu() -> Iterator[None]:
    """Apart from the user's pipeline: it takes none of its memory or random numbers, and not its precision."""
    with torch.device("cpu"), torch.autocast("cpu", enabled=False), torch.random.fork_rng([]), torch.no_grad():
        yield


class Meanings:
    """`name` is the hub id or the folder of a model whose mean-pooled states embed a sentence."""

    @on_cpu()
    def __init__(self, name: str) -> None:
        with fetching(name, "--text-model"):
            from transformers import AutoModel, AutoTokenizer

            self.tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            model, loaded = AutoModel.from_pretrained(
                name, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
            whole = all(key.startswith("pooler.") for key in loaded["missing_keys"])
            if not whole or model.config.is_encoder_decoder or hasattr(model, "get_text_features"):
                raise ValueError("it is not a whole sentence embedder")
        self.model = model.eval()
        self.kinds = [name for name, kind in lexicon().kinds.items() if not kind.closed]
        words = sorted(lexicon().listed, key=lambda word: (len(word), word))
        targets = torch.tensor([self._targets(lexicon().listed[word]) for word in words])

        def learn(_: list[int]) -> Record:
            starts = track(range(0, len(words), AT_ONCE), "Reading words")
            embeddings = torch.cat([self._embed(words[start : start + AT_ONCE]) for start in starts])
            weights = torch.linalg.solve(kernel(embeddings, embeddings) + RIDGE * torch.eye(len(words)), targets)
            return {"embeddings": embeddings[None], "weights": weights[None]}

        parameters = [tensor for key, tensor in model.state_dict().items() if not key.startswith("pooler.")]
        learnt = cached([digest(*parameters, words, targets, SHARPNESS, RIDGE)], learn)
        self.embeddings, self.weights = learnt["embeddings"][0], learnt["weights"][0]
        self.known = dict(zip(words, self.embeddings, strict=True))

    def _targets(self, kinds: frozenset[str]) -> list[float]:
        """A word of closed kinds alone teaches the open ones that they lie within: a waitress is a person."""
        taught = lexicon().widened(kinds) if kinds.isdisjoint(self.kinds) else kinds
        return [float(name in taught) for name in self.kinds]

    @on_cpu()
    def _embed(self, texts: Sequence[str]) -> Tensor:
        inputs = self.tokenizer(list(texts), padding=True, truncation=True, max_length=MOST_TOKENS, return_tensors="pt")
        return F.normalize((self.model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1))

    def of(self, texts: Sequence[str]) -> dict[str, Tensor]:
        """Embeddings of unit length. The model runs once, and only if some text is not listed."""
        new = sorted(set(texts) - self.known.keys())
        embedded = dict(zip(new, self._embed(new), strict=True)) if new else {}
        return embedded | {text: self.known[text] for text in texts if text in self.known}

    @on_cpu()
    def scores(self, embedding: Tensor) -> dict[str, float]:
        """For each open kind, about 1 if the text is of it and about 0 if not."""
        return dict(zip(self.kinds, (kernel(embedding[None], self.embeddings) @ self.weights)[0].tolist(), strict=True))


@lru_cache(maxsize=1)
def load_meanings(name: str) -> Meanings:
    """A fit needs it to check the name, to find the prompts that state a value, and to export."""
    return Meanings(name)
