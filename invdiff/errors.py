from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError


class InvdiffError(Exception):
    """A problem that the user can fix. The message is one line that names the cause."""


def some_of(items: Sequence[object], most: int = 5) -> str:
    """A list short enough for one line."""
    shown = ", ".join(map(str, items[:most]))
    return shown if len(items) <= most else f"{shown} and {len(items) - most} more"


@contextmanager
def reading(path: Path, advice: str = "") -> Iterator[Path]:
    try:
        yield path
    except OSError, SafetensorError, RuntimeError, KeyError, ValueError, TypeError:
        raise InvdiffError(f"{path} is missing or damaged. {advice}".strip()) from None
