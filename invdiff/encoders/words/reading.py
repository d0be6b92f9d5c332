"""A prompt's phrases, with a kind for each word that the lexicon or the text model knows."""

from dataclasses import dataclass, field

from torch import Tensor

from invdiff.encoders.words.lexicon import lexicon
from invdiff.encoders.words.meanings import Meanings
from invdiff.encoders.words.phrases import Phrase, Word, phrases_of

# Scores of a kind, from 0 to 1: the least that counts, and what being listed adds when a longer name is sorted.
LEAST_SCORE, LISTED_SCORE = 0.25, 0.5
# Text encoders of image models read fewer words than this, and it bounds the time.
MOST_PHRASES = 40


@dataclass
class Reading:
    phrases: list[Phrase]
    embeddings: dict[str, Tensor] = field(default_factory=dict)
    """Of each word's stem and each phrase's name. There are none without a text model."""

    @property
    def words(self) -> list[Word]:
        return [word for phrase in self.phrases for word in phrase.words]

    @property
    def subjects(self) -> list[Phrase]:
        """The phrases that may name something in the picture, which "a photo" and "a flock" do not before "of"."""
        after = [phrase.lead[:1] for phrase in self.phrases[1:]] + [[]]
        named = [
            phrase
            for phrase, lead in zip(self.phrases, after, strict=False)
            if not (lead == ["of"] and phrase.words[-1].kinds & {"picture", "group", "medium", "body"})
        ]
        things = [phrase for phrase in named if phrase.head.has("thing") or not phrase.head.kinds]
        return sorted(things, key=lambda phrase: "picture" in phrase.head.kinds) or named

    def likeness(self, text: str, other: "Reading", its_text: str) -> float:
        if text == its_text or not self.embeddings:
            return float(text == its_text)
        return float(self.embeddings[text] @ other.embeddings[its_text])


def likeliest(scores: dict[str, float], word: Word) -> frozenset[str]:
    allowed = [name for name in scores if word.capital or not lexicon().kinds[name].proper]
    best = max(allowed, key=scores.__getitem__)
    return frozenset({best} if scores[best] >= LEAST_SCORE else ())


def read(text: str, meanings: Meanings | None) -> Reading:
    reading = Reading(phrases_of(text)[:MOST_PHRASES])
    unknown = [word for word in reading.words if not word.kinds]
    if meanings is None:
        for word in unknown:
            word.kinds = lexicon().by_pattern(word.text, closed=False)
        return reading
    reading.embeddings = meanings.of([word.stem for word in reading.words] + [one.name for one in reading.phrases])
    for word in unknown:
        word.kinds = likeliest(meanings.scores(reading.embeddings[word.stem]), word)
    for phrase in reading.phrases:
        head = phrase.head
        if phrase.name != head.stem and not any(lexicon().kinds[name].closed for name in head.kinds):
            # The nouns before a head can change what it is: "roast duck", "house martin".
            whole, alone = (meanings.scores(reading.embeddings[one]) for one in (phrase.name, head.stem))
            own = {name: LISTED_SCORE * (name in head.kinds if head.listed else alone[name]) for name in whole}
            head.kinds = likeliest({name: whole[name] + own[name] for name in whole}, head)
    return reading
