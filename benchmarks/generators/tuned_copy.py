"""Both baselines fine-tune the whole model."""

from invdiff.method.guidance import Guidance, GuideConfig


def trainable_copy(base):
    """A guide that replaces the base, and starts equal to it."""
    guidance = Guidance(base, GuideConfig(size=None, delta=1))
    guidance.guide.unfreeze()
    return guidance


def respond(guide, noisy, level, conditions):
    """The output of a guide that takes no environments."""
    return guide(noisy, level, conditions, level.new_zeros(len(level), 0))
