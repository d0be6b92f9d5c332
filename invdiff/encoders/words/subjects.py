"""Whether a prompt's subject is like those that a guide was fitted on, or is one that it must leave."""

from collections.abc import Sequence

from invdiff.encoders.words.lexicon import lexicon
from invdiff.encoders.words.phrases import ABSENT, Phrase, Word
from invdiff.encoders.words.reading import Reading

# Cosines of two names: from which things of no known kind are related, and from which any two mean the same.
RELATED, SYNONYM = 0.65, 0.75


def kinds_of(phrase: Phrase) -> frozenset[str]:
    """The kinds by which two subjects are related."""
    things = lexicon().having("thing", phrase.head.wider_kinds)
    return frozenset(name for name in things if not lexicon().kinds[name].vague)


def likeness(reading: Reading, phrase: Phrase, other: Reading) -> float:
    return reading.likeness(phrase.name, other, other.subjects[0].name)


def shares_name(reading: Reading, phrase: Phrase, other: Phrase) -> bool:
    """Of two things of one kind, the start of the name tells which is meant: "firetruck" for "fire engine"."""
    *modifiers, head = other.name.split()
    said = {part for word in phrase.words if not word.has("trait") for form in word.forms for part in form.split()}
    if head in said and set(modifiers) <= said | {word.stem for word in reading.words}:
        return True
    starts = all(any(word.startswith(part) for word in said) for part in modifiers)
    return bool(modifiers and starts and kinds_of(phrase) & kinds_of(other))


class Subjects:
    """`of_people` says that the attribute applies to every person, and to nothing else."""

    def __init__(self, fitted: Sequence[Reading], of_people: bool) -> None:
        self.stems = {word.stem for one in fitted for word in one.words}
        self.by_name: dict[str, list[Reading]] = {}
        for one in fitted:
            if one.subjects:
                self.by_name.setdefault(one.subjects[0].name, []).append(one)
        self.fitted = [readings[0] for readings in self.by_name.values()]
        kinds = frozenset(name for one in self.fitted for name in kinds_of(one.subjects[0]))
        self.kinds = frozenset({"person"}) if of_people else kinds

    def were_fitted_on(self, word: Word) -> bool:
        """On the word, or on its last part: "maid" covers "housemaid"."""
        return any(form[start:] in self.stems for form in word.forms for start in range(max(1, len(form) - 3)))

    def find(self, reading: Reading) -> Phrase | None:
        """The first phrase that names such a subject, and shows it: "a house built by a carpenter" does not."""
        later = [phrase for phrase in reading.subjects[1:] if not (phrase.led_by(ABSENT) or phrase.link == "by")]
        shown = reading.subjects[:1] + later
        return next((phrase for phrase in shown if self._is_related(reading, phrase)), None)

    def _is_related(self, reading: Reading, phrase: Phrase) -> bool:
        kinds = kinds_of(phrase)
        if kinds & self.kinds or (phrase is reading.subjects[0] and phrase.head.maybe & self.kinds):
            return True
        return any(
            phrase.head.forms & one.subjects[0].head.forms or (not kinds and likeness(reading, phrase, one) > RELATED)
            for one in self.fitted
            if kinds_of(one.subjects[0]) == kinds
        )

    def rewords(self, reading: Reading, subject: Phrase, kept: Reading) -> bool:
        """Whether the prompt says what `kept` does."""
        if not kept.subjects:
            return False
        names = [subject, *(phrase for phrase in reading.subjects if phrase.renames)]
        if not any(self._is_same(reading, phrase, kept) for phrase in names):
            return False
        # With "a nurse" fitted and "a nurse at night" kept, the rest of the kept prompt must be there too.
        twins = self.by_name.get(kept.subjects[0].name, [])
        usual = {word.stem for one in twins for word in one.words}
        rest = [word for word in kept.words if twins and word.stem not in usual and "picture" not in word.kinds]
        return all(any(reading.likeness(one.stem, kept, word.stem) > SYNONYM for one in reading.words) for word in rest)

    def _is_same(self, reading: Reading, phrase: Phrase, kept: Reading) -> bool:
        own = kept.subjects[0]
        if phrase.name == own.name:
            return True
        if phrase.name in self.by_name or (kinds_of(own) and kinds_of(phrase) and not kinds_of(own) & kinds_of(phrase)):
            return False
        nearest = [likeness(reading, phrase, one) for one in self.fitted if one.subjects[0].name != own.name]
        return shares_name(reading, phrase, own) or likeness(reading, phrase, kept) > max([SYNONYM, *nearest])
