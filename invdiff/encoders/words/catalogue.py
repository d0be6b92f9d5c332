"""The attributes to look for, as words: the built-in catalogue, a user's additions, and attributes given by name."""

import re
import tomllib
from collections.abc import Sequence
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from invdiff.encoders.words.lexicon import lexicon
from invdiff.errors import InvdiffError, some_of
from invdiff.settings.method import MOST_ENVIRONMENTS, in_words
from invdiff.settings.options import Names, Validated

# For a value that comes without wordings. They must suit both "a woman", "old" and "on water".
SUBJECT = "{subject}"
TEMPLATES = (f"{SUBJECT}, VALUE", f"VALUE, {SUBJECT}", "an image of VALUE", f"{SUBJECT}. It is VALUE")


def with_wordings(values: Any) -> Any:
    if isinstance(values, list) and all(isinstance(value, str) for value in values):
        return {value: [template.replace("VALUE", value) for template in TEMPLATES] for value in values}
    return values


class Need(Validated):
    """Descriptions of pictures that an attribute applies to, and of those that it does not."""

    yes: Names = Field(min_length=1)
    no: Names = Field(min_length=1)


class Entry(Validated):
    values: Annotated[dict[str, Annotated[list[str], Field(min_length=2)]], BeforeValidator(with_wordings)]
    needs: str | None = None
    plain: str | None = None
    of_people: bool = False
    any_prompt: bool = True
    stated_by: Names = Field(default_factory=list)
    kinds: Names | None = None
    """The lexicon's kinds of word that state it to a guide, where they are not simply those of its values."""
    adjectives: dict[str, str] = Field(default_factory=dict)
    """For a value that is not one itself, the word that asks for it before a noun."""

    @model_validator(mode="after")
    def _check_values(self) -> Self:
        if not 2 <= len(self.values) <= MOST_ENVIRONMENTS:
            raise ValueError(f"it needs 2 to {MOST_ENVIRONMENTS} values")
        if self.plain is not None and self.plain not in self.values:
            raise ValueError(f"plain must be one of its values, and not {self.plain!r}")
        if unknown := [name for name in self.kinds or () if name not in lexicon().kinds]:
            raise ValueError(f"kinds must be among {some_of(list(lexicon().kinds), 12)}, and not {unknown[0]!r}")
        return self

    def has(self, values: Sequence[str]) -> bool:
        """Whether each is one of its own values, or several of them joined by "or"."""
        return all(part in self.values for value in values for part in value.split(" or "))

    @cached_property
    def statement(self) -> re.Pattern[str]:
        """Matches a prompt that asks for a value itself."""
        words = [*(value for value in self.values if value != self.plain), *self.stated_by]
        return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, words))})(?![\w-])", re.IGNORECASE)


class Catalogue(Validated):
    needs: dict[str, Need]
    entries: dict[str, Entry]

    @classmethod
    def read(cls, additions: str | None = None) -> Catalogue:
        """The built-in one, with the attributes of the TOML file `additions` added or put in the place of its own."""
        tables = tomllib.loads(files(__package__).joinpath("catalogue.toml").read_text(encoding="utf-8"))
        if additions:
            try:
                added = tomllib.loads(Path(additions).read_text(encoding="utf-8-sig"))
                tables |= added | {"needs": tables["needs"] | added.get("needs", {})}
            except FileNotFoundError, IsADirectoryError:
                raise InvdiffError(f"There is no file {additions}. --catalogue takes a TOML file, or none.") from None
            except (ValueError, TypeError) as error:
                raise InvdiffError(f"{additions} is not a catalogue in TOML and UTF-8: {error}.") from None

        def parsed(kind: Any, name: str, table: Any) -> Any:
            try:
                if not isinstance(table, dict):
                    raise InvdiffError("it must be a table of keys.")
                return kind.parse(table)
            except InvdiffError as error:
                raise InvdiffError(
                    f"{additions}, [{name}]: {str(error).replace('an option of this task', 'a key')}"
                ) from None

        needs = {name: parsed(Need, f"needs.{name}", table) for name, table in tables.pop("needs").items()}
        entries = {name: parsed(Entry, name, table) for name, table in tables.items()}
        for name, entry in entries.items():
            if entry.needs is not None and entry.needs not in needs:
                raise InvdiffError(f"{additions}, [{name}]: needs must be one of {some_of(list(needs), 12)}.")
        return cls(needs=needs, entries=entries)

    def named(self, text: str) -> tuple[str, Entry, dict[str, Sequence[str]]]:
        """A user's attribute, and the entry's values that make up each of theirs.

        Values that the catalogue has under the same name get its wordings, so that a fit sees what an audit saw.
        """
        name, values = in_words(text)
        known, parts = self.entries.get(name.lower()), {value: value.split(" or ") for value in values}
        if known and known.has(values):
            return name, known, dict(parts)
        entry = Entry.parse({"values": values, "of_people": bool(known and known.of_people)})
        return name, entry, {value: [value] for value in values}
