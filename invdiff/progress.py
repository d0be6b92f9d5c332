"""Progress bars, drawn on standard error when it is a terminal."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich import progress
from rich.console import Console

from invdiff.processes import process_number

Item = TypeVar("Item")


def track(items: Sequence[Item], description: str) -> Iterable[Item]:
    console = Console(stderr=True)
    visible = (console.is_terminal or console.is_jupyter) and process_number() == 0
    return progress.track(items, f"{description:<28}", console=console, transient=True, disable=not visible)
