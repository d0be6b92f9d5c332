"""A prompt's phrases, with a kind for each word that the lexicon or the text model knows."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from torch import Tensor

from invdiff.encoders.words.lexicon import lexicon
from invdiff.encoders.words.meanings import Meanings
from invdiff.encoders.words.phrases import Phrase, Word, phrases_of, spelt

# Scores of a kind, from 0 to 1: the least that counts, and what being listed adds when a longer name is sorted.
LEAST_SCORE, LISTED_SCORE = 0.25, 0.5
# Another kind stays possible from this score on, and from this share of the best one.
LEAST_DOUBT, NEARLY = 0.15, 0.6
# Text encoders of image models read fewer words than this, and it bounds the time.
MOST_PHRASES = 40
FRAMES = {"picture", "group", "medium", "body", "vessel"}


@dataclass
class Reading:
    spelling: str
    phrases: list[Phrase]
    embeddings: dict[str, Tensor] = field(default_factory=dict)
    """Of each word's stem and each phrase's name. There are none without a text model."""

    @property
    def words(self) -> list[Word]:
        return [word for phrase in self.phrases for word in phrase.words]

    @cached_property
    def subjects(self) -> list[Phrase]:
        """The phrases that may name something in the picture, which "a photo" and "a flock" do not before "of"."""
        named = [phrase for phrase in self.phrases if not (phrase.before_of and phrase.words[-1].kinds & FRAMES)]
        things = [phrase for phrase in named if phrase.head.has("thing") or not phrase.head.kinds]
        sure = [phrase for phrase in things if phrase.head.listed and "picture" not in phrase.head.kinds]

        def is_tag(phrase: Phrase) -> bool:
            """A word on style, as in "a bowl of ramen, portrait, artgerm"."""
            if "picture" in phrase.head.kinds:
                return phrase is not things[0] or any(lexicon().acts(one.head.kinds) for one in sure)
            return phrase.lead[-1:] == [","] and not phrase.head.listed and things[0] in sure

        return [phrase for phrase in things if not is_tag(phrase)] or named

    def likeness(self, text: str, other: Reading, its_text: str) -> float:
        if text == its_text or not self.embeddings:
            return float(text == its_text)
        return float(self.embeddings[text] @ other.embeddings[its_text])


def sort(word: Word, scores: dict[str, float], acts: bool) -> None:
    """Give a word the kind that scores best. `acts` says that a verb follows it."""
    scores = {name: score for name, score in scores.items() if word.capital or not lexicon().kinds[name].proper}
    best = max(scores, key=scores.__getitem__)
    word.kinds = frozenset({best} if scores[best] >= LEAST_SCORE else ())
    # Most listed words are people, so any word scores a little as one. That counts only if it takes a verb.
    least = max(LEAST_DOUBT, NEARLY * scores[best])
    word.maybe = frozenset(name for name, score in scores.items() if score >= least and (acts or name != "person"))


def sort_head(phrase: Phrase, embeddings: dict[str, Tensor], meanings: Meanings) -> None:
    """The nouns before a head help to tell what it is, as in "house martin" and "tower crane"."""
    head = phrase.head
    whole, alone = (meanings.scores(embeddings[text]) for text in (phrase.name, head.stem))
    if head.listed:
        scores = {name: score + LISTED_SCORE * (name in head.kinds) for name, score in whole.items()}
    else:
        scores = {name: (score + alone[name]) / 2 for name, score in whole.items()}
    # A bird feeder is no bird, though its name sounds of birds.
    for name in {name for word in phrase.modifiers if word.listed for name in word.kinds} & scores.keys() - head.kinds:
        scores[name] = min(scores[name], alone[name])
    alone_a_thing = lexicon().having("thing", head.kinds | head.maybe)
    actors = [word for word in phrase.modifiers if word.listed and lexicon().acts(word.kinds)]
    if actors and not head.listed and head.kinds and not alone_a_thing:
        # It was no noun: "a gull aloft".
        phrase.head, phrase.name = actors[-1], actors[-1].stem
    else:
        sort(head, scores, phrase.before_verb)


def follow_context(phrase: Phrase, served: bool) -> None:
    """A roast duck and a plate of duck are food, and a Ford Ranger is a car."""
    head, before = phrase.head, {name for word in phrase.modifiers for name in word.kinds}
    cooked = served or "way of cooking" in before
    if cooked and lexicon().acts(head.kinds) and not (head.listed and "person" in head.wider_kinds):
        head.kinds, head.maybe = frozenset({"food"}), frozenset()
    elif "make of car" in before and (head.capital or not head.listed):
        head.kinds = frozenset({"make of car"})


def without_credits(phrases: list[Phrase]) -> list[Phrase]:
    """An artist who is named for a style is not in the picture."""
    shown, credit = phrases[:1], False
    for before, phrase in pairwise(phrases):
        if phrase.lead[-1:] == ["by"]:
            named = phrase.head.capital and not any("place" in word.wider_kinds for word in phrase.words)
            credit = named or "," in phrase.lead or bool(before.head.kinds & {"picture", "medium"})
        elif phrase.lead[-1:] in ([","], ["and"]):
            credit &= not phrase.head.listed
        else:
            credit = before.words[-1].text == "style" and before.before_of
        if not credit:
            shown.append(phrase)
    return shown


def read(text: str, meanings: Meanings | None) -> Reading:
    reading = Reading(spelt(text), without_credits(phrases_of(text)[:MOST_PHRASES]))
    if meanings:
        reading.embeddings = meanings.of([word.stem for word in reading.words] + [one.name for one in reading.phrases])
    served = False
    for phrase in reading.phrases:
        for word in (word for word in phrase.words if not word.kinds):
            if meanings:
                sort(word, meanings.scores(reading.embeddings[word.stem]), phrase.before_verb)
            else:
                word.kinds = lexicon().by_pattern(word.text, closed=False)
        closed = any(lexicon().kinds[name].closed for name in phrase.head.kinds)
        if meanings and phrase.name != phrase.head.stem and not closed:
            sort_head(phrase, reading.embeddings, meanings)
        follow_context(phrase, served)
        served = phrase.before_of and "vessel" in phrase.head.kinds
    return reading
