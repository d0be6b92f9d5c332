"""The one sampling loop, for every backbone without a pipeline of its own."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from invdiff.data import Dataset
from invdiff.denoiser import Denoiser
from invdiff.engine.hardware import seed_for, seeded
from invdiff.engine.journal import NO_JOURNAL, Journal
from invdiff.engine.processes import one_each, rounds
from invdiff.engine.progress import track
from invdiff.engine.storage import collect
from invdiff.errors import InvdiffError
from invdiff.method.guidance import Guidance
from invdiff.settings.method import Settings


def denoise(
    base: Denoiser, predict: Callable[[Tensor, Tensor], Tensor], noise: Tensor, scheduler: Any = None, **options: Any
) -> Tensor:
    """Follow `predict(noisy, level)` from `noise` down to samples, by the base's own scheduler or another."""
    if scheduler is None:
        scheduler, options = base.scheduler(), base.step_options()
    # Flow schedulers scale nothing, and count their timesteps from 1.
    flow = not hasattr(scheduler, "scale_model_input")
    noisy = noise if flow else noise * scheduler.init_noise_sigma
    for timestep in scheduler.timesteps:
        level = noisy.new_full((len(noisy),), (float(timestep) + (not flow)) / scheduler.config.num_train_timesteps)
        prediction = predict(noisy if flow else scheduler.scale_model_input(noisy, timestep), level)
        noisy = scheduler.step(base.for_scheduler(prediction, level), timestep, noisy, **options).prev_sample
    return noisy


@dataclass(frozen=True)
class Sampler:
    """A base model, its guide if it has one, and the condition [prompts, ...] of each prompt."""

    base: Denoiser
    shape: torch.Size
    bank: Tensor
    guidance_scale: float = 1.0
    """Up to 1, as in diffusers, only the conditional prediction is used."""
    guidance: Guidance | None = None
    pool: Dataset | None = None
    """Where a prompt's conditions vary: its k-th sample takes the condition of its k-th row here."""
    journal: Journal = NO_JOURNAL

    def __post_init__(self) -> None:
        if self.guidance_scale > 1 and self.base.null_conditions(self.bank) is None:
            raise InvdiffError("This backbone has no empty condition, so its guidance scale must be at most 1.")

    def unguided(self) -> Sampler:
        return replace(self, guidance=None)

    def each_prompt(self, count: int) -> Tensor:
        return torch.arange(len(self.bank)).repeat_interleave(count)

    def trial_prompts(self, total: int, kept: Sequence[int] = (), each: int | None = None) -> Tensor:
        """About `total` prompt numbers to measure on, from as many prompts as the backbone's budget allows."""
        prompts = torch.tensor([prompt for prompt in range(len(self.bank)) if prompt not in kept])
        places = torch.linspace(0, len(prompts) - 1, min(len(prompts), self.base.budget.most_trial_prompts))
        each = each or max(self.base.budget.least_for_a_prompt, total // len(places))
        return prompts[places.round().long()].repeat_interleave(each)

    def conditions_of(self, prompts: Tensor) -> Tensor:
        conditions = self.bank[prompts]
        if self.pool is not None:
            for prompt in prompts.unique():
                rows, asked = (self.pool.prompts == prompt).nonzero()[:, 0], prompts == prompt
                conditions[asked] = self.pool.conditions[rows[torch.arange(int(asked.sum())) % len(rows)]]
        return conditions

    def sample(
        self, prompts: Tensor, seed: int, conditions: Tensor | None = None, environments: Tensor | None = None
    ) -> Tensor:
        """One sample for each prompt number. A seed gives the same noise with and without a guide.

        The guide is asked for `environments` [N, factors], or else for a draw by its shares.
        """
        return collect(([batch] for batch in self.batches(prompts, seed, conditions, environments)), len(prompts))[0]

    def batches(
        self, prompts: Tensor, seed: int, conditions: Tensor | None = None, environments: Tensor | None = None
    ) -> Iterator[Tensor]:
        """`sample`, a part at a time."""
        given = self.conditions_of(prompts) if conditions is None else conditions
        if len(given) != len(prompts):
            raise InvdiffError(f"There are {len(prompts)} prompt numbers but {len(given)} conditions.")
        if environments is None:
            environments = self.guidance.draw_environments(prompts, seed) if self.guidance else prompts[:, None]
        size, device = self.base.budget.sampling_batch, self.base.device

        @torch.no_grad()
        def batch(start: int) -> Tensor:
            rows = slice(start, start + size)
            # A seed for each batch makes it the same whichever process draws it, and whenever.
            with seeded(seed_for(seed, start) if start else seed):
                return self._denoise(given[rows].to(device), environments[rows].to(device)).float().cpu()

        def together(starts: Sequence[int]) -> Tensor:
            samples = torch.cat(one_each(batch, starts))
            if not samples.isfinite().all():
                raise InvdiffError("The model's samples are not finite. Try a lower --delta or --guidance-scale.")
            return samples

        self.journal.depend_on(given, prompts, environments, seed, size, self.guidance_scale)
        self.journal.depend_on(self.guidance and self.guidance.config)
        for starts in track(rounds(range(0, len(prompts), size)), "Sampling"):
            yield self.journal.remembered(partial(together, starts))

    def _predict(self, noisy: Tensor, level: Tensor, conditions: Tensor, environments: Tensor) -> Tensor:
        if self.guidance is None:
            return self.base.predict(noisy, level, conditions)
        return self.guidance.predict(noisy, level, conditions, environments)

    def _denoise(self, conditions: Tensor, environments: Tensor) -> Tensor:
        empty = self.base.null_conditions(conditions) if self.guidance_scale > 1 else None

        def predict(noisy: Tensor, level: Tensor) -> Tensor:
            if empty is None:
                return self._predict(noisy, level, conditions, environments)
            # Both sides get the same environment, so that the scale amplifies the prompt alone.
            pairs = ((noisy, noisy), (level, level), (empty, conditions), (environments, environments))
            unprompted, prediction = self._predict(*map(torch.cat, pairs)).chunk(2)
            return unprompted.lerp(prediction, self.guidance_scale)

        return denoise(self.base, predict, torch.randn(len(conditions), *self.shape, device=self.base.device))


def base_sampler(base: Denoiser, data: Dataset, settings: Settings, journal: Journal = NO_JOURNAL) -> Sampler:
    bank = data.condition_bank()
    varied = data.bank is None and not torch.equal(bank[data.prompts], data.conditions)
    return Sampler(
        base, data.samples.shape[1:], bank, settings.guidance_scale, pool=data if varied else None, journal=journal
    )
