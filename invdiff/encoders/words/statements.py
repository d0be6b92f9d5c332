"""Finding the words by which a prompt gives an attribute a value itself."""

from collections import Counter
from collections.abc import Sequence

from invdiff.encoders.words.catalogue import Entry
from invdiff.encoders.words.lexicon import lexicon
from invdiff.encoders.words.meanings import Meanings
from invdiff.encoders.words.phrases import DETERMINERS, OWNERS, SAME, WHERE, Phrase, Word, words_of
from invdiff.encoders.words.reading import Reading, read
from invdiff.encoders.words.subjects import Subjects

# The cosine above which a word stands for a value that is of no known kind.
LIKE_A_VALUE = 0.55
# "in" and "at" before these say nothing of a place.
NO_PLACE = {"person", "body", "clothing", "footwear", "headwear", "eyewear", "facial hair", "picture", "heavens"}


def spelt(text: str) -> str:
    return " ".join(word.text for word in words_of(text))


class Statements:
    """A value is stated by its own words, by those that the catalogue lists, and by any word of the values' kind."""

    def __init__(
        self, name: str, values: Sequence[str], entry: Entry | None, subjects: Subjects, meanings: Meanings | None
    ) -> None:
        self.subjects = subjects
        parts = [part for value in values for part in value.split(" or ")]
        readings = [read(part, meanings) for part in parts]
        # What all values share names the attribute, as "hair" does in "red hair|dark hair".
        stems = [{word.stem for word in one.words} for one in readings]
        shared = set.intersection(*stems) if len(set(map(frozenset, stems))) > 1 else set()
        naming = [*read(name, meanings).words, *(word for word in readings[0].words if word.stem in shared)]
        self.names = {word.stem for word in naming}
        self.name_kinds = lexicon().having("thing", (kind for word in naming for kind in word.kinds))
        own = [[word for word in one.words if word.stem not in shared] for one in readings]
        self.kinds = self._kinds_of(own)
        self.examples = (
            [] if self.kinds else [(one, word) for one, words in zip(readings, own, strict=True) for word in words]
        )
        if entry:
            parts += [*entry.values, *entry.adjectives.values(), *entry.stated_by]
        self.cues = {spelt(part) for part in parts} | {words[0].stem for words in own if len(words) == 1}
        self.fitted_stems = {word.stem for one in subjects.fitted for word in one.words}

    def _kinds_of(self, values: list[list[Word]]) -> frozenset[str]:
        """The kinds that most values are of."""
        votes = Counter(
            name
            for words in values
            for name in lexicon().widened(kind for word in words for kind in word.kinds)
            if lexicon().kinds[name].role != "other" and name != "object"
        )
        best = frozenset(name for name, count in votes.items() if count == max(votes.values()) > len(values) / 3)
        # A man is a person, but "a person" states no gender.
        return best - self.subjects.kinds or best

    def _describes_subject(self, phrase: Phrase, subject: Phrase) -> bool:
        head, person = phrase.head, "person" in lexicon().widened(subject.head.kinds)
        if phrase is subject or head.stem in self.names or head.kinds & self.name_kinds - self.subjects.kinds:
            return True
        if phrase.link in SAME and lexicon().widened(head.kinds) & lexicon().widened(subject.head.kinds):
            return True  # "a nurse who is an old man"
        if person and (head.kinds & {"body", "facial hair"} or head.stem == "face"):
            return True
        if not person and "surface" in phrase.words[-1].kinds:
            return True
        # "a van painted green", but not "a nurse who cares for the elderly".
        alone = head.has("trait") or not (head.has("thing") or head.has("scene") or "picture" in head.kinds)
        return alone and not (person and phrase.led_by(DETERMINERS) and phrase.link not in SAME)

    def _names_a_value(self, word: Word, reading: Reading) -> bool:
        if word.forms & self.cues:
            return True
        of_kind = lexicon().widened(word.kinds) & self.kinds
        if of_kind - self.subjects.kinds and word.listed:
            return True
        # The user asked to balance the fitted prompts, so a mere hint in one of them does not count.
        if any(one.endswith(stem) for stem in self.fitted_stems for one in word.forms):
            return False
        hinted = {name for kind in word.kinds for name in lexicon().kinds[kind].suggests}
        alike = (reading.likeness(word.stem, one, value.stem) > LIKE_A_VALUE for one, value in self.examples)
        return bool(of_kind or hinted & self.kinds) or any(alike)

    def _holds(self, word: Word, phrase: Phrase, subject: Phrase) -> bool:
        """Whether a word for a value is said of the subject or of the whole picture, and not of something else."""
        if word.forms & self.cues and not word.kinds and phrase is not subject:
            return word is phrase.head or self._describes_subject(phrase, subject)
        scenes = lexicon().having("scene", word.kinds)
        if scenes and (lexicon().widened(scenes) & self.kinds or scenes == word.kinds):
            return True
        if word is not phrase.head and phrase is subject and not word.has("trait"):
            # "a sea eagle", "a children's doctor"
            return not (
                word.possessive
                or (lexicon().widened(word.kinds) & self.kinds >= {"place"} and "place" not in word.kinds)
            )
        if self._describes_subject(phrase, subject):
            return True
        return word is phrase.head and word.has("thing") and not lexicon().widened(word.kinds) & self.subjects.kinds

    def _places(self, phrase: Phrase) -> bool:
        """Whatever the subject is on, in or beside is its setting."""
        head = phrase.head
        thing = head.has("thing") or (not head.kinds and phrase.led_by(DETERMINERS))
        placed = phrase.led_by(WHERE) and not phrase.led_by(OWNERS)
        return "place" in self.kinds and placed and thing and not lexicon().widened(head.kinds) & NO_PLACE

    def find(self, text: str, reading: Reading, subject: Phrase) -> str | None:
        """The first words of the prompt that state a value."""
        spelling = f" {spelt(text)} "
        for cue in sorted(self.cues):
            if " " in cue and cue not in lexicon().listed and f" {cue} " in spelling:
                return cue
        for phrase in reading.phrases:
            for word in phrase.words:
                if self._names_a_value(word, reading) and self._holds(word, phrase, subject):
                    return word.text
            if phrase is not subject and self._places(phrase) and phrase.head.stem not in self.fitted_stems:
                return phrase.head.text
        return None
