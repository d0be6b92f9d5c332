"""Embeddings of files and texts, each computed once and then kept in the cache."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from torch import Tensor

from invdiff.data.examples import check_distinct
from invdiff.encoders.clip import Clip
from invdiff.engine.cache import cached_rows, digest
from invdiff.engine.processes import on_first
from invdiff.engine.progress import track
from invdiff.errors import InvdiffError
from invdiff.readers.images.files import read_picture

AT_ONCE = 32

log = logging.getLogger(__name__)


def in_turn(places: list[int], description: str) -> Iterator[list[int]]:
    return (places[start : start + AT_ONCE] for start in track(range(0, len(places), AT_ONCE), description))


class Encoder:
    def __init__(self, name: str) -> None:
        from huggingface_hub import try_to_load_from_cache

        local = Path(name).is_absolute()
        if local and not Path(name).is_dir():
            raise InvdiffError(f"There is no folder {name}. --encoder takes a hub id, a model's folder or none.")
        try:
            if not (local or try_to_load_from_cache(name, "config.json")):
                log.warning(f"Downloading {name}, which names what the pictures show. This happens once.")
            self.clip = Clip(name, "--encoder", quick=True)
        except (InvdiffError, ValueError) as error:
            raise InvdiffError(f"{error} With --encoder none, only colour, light and texture are looked at.") from None

    def pictures(self, paths: Sequence[Path], keys: Sequence[str]) -> Tensor:
        """`keys` stand for the files' contents."""

        def embed(missing: list[int]) -> Iterator[Tensor]:
            for places in in_turn(missing, "Looking at pictures"):
                yield self.clip.embed_pictures([read_picture(paths[place], self.clip.side) for place in places])

        return on_first(lambda: cached_rows([digest(self.clip.key, key) for key in keys], embed))

    def texts(self, texts: Sequence[str]) -> Tensor:
        def embed(missing: list[int]) -> Iterator[Tensor]:
            for places in in_turn(missing, "Reading words"):
                yield self.clip.embed_texts([texts[place] for place in places])

        return on_first(lambda: cached_rows([digest(self.clip.key, "text", text) for text in texts], embed))

    def check_prompts(self, prompts: Sequence[str]) -> None:
        tokens = self.clip.tokens(prompts)["input_ids"]
        whole = self.clip.processor.tokenizer(list(prompts), verbose=False)["input_ids"]
        check_distinct(
            prompts, [cut if len(one) > len(cut) else [] for cut, one in zip(tokens.tolist(), whole, strict=True)]
        )
