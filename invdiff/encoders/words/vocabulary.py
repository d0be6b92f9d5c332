"""Reading the catalogue's attributes, or the user's own, off pictures' embeddings."""

import logging
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.data.examples import numbered
from invdiff.encoders.words.catalogue import SUBJECT, Catalogue, Entry
from invdiff.encoders.words.encoder import Encoder
from invdiff.environments import Attribute
from invdiff.environments.mixture import SMALLEST_GROUP
from invdiff.errors import InvdiffError, some_of

# In nats. Words that are true of a picture raise its score, and a mark such as a watermark must do so clearly.
PLAIN_ADVANTAGE = 1.5
# Under this share of a prompt's pictures, those that seem to show the subject are mostly misread.
LEAST_SHOWING = 1 / 3
# In nats: how far words that are false of a picture lower its score.
FALSE_WORDS = 3.5
SAME_MEANING = 0.995
SUBJECTS = [
    f"a photo of {noun}"
    for noun in ("a person", "an animal", "a bird", "a vehicle", "an object", "food", "a plant", "a place", "a room")
]

log = logging.getLogger(__name__)


class Vocabulary:
    """Making one embeds the words, and checks those that the user has `requested`."""

    def __init__(self, encoder: Encoder, catalogue: Catalogue, requested: Sequence[str] = ()) -> None:
        self.encoder, self.catalogue, self.requested = encoder, catalogue, bool(requested)
        own = [(name, entry, {value: [value] for value in entry.values}) for name, entry in catalogue.entries.items()]
        self.entries: Sequence[tuple[str, Entry, Mapping[str, Sequence[str]]]] = (
            list(map(catalogue.named, requested)) or own
        )
        self._embed_words("a photo")
        for name, entry, _ in self.entries if requested else ():
            for first, second in combinations(entry.values, 2):
                if self._alike(entry, first, second):
                    raise InvdiffError(
                        f"The encoder cannot tell {first!r} from {second!r} in '{name}'. "
                        "Describe how each looks, in a few English words."
                    )
        # What the encoder cannot see must not count as looked for.
        unseen = [
            name for name, one, _ in self.entries if all(self._alike(one, *two) for two in combinations(one.values, 2))
        ]
        if unseen:
            log.warning(f"The encoder cannot tell the values apart in these, which are left out: {some_of(unseen)}.")
        self.entries = [one for one in self.entries if one[0] not in unseen]

    def _embed_words(self, subject: str) -> None:
        needs = [self.catalogue.needs[entry.needs] for _, entry, _ in self.entries if entry.needs]
        wordings = [one for _, entry, _ in self.entries for one in entry.values.values()]
        texts = sorted({text for one in (*wordings, *(need.yes + need.no for need in needs)) for text in one})
        meanings = self.encoder.texts([text.replace(SUBJECT, subject) for text in texts])
        self.meanings = dict(zip(texts, meanings, strict=True))

    def _of(self, texts: Sequence[str]) -> Tensor:
        return torch.stack([self.meanings[text] for text in texts])

    def _subject(self, embeddings: Tensor) -> str:
        """What most of the pictures are of. Beside it, "old" means a person's age and not a picture's."""
        return SUBJECTS[int((embeddings @ self.encoder.texts(SUBJECTS).T).argmax(1).mode().values)]

    def _alike(self, entry: Entry, first: str, second: str) -> bool:
        one, other = (self._of(entry.values[value]).mean(0) for value in (first, second))
        return float(F.cosine_similarity(one, other, dim=0)) > SAME_MEANING

    def _readings(self, embeddings: Tensor, entry: Entry, parts: Mapping[str, Sequence[str]]) -> Tensor:
        """[2, N, values]: by the odd wordings, and by the even ones."""

        def reading(value: str) -> Tensor:
            halves = torch.stack([self._of(entry.values[value][half::2]).mean(0) for half in (0, 1)])
            return self.encoder.clip.scale * halves @ embeddings.T + PLAIN_ADVANTAGE * (value == entry.plain)

        return torch.stack([torch.stack(list(map(reading, one))).logsumexp(0) for one in parts.values()], dim=2)

    def _shows(self, embeddings: Tensor, need: str, prompts: Tensor) -> Tensor:
        texts = self.catalogue.needs[need]
        yes, no = (
            (self.encoder.clip.scale * embeddings @ self._of(one).T).logsumexp(1) for one in (texts.yes, texts.no)
        )
        return (yes > no) & (prompts.bincount((yes > no).float()) >= LEAST_SHOWING * prompts.bincount())[prompts]

    def reader(self, like: Tensor) -> Callable[[Tensor], dict[str, Tensor]]:
        """From embeddings [N, D] of pictures `like` these, to each attribute's log-chances [N, values]."""
        self._embed_words(self._subject(like))
        return lambda embeddings: {
            name: self._readings(embeddings, entry, parts).mean(0).log_softmax(1) for name, entry, parts in self.entries
        }

    def read(
        self, embeddings: Tensor, prompts: Tensor, captions: Sequence[str]
    ) -> tuple[list[Attribute], dict[str, list[int]]]:
        """The attributes that apply to these pictures, and for each that captions state, the prompts that do."""
        self._embed_words(subject := self._subject(embeddings))
        bare = self.encoder.clip.scale * embeddings @ self.encoder.texts([subject])[0]
        texts, numbers = numbered(captions)
        needs = {entry.needs for _, entry, _ in self.entries if entry.needs}
        shows = {need: self._shows(embeddings, need, prompts) for need in needs}
        attributes, stating = [], {}
        for name, entry, parts in self.entries:
            applies = shows[entry.needs] if entry.needs else torch.ones(len(prompts), dtype=torch.bool)
            # Naming an attribute overrides this guess from words.
            stated = torch.tensor([not self.requested and bool(entry.statement.search(text)) for text in texts])[
                numbers
            ]
            counted = applies & ~stated
            if untested := set(prompts[applies].tolist()) - set(prompts[counted].tolist()):
                stating[name] = sorted(untested)
            # What is left of several prompts must still allow a comparison.
            if counted.sum() >= SMALLEST_GROUP and (not untested or len(prompts[counted].unique()) > 1):
                plain = list(parts).index(entry.plain) if entry.plain and entry.plain in parts else None
                readings, free = self._readings(embeddings, entry, parts), entry.any_prompt or self.requested
                in_templates = self.requested and SUBJECT in next(iter(entry.values.values()))[0]
                fitting = not in_templates or bool((bare - readings.mean(0).amax(1)).median() < FALSE_WORDS)
                attributes.append(
                    Attribute(
                        name, list(parts), readings, counted, plain, free, entry.of_people, self.requested, fitting
                    )
                )
            elif self.requested:
                raise InvdiffError(f"'{name}' does not apply to these pictures: they show no {entry.needs}.")
        return attributes, stating


def nearest_words(attributes: Sequence[Attribute], membership: Tensor) -> list[str]:
    """For groups [N, K], the values that stand out in each, from the attribute in which they differ most."""

    def contrast(attribute: Attribute) -> Tensor:
        chances = attribute.readings.softmax(2).mean(0) * attribute.counted[:, None]
        means = F.normalize(membership, p=1, dim=0).T @ chances
        return means - means.mean(0)

    if not attributes:
        return []
    best = max(attributes, key=lambda one: float(contrast(one).amax(1).mean()))
    suffix = ", as perceived by a model" if best.of_people else ""
    return [best.values[value] + suffix for value in contrast(best).argmax(1)]
