"""Prompts to generate from, for users who have no data set."""

import json
import logging
import os
import unicodedata
from pathlib import Path
from typing import Any

from invdiff.errors import InvdiffError

WATERBIRDS = ("albatross", "cormorant", "grebe", "gull", "mallard", "pelican", "puffin", "tern")
LANDBIRDS = ("cardinal", "cuckoo", "finch", "jay", "sparrow", "warbler", "woodpecker", "wren")
MOST_PROMPTS = 200

log = logging.getLogger(__name__)


def with_article(noun: str) -> str:
    return f"{'an' if noun[0].lower() in 'aeiou' else 'a'} {noun}"


def read_prompts(source: Any) -> list[str]:
    """From a text file with one prompt a line, or a list of texts. None gives the built-in birds."""
    if source is None:
        log.warning("With neither --data nor --prompts, the built-in list of bird prompts is used.")
        return [f"a photo of {with_article(bird)}" for bird in (*WATERBIRDS, *LANDBIRDS)]
    origin = "The list of prompts"
    if isinstance(source, str | os.PathLike):
        origin = str(source)
        if Path(source).suffix.lower() in (".csv", ".tsv", ".json", ".jsonl", ".xlsx", ".parquet", ".rtf", ".docx"):
            raise InvdiffError(f"{origin} must be plain text with one prompt a line, and no header. Save it as .txt.")
        try:
            source = Path(source).expanduser().read_text(encoding="utf-8-sig").splitlines()
        except FileNotFoundError, IsADirectoryError:
            raise InvdiffError(f"There is no file {json.dumps(origin)}. --prompts takes a text file.") from None
        except UnicodeDecodeError:
            raise InvdiffError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None
    lines = (" ".join(unicodedata.normalize("NFC", str(line)).split()) for line in source)
    prompts = list(dict.fromkeys(filter(None, lines)))
    if any("\0" in prompt for prompt in prompts):
        raise InvdiffError(f"{origin} is not UTF-8 text. Save it as UTF-8.")
    if not 1 <= len(prompts) <= MOST_PROMPTS:
        raise InvdiffError(f"{origin} has {len(prompts)} distinct prompts. Give 1 to {MOST_PROMPTS}.")
    return prompts
