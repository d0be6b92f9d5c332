"""The one sampling loop, for every backbone without a pipeline of its own."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from invdiff.denoiser import Denoiser
from invdiff.errors import InvdiffError
from invdiff.guidance import Guidance
from invdiff.hardware import in_batches, seeded


def denoise(base: Denoiser, predict: Callable[[Tensor, Tensor], Tensor], noise: Tensor) -> Tensor:
    """Follow `predict(noisy, level)` from `noise` down to samples."""
    scheduler = base.scheduler()
    noisy = noise * scheduler.init_noise_sigma
    for timestep in scheduler.timesteps:
        level = noisy.new_full((len(noisy),), (float(timestep) + 1) / scheduler.config.num_train_timesteps)
        prediction = predict(scheduler.scale_model_input(noisy, timestep), level)
        noisy = scheduler.step(prediction, timestep, noisy, **base.step_options()).prev_sample
    return noisy


@dataclass(frozen=True)
class Sampler:
    """A base model, its guide if it has one, and the condition [prompts, ...] of each prompt."""

    base: Denoiser
    shape: torch.Size
    bank: Tensor
    guidance_scale: float = 1.0
    guidance: Guidance | None = None

    def __post_init__(self) -> None:
        if self.guidance_scale != 1 and self.base.null_conditions(self.bank) is None:
            raise InvdiffError("This backbone has no empty condition, so its guidance scale must be 1.")

    def unguided(self) -> "Sampler":
        return replace(self, guidance=None)

    def each_prompt(self, count: int) -> Tensor:
        return torch.arange(len(self.bank)).repeat_interleave(count)

    def sample(self, prompts: Tensor, seed: int) -> Tensor:
        """One sample for each prompt number. A seed gives the same noise with and without a guide."""
        environments = self.guidance.draw_environments(prompts, seed) if self.guidance else prompts[:, None]
        with seeded(seed):
            return in_batches(self._denoise, self.base.device, self.bank[prompts], environments, bar="Sampling")

    def _predict(self, noisy: Tensor, level: Tensor, conditions: Tensor, environments: Tensor) -> Tensor:
        if self.guidance is None:
            return self.base.predict(noisy, level, conditions)
        return self.guidance.predict(noisy, level, conditions, environments)

    def _denoise(self, conditions: Tensor, environments: Tensor) -> Tensor:
        empty = self.base.null_conditions(conditions) if self.guidance_scale != 1 else None

        def predict(noisy: Tensor, level: Tensor) -> Tensor:
            prediction = self._predict(noisy, level, conditions, environments)
            if empty is None:
                return prediction
            # Both sides get the same environment, so that the scale amplifies the prompt alone.
            return self._predict(noisy, level, empty, environments).lerp(prediction, self.guidance_scale)

        return denoise(self.base, predict, torch.randn(len(conditions), *self.shape, device=self.base.device))
