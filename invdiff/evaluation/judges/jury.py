"""The judges that an evaluation asked for, who all look at each sample while it is decoded."""

from collections.abc import Sequence

import torch
from torch import Tensor

from invdiff.data import Dataset
from invdiff.data.examples import NO_PROMPT, Examples
from invdiff.data.pixels import as_saved
from invdiff.engine.batches import shared_out
from invdiff.errors import InvdiffError
from invdiff.evaluation.figures import Metric
from invdiff.evaluation.judges.attributes import AttributeClassifier
from invdiff.evaluation.judges.judge import IMAGES_AT_ONCE, Judge, Subject
from invdiff.evaluation.judges.real_images import RealImages, reference_paths
from invdiff.evaluation.judges.realism import RealismJudge, check_enough
from invdiff.evaluation.judges.texts import TextJudge
from invdiff.settings.judging import Judging


class Jury:
    """Everything is loaded at once, so that a fault shows before any sampling."""

    def __init__(self, subject: Subject, judging: Judging, num: int | None) -> None:
        if judging.clip_t and subject.prompts == [NO_PROMPT]:
            raise InvdiffError("This model takes no prompts, so it has no CLIP-T.")
        if judging.fid and num is not None:
            check_enough(num, "samples a prompt (--num)")
        reference = reference_paths(judging.reference, subject.preset) if judging.reference else None
        self.decode = subject.decode
        self.judges: list[Judge] = []
        if judging.classifier:
            classifier = AttributeClassifier.load(judging.classifier, judging.classifier_features)
            classifier.warn_if_larger(subject.side)
            self.judges.append(classifier)
        if judging.clip_t or judging.zero_shot:
            self.judges.append(TextJudge(judging, subject.prompts))
        if judging.fid:
            self.judges.append(RealismJudge(judging.fid, RealImages(subject, reference)))

    def _look(self, samples: Tensor) -> list[Tensor]:
        images = as_saved(self.decode(samples))
        return [judge.see(images) for judge in self.judges]

    def _see(self, drawn: Dataset) -> list[Tensor]:
        batches = shared_out(self._look, drawn.samples.split(IMAGES_AT_ONCE), "Judging samples")
        return [torch.cat(parts) for parts in zip(*batches, strict=True)]

    def __call__(self, drawn: Sequence[Dataset], examples: Examples) -> dict[str, Metric]:
        metrics: dict[str, Metric] = {}
        if self.judges:
            before = self._see(drawn[0])
            after = before if drawn[1] is drawn[0] else self._see(drawn[1])
            for judge, *seen in zip(self.judges, before, after, strict=True):
                metrics |= judge.score(seen, [one.prompts for one in drawn], examples)
        return metrics
