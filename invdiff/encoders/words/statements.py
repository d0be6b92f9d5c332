"""Finding the words by which a prompt gives an attribute a value itself."""

from collections import defaultdict
from collections.abc import Sequence

from invdiff.encoders.words.catalogue import Entry
from invdiff.encoders.words.lexicon import lexicon
from invdiff.encoders.words.meanings import Meanings
from invdiff.encoders.words.phrases import DETERMINERS, OWNERS, WHERE, Phrase, Word, spelt
from invdiff.encoders.words.reading import Reading, read
from invdiff.encoders.words.subjects import Subjects

# The cosine above which a word stands for a value that is of no known kind.
LIKE_A_VALUE = 0.55
GUESSED_VOTE = 0.5
# "in" and "at" before these say nothing of a place.
NO_PLACE = {"person", "body", "clothing", "footwear", "headwear", "eyewear", "facial hair", "picture", "heavens"}


def commonest_kinds(values: Sequence[Sequence[Word]]) -> frozenset[str]:
    votes: dict[str, float] = defaultdict(float)
    for words in values:
        for name in {name for word in words for name in word.wider_kinds} - {"object"}:
            if lexicon().kinds[name].role != "other":
                votes[name] += 1 if all(word.listed for word in words) else GUESSED_VOTE
    return frozenset(name for name, count in votes.items() if count == max(votes.values()) > len(values) / 3)


class Statements:
    """A value is stated by its own words, by those that the catalogue lists, and by any word of the values' kind."""

    def __init__(
        self, name: str, values: Sequence[str], entry: Entry | None, subjects: Subjects, meanings: Meanings | None
    ) -> None:
        self.subjects = subjects
        parts = [part for value in values for part in value.split(" or ")]
        readings = [read(part, meanings) for part in parts]
        # What all values share names the attribute, as "hair" does in "red hair|dark hair".
        stems = {frozenset(word.stem for word in one.words) for one in readings}
        shared = frozenset.intersection(*stems) if len(stems) > 1 else frozenset()
        own = [[word for word in one.words if word.stem not in shared] for one in readings]
        # A man is a person, but "a person" states no gender.
        kinds = commonest_kinds(own) if entry is None or entry.kinds is None else frozenset(entry.kinds)
        self.kinds = kinds - subjects.kinds or kinds
        naming = [*read(name, None).words, *(word for word in readings[0].words if word.stem in shared)]
        self.names = {word.stem for word in naming} | self.kinds
        self.name_kinds = lexicon().having("thing", (kind for word in naming if word.listed for kind in word.kinds))
        pairs = zip(readings, own, strict=True)
        self.examples = [] if kinds else [(reading, word.stem) for reading, words in pairs for word in words]
        listed = {*entry.values, *entry.adjectives.values(), *entry.stated_by} if entry else set()
        cues = {*parts, *(words[0].stem for words in own if len(words) == 1), *listed}
        self.cues = {spelt(cue) for cue in cues if not (entry and cue == entry.plain)}
        # These count wherever they stand: a phrase, and a word of the catalogue's for the whole picture.
        of_picture = set() if entry and entry.of_people else set(map(spelt, listed))
        self.anywhere = sorted(
            cue for cue in self.cues if cue in of_picture or (" " in cue and not lexicon().entry(cue))
        )

    def find(self, reading: Reading, subject: Phrase) -> str | None:
        """Words of the prompt that state a value."""
        for cue in self.anywhere:
            if f" {cue} " in f" {reading.spelling} ":
                return cue
        for phrase in reading.phrases:
            for word in phrase.words:
                if self._names_a_value(word, reading) and self._holds(word, phrase, subject):
                    return word.text
            # "a car the colour of lemons"
            if phrase is not subject and phrase.before_of and phrase.words[-1].stem in self.kinds - {"place"}:
                return phrase.words[-1].text
            if phrase is not subject and "place" in self.kinds and self._is_setting(phrase):
                return phrase.head.text
        return None

    def _names_a_value(self, word: Word, reading: Reading) -> bool:
        of_kind = word.wider_kinds & self.kinds
        if word.forms & self.cues or (word.listed and of_kind - self.subjects.kinds):
            return True
        # The user asked to balance the fitted prompts, so what one of them only hints at does not count.
        if self.subjects.were_fitted_on(word):
            return False
        hinted = {name for kind in word.kinds for name in lexicon().kinds[kind].suggests} | word.maybe
        alike = (reading.likeness(word.stem, *example) > LIKE_A_VALUE for example in self.examples)
        return bool(of_kind or hinted & self.kinds) or any(alike)

    def _holds(self, word: Word, phrase: Phrase, subject: Phrase) -> bool:
        """Whether a word for a value is said of the subject or of the whole picture, and not of something else."""
        scenes = lexicon().having("scene", word.kinds)
        if scenes and (lexicon().widened(scenes) & self.kinds or scenes == word.kinds):
            return True
        if phrase.link == "," and phrase is not subject and phrase.words[-1].kinds & {"lighting", "medium"}:
            return False  # "a pelican, studio lighting"
        if word is phrase.head:
            # A hat or a lake is in the picture wherever it is named, but another person is not the subject.
            present = (word.has("thing") or not word.kinds) and not word.wider_kinds & self.subjects.kinds
            return present or self._describes(phrase, subject)
        # "a children's doctor", "a sea eagle"
        in_a_name = word.possessive or ("place" in (word.wider_kinds - word.kinds) & self.kinds)
        return not in_a_name and self._describes(phrase, subject)

    def _describes(self, phrase: Phrase, subject: Phrase) -> bool:
        head, last, person = phrase.head, phrase.words[-1], "person" in subject.head.wider_kinds
        if phrase is subject or (phrase.before_of and "group" in last.kinds):
            return True
        if phrase.name in self.subjects.by_name:
            return True  # "a patient with a male nurse"
        named = last.stem in self.names or head.kinds & self.name_kinds - self.subjects.kinds - {"body"}
        if named or ("surface" in last.kinds and not person):
            return True  # "a van with green paint"
        if phrase.renames and head.wider_kinds & subject.head.wider_kinds:
            return True  # "a nurse who is an old man"
        if head.kinds & {"body", "facial hair"} or head.stem == "face":
            return person and "body" not in self.name_kinds
        # Adjectives with no noun: "a van painted green", but not "a nurse who cares for the elderly".
        if phrase.led_by(DETERMINERS) and not phrase.renames and (person or not head.kinds):
            return False
        nouns = [word for word in phrase.words if word.has("thing") or word.has("scene") or "picture" in word.kinds]
        return head.has("trait") or (last.has("trait") and not head.listed) or all(word.has("trait") for word in nouns)

    def _is_setting(self, phrase: Phrase) -> bool:
        """Whatever the subject is on, in or beside."""
        head = phrase.head
        if not phrase.led_by(WHERE) or phrase.led_by(OWNERS) or self.subjects.were_fitted_on(head):
            return False
        if head.listed:
            return head.has("thing") and not head.wider_kinds & NO_PLACE
        return head.has("thing") or (not head.kinds and phrase.led_by(DETERMINERS))
