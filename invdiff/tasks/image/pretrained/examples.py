"""Images as a pretrained model's examples: encoded once, and grouped by what their captions ask for."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.backbones.pretrained.model import Pretrained
from invdiff.data import Dataset
from invdiff.data.examples import NO_PROMPT, SAMPLES_PER_PROMPT, Examples, are_classes, check_distinct, numbered
from invdiff.data.pixels import as_tensor
from invdiff.engine.batches import shared_out
from invdiff.engine.cache import Record, cached, digest
from invdiff.engine.storage import collect
from invdiff.errors import InvdiffError
from invdiff.readers.images.files import read_image
from invdiff.readers.images.listing import Listing

MOST_CAPTION_GROUPS = 20

log = logging.getLogger(__name__)


def encode_files(base: Pretrained, paths: Sequence[Path]) -> list[Tensor]:
    """The samples, and their percepts."""

    def encode(batch: Sequence[Path]) -> tuple[Tensor, Tensor]:
        def compute(missing: list[int]) -> Record:
            images = as_tensor([read_image(batch[place], base.side) for place in missing])
            return {"samples": base.encode(images), "percepts": base.describe(images)}

        record = cached([digest(base.encoding_key, path.read_bytes()) for path in batch], compute)
        return record["samples"], record["percepts"]

    size = base.budget.sampling_batch
    batches = [paths[start : start + size] for start in range(0, len(paths), size)]
    return collect(shared_out(encode, batches, "Encoding images"), len(paths))


def central_captions(meanings: Tensor, texts: list[str]) -> list[str]:
    """The caption at the heart of each group of similar ones."""
    from sklearn.cluster import KMeans

    count = min(MOST_CAPTION_GROUPS, max(2, round(math.sqrt(len(texts) / SAMPLES_PER_PROMPT))))
    distances = KMeans(count, n_init=4, random_state=0).fit_transform(meanings.numpy())
    return sorted({texts[row] for row in distances.argmin(0)})


def group_captions(base: Pretrained, captions: list[str], known: list[str] | None) -> tuple[list[str], Tensor]:
    """The prompts, and each caption's number among them. `known` are those of an earlier fit."""
    texts, numbers = numbered(captions)
    if are_classes(captions) or len(texts) == 1 or set(texts) <= set(known or ()):
        return texts, numbers
    meanings = F.normalize(base.texts.meanings(base.texts.number(texts)))
    prompts = known or central_captions(meanings, texts)
    log.info(
        f"The captions are too varied to be classes. Each counts under the nearest of {len(prompts)} typical ones."
    )
    nearest = (meanings @ F.normalize(base.texts.meanings(base.texts.number(prompts))).T).argmax(1)
    used, groups = nearest.unique(return_inverse=True)
    return [prompts[one] for one in used], groups[numbers]


def captions_of(base: Pretrained, listing: Listing, column: str | None) -> list[str]:
    if len(listing.table) < 2 * SAMPLES_PER_PROMPT:
        raise InvdiffError(f"{listing.origin} has {len(listing.table)} image(s), and needs {2 * SAMPLES_PER_PROMPT}.")
    return listing.captions(column) if base.texts.conditional else [NO_PROMPT] * len(listing.table)


def check_truncation(base: Pretrained, prompts: Sequence[str]) -> None:
    if base.texts.conditional:
        check_distinct(prompts, list(map(base.texts.truncated, prompts)))


def unencoded(
    base: Pretrained,
    listing: Listing,
    captions: list[str],
    columns: dict[str, list[str]],
    known: list[str] | None = None,
) -> Examples:
    """Examples with empty samples, on which the user's requests can be checked before the long work."""
    prompts, numbers = group_captions(base, captions, known)
    data = Dataset(torch.empty(len(numbers), 0), base.texts.number(captions), numbers, bank=base.texts.number(prompts))
    return Examples(data, listing.file_names, prompts, columns)


def encoded(base: Pretrained, listing: Listing, examples: Examples) -> Examples:
    samples, percepts = encode_files(base, listing.paths)
    data = Dataset(samples, examples.data.conditions, examples.data.prompts, percepts, examples.data.bank)
    return replace(examples, data=data, contents=listing.fingerprint())
