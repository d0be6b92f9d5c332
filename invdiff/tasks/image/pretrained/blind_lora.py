"""A LoRA guide as one stock file for all environments."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from invdiff.backbones.pretrained.guides import LoraGuide
from invdiff.method.calibration import LEAST_GAIN
from invdiff.method.sampling import Sampler
from invdiff.method.trials import Observer, Trial

SCALES = (1.0, 1.1, 1.25)


def lora_of(sampler: Sampler) -> LoraGuide | None:
    guide = sampler.guidance.guide if sampler.guidance else None
    return guide if isinstance(guide, LoraGuide) else None


@contextmanager
def as_exported(sampler: Sampler, scale: float) -> Iterator[Sampler]:
    """The one file of a LoRA guide that is told no environment."""
    lora = lora_of(sampler)
    assert lora and sampler.guidance
    with lora.as_exported(scale):
        yield replace(sampler, guidance=sampler.guidance.adjusted(delta=1.0, lowest_level=0.0))


def best_scale(sampler: Sampler, observer: Observer, seed: int) -> float:
    """The weakest scale that a stronger one does not clearly beat."""
    assert sampler.guidance
    chosen, best = SCALES[0], float("-inf")
    for scale in SCALES:
        with as_exported(sampler, scale) as exported:
            trial = Trial.run(exported, observer, sampler.guidance.config, seed)
        if trial.fidelity - trial.imbalance < best + LEAST_GAIN:
            break
        chosen, best = scale, trial.fidelity - trial.imbalance
    return chosen
