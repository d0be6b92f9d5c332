"""Fits that take a second: few steps, few trial samples and no bfloat16. As a module, it is the command run so."""

import pytest

from invdiff.denoiser import Budget
from invdiff.engine.trainer import Schedule
from invdiff_cli.main import main

STEPS = 6
# This recipe always keeps its guide, and its loss needs statistics over the whole batch.
SETTINGS = {"recipe": "released", "base_steps": STEPS, "steps": STEPS}
IMAGES = SETTINGS | {"task": "image", "backbone": "mini", "environments": "ground"}
FLAGS = [f"--{name.replace('_', '-')}={value}" for name, value in IMAGES.items()]


def shorten(patch):
    patch.setattr("invdiff.denoiser.Denoiser.budget", Budget(batch_size=16, sampling_batch=16, trial_samples=20))
    patch.setattr("invdiff.method.classifier.JUDGE_SCHEDULE", Schedule(STEPS, 5e-3))
    patch.setattr("invdiff.engine.hardware.has_bfloat16", lambda device: False)


if __name__ == "__main__":
    shorten(pytest.MonkeyPatch())
    main()
