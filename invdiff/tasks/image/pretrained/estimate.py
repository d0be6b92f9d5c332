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
from invdiff.tasks.image.pretrained.base import TRAINING_BYTES

# Calibration and the harm check take about five looks, and words about two.
LOOKS, LOOKS_WITH_WORDS = 5, 2


def memory_in_use(device: torch.device) -> int:
    return psutil.Process().memory_info().rss if device.type == "cpu" else torch.accelerator.memory_allocated()


def rounded_time(seconds: float) -> str:
    return f"{seconds / 3600:.1f} hours" if seconds > 5400 else f"{max(1, round(seconds / 60))} minute(s)"


def estimate(base: Pretrained, settings: ImageSettings, images: int, guided: bool, by_words: bool) -> str:
    """`images` is how many the fit learns from. `by_words` says that words are tried before any training."""
    rows, device = min(base.piece, base.budget.batch_size), base.device
    noisy, level = torch.zeros(rows, *base.shape, device=device), torch.ones(rows, device=device)
    conditions, memory = base.texts.number([""] * rows).to(device), [memory_in_use(device)]

    def seconds_a_row(step: Callable[[], torch.Tensor], rows: int = rows) -> float:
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
        # Sampling fits more rows into a pass than training does. On a CPU, more are no faster.
        at_once = rows if device.type == "cpu" else min(base.pieces.inference, 2 * base.budget.sampling_batch)
        inputs = [one[:1].expand(at_once, *one.shape[1:]) for one in (noisy, level, conditions)]
        denoising = base.sampling_steps * seconds_a_row(lambda: base.predict(*inputs), at_once)
        looking = seconds_a_row(lambda: base.perceive(noisy.cpu()))
    sample = denoising * (2 if settings.guidance_scale > 1 else 1) + looking
    looks = base.budget.evaluation_looks * (1 + guided) + guided * (LOOKS_WITH_WORDS if by_words else LOOKS)
    seconds = images * (looking if settings.data else sample + looking) + looks * base.budget.trial_samples * sample
    seconds += (settings.base_steps or 0) * base.budget.batch_size * 3 * denoising / base.sampling_steps
    training = 0.0
    if guided and settings.guide != "words":
        with seeded(0):
            guidance = Guidance(base, GuideConfig.to_train(settings).model_copy(update={"shares": [[[1]]]}))
            guidance.guide.train().unfreeze()
            training = settings.steps * base.budget.batch_size * seconds_a_row(learn)

    def duration(seconds: float) -> str:
        return rounded_time(seconds / process_count())

    cost = f"Estimated cost on this {device.type}: {duration(seconds + training * (not by_words))}"
    if_trained = training + LOOKS_WITH_WORDS * base.budget.trial_samples * sample
    more = f" If words are not enough, training adds {duration(if_trained)}." if by_words and training else ""
    return f"{cost}, {max(memory) / 1e9:.1f} GB of memory.{more}"
