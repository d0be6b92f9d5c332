"""Naming what a model draws, and asking it for something else, in words."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from PIL import Image
from torch import Tensor

from invdiff.backbones.pretrained.model import Pretrained
from invdiff.data.environments import Candidate, Environments, Finding
from invdiff.data.pixels import to_pictures
from invdiff.encoders.words.catalogue import Catalogue
from invdiff.encoders.words.vocabulary import FALSE_WORDS, Vocabulary
from invdiff.environments.named import line_between
from invdiff.method.trials import Observer, Seen
from invdiff.method.wordings import wordings_of
from invdiff.runs.image_folder import file_name
from invdiff.tasks.image.looking import content_key


def named_factors(environments: Environments) -> list[Candidate]:
    """What is to be balanced, if words named all of it."""
    by_source = {one.finding.subject: one for one in environments.candidates if one.finding.origin == "words"}
    sources = [factor.source for factor in environments.factors]
    return [by_source[source] for source in sources] if by_source.keys() >= set(sources) else []


def wordings_for(finding: Finding, catalogue: Catalogue) -> list[list[str]]:
    entry = catalogue.entries.get(finding.name.lower())
    adjectives = entry.adjectives if entry else {}
    return [wordings_of(value, adjectives.get(value.split(" or ")[0])) for value in finding.values]


class WordsObserver(Observer):
    """It reads pictures as the audit did. `embeddings` [N, D] are of the audit's, and `numbers` [N] their prompts."""

    def __init__(
        self,
        base: Pretrained,
        vocabulary: Vocabulary,
        findings: Sequence[Finding],
        prompts: Sequence[str],
        embeddings: Tensor,
        numbers: Tensor,
    ) -> None:
        self.base, self.encoder, catalogue = base, vocabulary.encoder, vocabulary.catalogue
        requests = [f"{one.name}={'|'.join(one.values)}" for one in findings]
        self.asked = Vocabulary(self.encoder, catalogue, requests).reader(embeddings)
        self.lines = {name: line_between(scores) for name, scores in self.asked(embeddings).items()}

        # What cannot go with every subject, such as a beard, rightly follows a guide.
        whole = Vocabulary(self.encoder, catalogue) if vocabulary.requested else vocabulary
        balanced = {one.name.lower() for one in findings}
        shown = whole.read(embeddings, numbers, [""] * len(numbers))[0]
        self.watched = {one.name: one.values for one in shown if one.any_prompt and one.name.lower() not in balanced}
        self.others = whole.reader(embeddings)

        self.meanings = self.encoder.clip.scale * self.encoder.texts(prompts)
        fits = self._fit(embeddings, numbers)
        self.usual_fit = torch.stack([fits[numbers == prompt].median() for prompt in range(len(prompts))])

    def _fit(self, embeddings: Tensor, prompts: Tensor) -> Tensor:
        return (embeddings * self.meanings[prompts]).sum(1)

    def _embed(self, samples: Tensor) -> Tensor:
        # Through files, so that the cache knows the audit's pictures, and those of a fit that was stopped.
        with TemporaryDirectory() as folder:
            paths = [Path(folder, file_name(number)) for number in range(len(samples))]
            pictures = (one for batch in samples.split(self.base.budget.sampling_batch) for one in self._shown(batch))
            for picture, path in zip(pictures, paths, strict=True):
                picture.save(path)
            return self.encoder.pictures(paths, list(map(content_key, paths)))

    def _shown(self, samples: Tensor) -> Sequence[Image.Image]:
        return to_pictures(self.base.screened(self.base.decode(samples)))

    def _values(self, embeddings: Tensor) -> Mapping[str, Tensor]:
        scores = self.others(embeddings)
        return {
            f"{name} '{value}'": scores[name].argmax(1) == index
            for name, values in self.watched.items()
            for index, value in enumerate(values)
        }

    def see(self, samples: Tensor, prompts: Tensor) -> Seen:
        embeddings = self._embed(samples)
        environments = [self.lines[name](scores).argmax(1) for name, scores in self.asked(embeddings).items()]
        faithful = self._fit(embeddings, prompts) > self.usual_fit[prompts] - FALSE_WORDS
        return Seen(torch.stack(environments, dim=1), faithful, self._values(embeddings))
