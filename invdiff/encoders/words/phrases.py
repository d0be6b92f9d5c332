"""Cutting an English prompt into noun phrases, by its small words and the endings of the others."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

from invdiff.encoders.words.lexicon import Role, lexicon, singulars

ARTICLES = {"a", "an", "one", "each", "every", "this", "another"}
COUNTS = {"one", "two", "three", "four", "five"}
DETERMINERS = ARTICLES | COUNTS | {"the", "some", "several", "many", "few", "all", "these"}
OWNERS = {"its", "their", "my", "our", "your"}
WHERE = {
    *("on", "in", "at", "by", "near", "under", "over", "above", "below", "beneath", "among", "amid", "amongst"),
    *("beside", "across", "along", "through", "against", "atop", "upon", "onto", "into", "behind", "between", "next"),
    *("to", "from", "off", "around", "past", "towards", "toward", "within", "underneath", "alongside"),
}
SAME = {",", "is", "are", "was", "were", "be", "being", "as", "named", "called", "turned"}
ABSENT = {"no", "without", "for", "like", "not"}
OTHERS = {
    *("of", "with", "and", "or", "but", "out", "up", "down", "about", "during", "after", "before", "while", "when"),
    *("where", "who", "whose", "which", "that", "has", "have", "had", "it", "they", "them", "very", "too", "just"),
    *("there", "i", "me", "please", "what", "so", "than", "well", "almost", "nearly", "barely", "only"),
}
SMALL_WORDS = DETERMINERS | OWNERS | WHERE | SAME | ABSENT | OTHERS
# A word with the hyphen before it and its possessive, or a stop. Weights such as (word:1.2) are passed over.
TOKEN = re.compile(
    r":\s*\d*\.?\d+|((?<=\w)-)?([^\W_]+)('s\b|(?<=s)'(?!\w))?|([,.;:!?|\n—–]|\s-\s|(?<=\w\s)\((?=\w+\)))"
)
ADJECTIVE = re.compile(r".{2,}(ly|ed|ing|ous|ful|ive|less|able|ish)|\d+")


@dataclass(eq=False)
class Word:
    text: str
    stem: str
    """The form in which it is listed."""
    kinds: frozenset[str] = frozenset()
    listed: bool = False
    capital: bool = False
    hyphenated: bool = False
    """To the word before it."""
    possessive: bool = False
    maybe: frozenset[str] = frozenset()
    """Kinds that the text model finds nearly as likely as the one that it chose."""

    def has(self, role: Role) -> bool:
        return bool(lexicon().having(role, self.kinds))

    @property
    def wider_kinds(self) -> frozenset[str]:
        return lexicon().widened(self.kinds)

    @property
    def forms(self) -> set[str]:
        return {self.text, self.stem, *(() if self.listed else singulars(self.text))}

    @property
    def may_be_noun(self) -> bool:
        return self.has("thing") if self.kinds else not ADJECTIVE.fullmatch(self.text)


@dataclass(eq=False)
class Phrase:
    lead: list[str] = field(default_factory=list)
    """The small words, the stops and the verb that come before its own words."""
    words: list[Word] = field(default_factory=list)
    before_of: bool = False
    before_verb: bool = False
    head: Word = field(init=False)
    """What the phrase is of: "truck" in "shiny fire truck photo"."""
    name: str = field(init=False)
    """The head, with the nouns before it: "fire truck"."""

    def closed(self) -> Phrase:
        nouns = [word for word in self.words if word.may_be_noun]
        # A nurse's portrait and a nurse's hands both show a nurse.
        showing = {"picture", "body"} if any(word.possessive for word in nouns) else {"picture"}
        self.head = ([word for word in nouns if not word.kinds & showing] or nouns or self.words)[-1]
        naming = [word for word in self.modifiers if not word.kinds or word.has("thing") or "notion" in word.kinds]
        self.name = " ".join(word.stem for word in (*[one for one in naming if not one.has("trait")][-2:], self.head))
        return self

    @property
    def naming_words(self) -> list[str]:
        """`name`, as the prompt has it."""
        words = [*self.modifiers, self.head]
        first = next((place for place, word in enumerate(words) if word.stem in self.name), -1)
        return [part for word in words[first:] for part in word.text.split()]

    @property
    def modifiers(self) -> list[Word]:
        return list(takewhile(lambda word: word is not self.head, self.words))

    def led_by(self, words: set[str]) -> bool:
        return not words.isdisjoint(self.lead)

    @property
    def link(self) -> str:
        """What joins it to the phrase before."""
        return next((word for word in reversed(self.lead) if word not in DETERMINERS), "")

    @property
    def renames(self) -> bool:
        """Whether it may be another name for what came before: "a nurse who is a man", "a teacher and mother"."""
        return self.link in SAME or self.lead == ["and"]


def words_of(text: str) -> Iterator[Word]:
    """A listed phrase, such as "golden hour", is one word, and every stop is a comma."""
    plain = "".join(one for one in unicodedata.normalize("NFKD", text) if not unicodedata.combining(one))
    tokens = [token for token in TOKEN.finditer(plain.replace("’", "'")) if token[2] or token[4]]
    texts, start = [(token[2] or ",").lower() for token in tokens], 0
    while start < len(tokens):
        for end in range(min(start + lexicon().longest, len(tokens)), start, -1):
            if entry := lexicon().entry(joined := " ".join(texts[start:end])):
                break
        stem, kinds = entry or (joined, lexicon().by_pattern(joined, closed=True))
        first, last = tokens[start], tokens[end - 1]
        yield Word(joined, stem, kinds, bool(entry), (first[2] or "")[:1].isupper(), bool(first[1]), bool(last[3]))
        start = end


def spelt(text: str) -> str:
    """The same for two texts that differ only in case, spacing and the stops at their ends."""
    return " ".join(word.text for word in words_of(text)).strip(", ") or text.strip()


def is_verb(word: Word, phrase: Phrase, last: Word, then: str) -> bool:
    """Whether `word` is a verb or an adverb that ends `phrase`. `last` comes before `then`, the next small word."""
    before = phrase.words[-1]
    if word.hyphenated or before.possessive or not before.may_be_noun or before.has("trait"):
        return False
    acts = lexicon().acts(before.kinds)
    if not acts and last is not word and lexicon().acts(last.kinds) and last.text == last.stem:
        return False  # "snow covered van", "school physics teacher"
    if word is last and then in DETERMINERS and not lexicon().acts(word.kinds):
        return True  # It has an object.
    noun = lexicon().acts(word.kinds) if acts else word.has("thing") or (word.has("scene") and before.listed)
    if word.text.endswith(("ing", "ed", "ly")) and not noun:
        return True
    if ("action" in word.kinds and not word.has("thing")) or (acts and word.kinds & {"action", "place"}):
        return True
    if singulars(word.text) and word.text.endswith("s") and word.text not in lexicon().listed:
        return phrase.led_by(ARTICLES) or (acts and not word.has("thing"))
    return acts and before.text != before.stem and not before.possessive and not lexicon().acts(last.kinds)


def phrases_of(text: str) -> list[Phrase]:
    words, phrases = list(words_of(text)), [Phrase()]
    texts = [word.text for word in words] + [""]
    hyphenated = [word.hyphenated for word in words] + [False]
    small = [
        word.text in SMALL_WORDS and not (hyphenated[at] or hyphenated[at + 1]) for at, word in enumerate(words)
    ] + [True]
    # A number that counts nothing is a noun: "the digit four".
    for at, word in enumerate(words):
        small[at] &= not (word.text in COUNTS and texts[at + 1] in ("", ",", *WHERE))
    for at, word in enumerate(words):
        phrase = phrases[-1]
        if small[at]:
            # "a tall, elderly nurse", "red and white vans"
            opens = phrase.led_by(DETERMINERS) or len(phrases) == 1 or phrase.link == "of"
            describes = all(one.has("trait") or not one.may_be_noun for one in phrase.words)
            if word.text in (",", "and", "or") and phrase.words and opens and describes and not small[at + 1]:
                continue
            if phrase.words:
                phrase.before_of = word.text == "of"
                # In "with boys and girls", "with" leads both.
                carried = word.text == "and" and phrase.link not in {*SAME, "of"}
                phrases.append(Phrase(list(phrase.lead) if carried and phrase.link else []))
            phrases[-1].lead.append(word.text)
        elif phrase.words and is_verb(word, phrase, words[(end := small.index(True, at)) - 1], texts[end]):
            phrase.before_verb = True
            kinds = word.kinds - lexicon().having("thing", word.kinds) or frozenset({"action"})
            word.kinds = word.kinds if "place" in word.kinds else kinds
            phrases += [Phrase([word.text], [word]), Phrase([word.text])]
        elif phrase.words and "pronoun" in word.kinds:
            phrases.append(Phrase([word.text], [word]))
        elif word.text not in SMALL_WORDS or not (hyphenated[at] or hyphenated[at + 1]):
            phrase.words.append(word)
    return [phrase.closed() for phrase in phrases if phrase.words]
