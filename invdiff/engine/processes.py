"""Work shared between the processes of `accelerate launch`.

Every process runs the whole program from the same seeds. They split only the costly calls, and exchange the results.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_group: Any = None


@contextmanager
def _in_group(group: Any) -> Iterator[None]:
    global _group
    before, _group = _group, group
    try:
        yield
    finally:
        _group = before


@contextmanager
def across_processes() -> Iterator[None]:
    """Share invdiff's work between the launched processes, which must all make the same calls inside this block."""
    group = None
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        import torch
        from accelerate import PartialState

        group = PartialState(cpu=not torch.accelerator.is_available())
    with _in_group(group):
        yield


def process_count() -> int:
    return _group.num_processes if _group else 1


def process_number() -> int:
    return _group.process_index if _group else 0


def alone[Result](compute: Callable[..., Result], *arguments: Any) -> Result:
    """Make a call that the other processes take no part in."""
    with _in_group(None):
        return compute(*arguments)


def gathered[Result](value: Result) -> list[Result]:
    if not _group:
        return [value]
    from accelerate.utils import gather_object

    return gather_object([value])


def on_first[Result](compute: Callable[[], Result]) -> Result:
    """The first process makes the call, and all get its result or its error."""
    if not _group:
        return compute()
    try:
        outcome: Any = alone(compute) if process_number() == 0 else None
    except Exception as error:
        gathered(error)
        raise
    if isinstance(outcome := gathered(outcome)[0], Exception):
        raise outcome
    return outcome


def rounds[Item](items: Sequence[Item]) -> list[Sequence[Item]]:
    """The items, as many at a time as there are processes."""
    return [items[start : start + process_count()] for start in range(0, len(items), process_count())]


def one_each[Item, Result](compute: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """The results for one of `rounds`."""
    own = [alone(compute, item) for item in items[process_number() : process_number() + 1]]
    return [result for results in gathered(own) for result in results]
