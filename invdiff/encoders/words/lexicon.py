"""The kinds of words, such as birds, colours and places, and the words that are listed as each."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import Literal

Role = Literal["thing", "trait", "scene", "other"]
PLURALS = (
    *(("s", ""), ("es", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe"), ("men", "man"), ("people", "person")),
    *(("children", "child"), ("geese", "goose"), ("mice", "mouse"), ("feet", "foot"), ("teeth", "tooth")),
)


@dataclass(frozen=True)
class Kind:
    """lexicon.toml explains the fields."""

    role: Role
    words: str
    within: Iterable[str] = ()
    suggests: Iterable[str] = ()
    pattern: str | None = None
    closed: bool = False
    acts: bool = False
    vague: bool = False
    proper: bool = False


def singulars(word: str) -> list[str]:
    """What `word` might be the plural of."""
    return [word.removesuffix(many) + one for many, one in PLURALS if word.endswith(many) and not word.endswith("ss")]


class Lexicon:
    def __init__(self, kinds: dict[str, Kind]) -> None:
        self.kinds = kinds
        self.listed: dict[str, frozenset[str]] = {}
        for name, kind in kinds.items():
            for word in kind.words.split():
                word = word.replace("_", " ")
                self.listed[word] = self.listed.get(word, frozenset()) | {name}
        self.longest = max(word.count(" ") for word in self.listed) + 1

    def entry(self, text: str) -> tuple[str, frozenset[str]] | None:
        """The listed form of a word or phrase, and its kinds. Only nouns have plurals: "oranges" is no colour."""
        if text in self.listed:
            return text, self.listed[text]
        for one in singulars(text):
            if kinds := frozenset(name for name in self.listed.get(one, ()) if self.kinds[name].role != "trait"):
                return one, kinds
        return None

    def by_pattern(self, word: str, closed: bool) -> frozenset[str]:
        """The first of the closed kinds, or of the open ones, whose pattern an unlisted word has."""
        for name, kind in self.kinds.items():
            pattern = kind.pattern if kind.closed == closed else None
            if pattern and any(re.fullmatch(pattern, one) for one in (word, *singulars(word))):
                return frozenset({name})
        return frozenset()

    def widened(self, kinds: Iterable[str]) -> frozenset[str]:
        return frozenset(one for name in kinds for one in (name, *self.kinds[name].within))

    def having(self, role: Role, kinds: Iterable[str]) -> frozenset[str]:
        return frozenset(name for name in kinds if self.kinds[name].role == role)

    def acts(self, kinds: Iterable[str]) -> bool:
        return any(self.kinds[name].acts for name in self.widened(kinds))


@cache
def lexicon() -> Lexicon:
    tables = tomllib.loads(files(__package__).joinpath("lexicon.toml").read_text(encoding="utf-8"))
    return Lexicon({name: Kind(**table) for name, table in tables.items()})
