"""Tests that a change of style leaves an image's label true. Colour or grain can be the very thing that it names."""

from scipy.stats import binomtest
from torch import Tensor

from invdiff.augment.conflicts import is_aligned
from invdiff.augment.survey import Survey
from invdiff.data import hold_out
from invdiff.data.shares import even_weights
from invdiff.engine.hardware import seeded
from invdiff.method.classifier import train_classifier

SIGNIFICANCE = 0.01


def beats(right: Tensor, share: float) -> bool:
    """Whether more of `right` [N] are true than `share` and luck would explain."""
    return len(right) > 0 and binomtest(int(right.sum()), len(right), share, "greater").pvalue < SIGNIFICANCE


def loses_labels(survey: Survey, images: Tensor, classes: Tensor) -> bool:
    """Whether a classifier that knows real exceptions finds the right class under half as often in `images`."""
    base, data, known = survey.run.sampler.base, survey.data, survey.known
    if known is None:
        return False  # With no shortcut found, most apparent exceptions are aligned images that a classifier mistook.
    usual = is_aligned(data.prompts, known).long()
    held = hold_out(2 * data.prompts + usual, survey.seed, 0.5) & (usual == 0) & ~survey.conflicts.aligned
    if not held.any():
        return False
    weights = even_weights(data.prompts, usual[:, None]) * ~held
    with seeded(survey.seed):
        judge = train_classifier(
            base, data.perceived, data.prompts[:, None], [data.prompt_count], weights, survey.journal
        )

    def recognised(perceived: Tensor, classes: Tensor) -> Tensor:
        return judge.label(judge.features(perceived))[:, 0] == classes

    share = float(recognised(base.perceive(images), classes).float().mean())
    return beats(recognised(data[held].perceived, data.prompts[held]), min(1, 2 * share))
