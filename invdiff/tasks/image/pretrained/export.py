"""A guide as stock LoRA files, which act at every noise level and need no invdiff."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import product
from pathlib import Path

import torch

from invdiff.backbones.pretrained.guides import AdapterGuide, LoraGuide
from invdiff.method.calibration import LEAST_GAIN, Trial
from invdiff.method.classifier import Classifier
from invdiff.method.guidance import Guidance
from invdiff.method.sampling import Sampler

SCALES = (1.0, 1.1, 1.25)


def write_loras(guidance: Guidance, folder: Path) -> dict[tuple[int, ...], str]:
    """Write a file for each environment, or each combination of the factors', and give their names.

    A guide that is no LoRA has none. Δ becomes the LoRA's scale, which is exact only where it is 1.
    """
    config, names = guidance.config, {}
    if isinstance(guidance.guide, AdapterGuide):
        for environments in product(*map(range, config.environment_counts)):
            names[environments] = name = f"environment-{'-'.join(map(str, environments))}.safetensors"
            guidance.guide.export(folder / name, config.codes(torch.tensor([environments]))[0], config.delta)
    return names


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


def best_scale(sampler: Sampler, judge: Classifier, seed: int) -> float:
    """The weakest scale that a stronger one does not clearly beat."""
    assert sampler.guidance
    chosen, best = SCALES[0], float("-inf")
    for scale in SCALES:
        with as_exported(sampler, scale) as exported:
            trial = Trial.run(exported, judge, sampler.guidance.config, seed)
        if trial.fidelity - trial.imbalance < best + LEAST_GAIN:
            break
        chosen, best = scale, trial.fidelity - trial.imbalance
    return chosen
