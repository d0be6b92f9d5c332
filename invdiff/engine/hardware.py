"""Where and at what precision networks run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from zlib import crc32

import psutil
import torch
from torch import Tensor

CONTAINER = Path("/sys/fs/cgroup")


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def has_bfloat16(device: torch.device) -> bool:
    """Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    capabilities: Mapping[str, object] = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
    return device.type == "cpu" and bool(capabilities.get("avx512_bf16"))


def half_precision(device: torch.device) -> torch.dtype:
    """The type in which a large network runs fastest there."""
    return torch.bfloat16 if has_bfloat16(device) else torch.float32 if device.type == "cpu" else torch.float16


def total_memory(device: torch.device) -> int:
    if device.type == "cpu":
        return psutil.virtual_memory().total
    return torch.mps.recommended_max_memory() if device.type == "mps" else torch.accelerator.get_memory_info(device)[1]


def free_memory(device: torch.device) -> int:
    """The bytes that this process could still take."""
    if device.type == "mps":
        return total_memory(device) - torch.mps.current_allocated_memory()
    if device.type != "cpu":
        held_back = torch.accelerator.memory_reserved(device) - torch.accelerator.memory_allocated(device)
        return torch.accelerator.get_memory_info(device)[0] + held_back
    free, limit = psutil.virtual_memory().available, CONTAINER / "memory.max"
    if limit.exists() and (most := limit.read_text().strip()).isdecimal():
        return min(free, int(most) - psutil.Process().memory_info().rss)
    return free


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
