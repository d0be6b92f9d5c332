"""Where and at what precision networks run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from zlib import crc32

import torch
from torch import Tensor


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16", False))


def mixed_precision(device: torch.device, wanted: bool = True) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=wanted and has_bfloat16(device))


def random_state() -> dict[str, Tensor]:
    kind = best_device().type
    on_device = {} if kind == "cpu" else {f"random.{kind}": torch.get_device_module().get_rng_state()}
    return {"random.cpu": torch.get_rng_state(), **on_device}


def set_random_state(state: Mapping[str, Tensor]) -> None:
    torch.set_rng_state(state["random.cpu"])
    if best_device().type != "cpu" and (saved := state.get(f"random.{best_device().type}")) is not None:
        torch.get_device_module().set_rng_state(saved)


def seed_for(*parts: str | int) -> int:
    """A seed for one purpose or batch. Under the user's seed itself, it would follow their own shuffles."""
    return crc32(" ".join(map(str, parts)).encode())


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed torch for one block, and give the caller's random state back afterwards."""
    with torch.random.fork_rng(devices=range(torch.accelerator.device_count())):
        torch.manual_seed(seed)
        yield
