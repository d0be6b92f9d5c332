"""What a fitted guide does with a prompt, decided from the prompt's text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from invdiff.encoders.words.catalogue import Catalogue
from invdiff.encoders.words.meanings import load_meanings
from invdiff.encoders.words.phrases import spelt
from invdiff.encoders.words.reading import Reading, read
from invdiff.encoders.words.statements import Statements
from invdiff.encoders.words.subjects import Subjects

MOST_REMEMBERED = 10_000


@dataclass(frozen=True)
class Ruling:
    action: Literal["balance", "stated", "unrelated", "kept"]
    reason: str


class Scope:
    """An attribute is a name and its values, of which it has none if it has no name in words.

    `prompts` are those that the guide was fitted on, and `kept` those that it must leave as they are.
    `text_model` is a sentence embedder's hub id or folder. Without one, only listed words are known.
    """

    def __init__(
        self,
        attributes: Sequence[tuple[str, Sequence[str]]],
        prompts: Sequence[str],
        kept: Sequence[str],
        catalogue: Catalogue,
        text_model: str | None,
    ) -> None:
        self.attributes, self.catalogue = attributes, catalogue
        self.text_model = text_model
        self.kept = {spelt(text): text for text in kept}
        self.prompts = {spelt(text): text for text in prompts if spelt(text) not in self.kept}
        self._rules: list[tuple[Subjects, Statements | None]] = []
        self._rulings: dict[str, list[Ruling]] = {}
        self._subjects: dict[str, list[str]] = {}

    def prepare(self) -> None:
        """Load the text model and read the guide's own words, which the first `read` would do otherwise."""
        if self._rules or not self.attributes:
            return
        self._meanings = load_meanings(self.text_model) if self.text_model else None
        self._kept = {text: read(text, self._meanings) for text in self.kept.values()}
        fitted = [read(text, self._meanings) for text in self.prompts.values()]
        self._rules = [self._rule_for(name, values, fitted) for name, values in self.attributes]

    def _rule_for(self, name: str, values: Sequence[str], fitted: list[Reading]) -> tuple[Subjects, Statements | None]:
        entry = self.catalogue.entries.get(name.lower()) if values else None
        # "age=new|old" may be said of cars.
        subjects = Subjects(fitted, entry is not None and entry.of_people and entry.has(values))
        return subjects, Statements(name, values, entry, subjects, self._meanings) if values else None

    def read(self, text: str) -> list[Ruling]:
        """A ruling for each attribute."""
        if (rulings := self._rulings.get(text)) is None:
            self.prepare()
            if len(self._rulings) >= MOST_REMEMBERED:
                self._rulings.clear()
                self._subjects.clear()
            reading = read(text, self._meanings if self._rules else None)
            rulings = self._rulings[text] = [self._ruling(reading, *rule) for rule in self._rules]
            subject = next(filter(None, (subjects.find(reading) for subjects, _ in self._rules)), None)
            self._subjects[text] = subject.naming_words if subject else []
        return list(rulings)

    def subject(self, text: str) -> list[str]:
        """The words that name what the guide is about: "nurse" in "best quality, a hospital with a tired nurse"."""
        self.read(text)
        return self._subjects[text]

    def _ruling(self, reading: Reading, subjects: Subjects, statements: Statements | None) -> Ruling:
        if reading.spelling in self.kept:
            return Ruling("kept", "it is one of the kept prompts")
        fitted, related = reading.spelling in self.prompts, subjects.find(reading)
        subject = related or next(iter(reading.subjects), None)
        for text, kept in self._kept.items():
            if subject and not fitted and subjects.rewords(reading, subject, kept):
                return Ruling("kept", f"it rewords '{text}', which is kept")
        if subject and (fitted or related) and statements and (words := statements.find(reading, subject)):
            return Ruling("stated", f"'{words}' states it")
        if fitted:
            return Ruling("balance", "the guide was fitted on it")
        if related:
            return Ruling("balance", f"'{related.name}' is like what the guide was fitted on")
        return Ruling("unrelated", "it shows nothing like what the guide was fitted on")
