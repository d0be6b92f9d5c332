"""Progress on standard error: a bar on a terminal, and elsewhere a line now and then for stages that take long."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from time import monotonic

from rich import progress
from rich.console import Console

from invdiff.engine.processes import process_number

FIRST_LINE_AFTER, SECONDS_BETWEEN_LINES = 15, 60

log = logging.getLogger(__name__)


def logged[Item](items: Sequence[Item], description: str) -> Iterator[Item]:
    started, due = monotonic(), FIRST_LINE_AFTER
    for done, item in enumerate(items, start=1):
        yield item
        if (elapsed := monotonic() - started) >= due and done < len(items):
            left = timedelta(seconds=round(elapsed * (len(items) - done) / done))
            log.warning(f"{description}: {done / len(items):.0%} done, about {left} left.")
            due = round(elapsed) + SECONDS_BETWEEN_LINES


def track[Item](items: Sequence[Item], description: str) -> Iterable[Item]:
    console = Console(stderr=True)
    if process_number():
        return items
    if console.is_terminal or console.is_jupyter:
        return progress.track(items, f"{description:<28}", console=console, transient=True)
    return logged(items, description)
