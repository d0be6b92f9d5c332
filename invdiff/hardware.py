"""Where and at what precision networks run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from invdiff.progress import track

INFERENCE_BATCH = 256


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def mixed_precision(device: torch.device) -> torch.autocast:
    """bfloat16 where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return torch.autocast(device.type, torch.bfloat16, enabled=native)


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for one block, and give the caller's random state back afterwards."""
    with torch.random.fork_rng(devices=range(torch.accelerator.device_count())):
        torch.manual_seed(seed)
        yield


@torch.no_grad()
def in_batches(
    function: Callable[..., Tensor], device: torch.device, *inputs: Tensor, bar: str | None = None
) -> Tensor:
    """Apply `function` on `device` to matching rows of `inputs`, and gather the results on the CPU."""
    batches = list(zip(*(tensor.split(INFERENCE_BATCH) for tensor in inputs), strict=True))
    shown = track(batches, bar) if bar else batches
    return torch.cat([function(*(part.to(device) for part in batch)).float().cpu() for batch in shown])
