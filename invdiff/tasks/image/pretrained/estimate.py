"""What a fit will cost, from a rehearsal of its steps on this machine."""

from collections.abc import Callable
from time import perf_counter

import psutil
import torch

from invdiff.backbones.pretrained.model import Pretrained
from invdiff.engine.hardware import seeded
from invdiff.engine.processes import process_count
from invdiff.method.guidance import Guidance, GuideConfig
from invdiff.settings.images import ImageSettings

# Calibration and the harm check take about five looks, and evaluation two of twice the size.
LOOKS = {True: 9, False: 2}
# A gradient and the optimiser's two moments, in float32.
TRAINING_BYTES = 12


def memory_in_use(device: torch.device) -> int:
    return psutil.Process().memory_info().rss if device.type == "cpu" else torch.accelerator.memory_allocated()


def rounded_time(seconds: float) -> str:
    return f"{seconds / 3600:.1f} hours" if seconds > 5400 else f"{max(1, round(seconds / 60))} minute(s)"


def estimate(base: Pretrained, settings: ImageSettings, images: int, train_guide: bool) -> str:
    """`images` is how many the fit learns from."""
    rows, device = min(base.piece, base.budget.batch_size), base.device
    noisy, level = torch.zeros(rows, *base.shape, device=device), torch.ones(rows, device=device)
    conditions, memory = base.texts.number([""] * rows).to(device), [memory_in_use(device)]

    def seconds_a_row(step: Callable[[], torch.Tensor]) -> float:
        # A first call also sets kernels up, which shows unless the step is slow anyway.
        for _ in range(2):
            started = perf_counter()
            step().cpu()
            if (seconds := perf_counter() - started) > 2:
                break
        return seconds / rows

    def learn() -> torch.Tensor:
        loss = guidance.predict(noisy, level, conditions, 0 * conditions[:, None]).square().mean()
        trained = sum(weight.numel() for weight in guidance.guide.parameters() if weight.requires_grad)
        memory.append(memory_in_use(device) + TRAINING_BYTES * trained)
        loss.backward()
        guidance.guide.zero_grad()
        return loss

    with torch.no_grad():
        denoising = base.sampling_steps * seconds_a_row(lambda: base.predict(noisy, level, conditions))
        looking = seconds_a_row(lambda: base.perceive(noisy.cpu()))
    sample = denoising * (2 if settings.guidance_scale > 1 else 1) + looking
    seconds = images * (looking if settings.data else denoising + 2 * looking)
    seconds += LOOKS[train_guide] * base.budget.trial_samples * sample
    seconds += (settings.base_steps or 0) * base.budget.batch_size * 3 * denoising / base.sampling_steps
    if train_guide:
        with seeded(0):
            config = GuideConfig(size=settings.training_guide_size, rank=settings.lora_rank, delta=1, shares=[[[1]]])
            guidance = Guidance(base, config)
            guidance.guide.train().unfreeze()
            seconds += settings.steps * base.budget.batch_size * seconds_a_row(learn)
    duration = rounded_time(seconds / process_count())
    return f"Estimated cost on this {device.type}: {duration}, {max(memory) / 1e9:.1f} GB of memory."
