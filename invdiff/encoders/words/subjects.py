"""Whether a prompt's subject is like those that a guide was fitted on, or is one that it must leave."""

from collections.abc import Mapping, Sequence

from invdiff.encoders.words.lexicon import lexicon
from invdiff.encoders.words.phrases import ABSENT, Phrase
from invdiff.encoders.words.reading import Reading

# Cosines of two names: from which they are related whatever their kinds, and from which they mean the same.
RELATED, SYNONYM = 0.65, 0.68


def kinds_of(phrase: Phrase) -> frozenset[str]:
    """The kinds by which two subjects are related."""
    things = lexicon().having("thing", lexicon().widened(phrase.head.kinds))
    return frozenset(name for name in things if not lexicon().kinds[name].vague)


def likeness(reading: Reading, subject: Phrase, other: Reading) -> float:
    return reading.likeness(subject.name, other, other.subjects[0].name)


class Subjects:
    """`of_people` says that the attribute applies to every person, and to nothing else."""

    def __init__(self, fitted: Sequence[Reading], of_people: bool) -> None:
        self.fitted = [one for one in fitted if one.subjects]
        kinds = frozenset(name for one in self.fitted for name in kinds_of(one.subjects[0]))
        self.kinds = frozenset({"person"}) if of_people else kinds

    def _is_related(self, reading: Reading, phrase: Phrase) -> bool:
        if kinds := kinds_of(phrase):
            if kinds & self.kinds:
                return True
            return any(phrase.name == one.subjects[0].name for one in self.fitted)
        return any(
            phrase.head.forms & one.subjects[0].head.forms
            or (not kinds_of(one.subjects[0]) and likeness(reading, phrase, one) > RELATED)
            for one in self.fitted
        )

    def find(self, reading: Reading) -> Phrase | None:
        """The first phrase that names such a subject, and shows it: "a house built by a carpenter" does not."""
        for place, phrase in enumerate(reading.subjects):
            absent = place > 0 and (phrase.led_by(ABSENT) or phrase.link == "by")
            if not absent and self._is_related(reading, phrase):
                return phrase
        return None

    def reworded(self, reading: Reading, subject: Phrase, kept: Mapping[str, Reading]) -> str | None:
        """The kept prompt that this one says in other words."""
        return next((text for text, one in kept.items() if one.subjects and self._rewords(reading, subject, one)), None)

    def _rewords(self, reading: Reading, subject: Phrase, kept: Reading) -> bool:
        own = kept.subjects[0]
        twins = [one for one in self.fitted if one.subjects[0].name == own.name]
        others = [one for one in self.fitted if one.subjects[0].name != own.name]
        if kinds_of(own) and kinds_of(subject) and not kinds_of(own) & kinds_of(subject):
            return False
        *modifiers, head = own.name.split()
        said = {part for word in subject.words if not word.has("trait") for form in word.forms for part in form.split()}
        # Of two things of one kind, "fire" tells which is meant.
        telling = modifiers if modifiers and kinds_of(own) & kinds_of(subject) else [*modifiers, head]
        named = all(any(word.startswith(part) if modifiers else word == part for word in said) for part in telling)
        nearest = max((likeness(reading, subject, one) for one in others), default=0.0)
        if not (named and nearest < 1) and likeness(reading, subject, kept) <= max(SYNONYM, nearest):
            return False
        # With "a nurse" fitted and "a nurse at night" kept, the rest of the kept prompt must be there too.
        usual = {word.stem for one in twins for word in one.words}
        rest = [word for word in kept.words if twins and word.stem not in usual and "picture" not in word.kinds]
        return all(any(reading.likeness(one.stem, kept, word.stem) > SYNONYM for one in reading.words) for word in rest)
