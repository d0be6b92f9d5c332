"""Losses and metrics for TensorBoard, or any other tracker that accelerate knows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from pathlib import Path
from typing import Any

from invdiff.errors import InvdiffError

_accelerator: ContextVar[Any] = ContextVar("accelerator", default=None)
# One count over all stages, since some trackers drop steps that go back.
_steps = count()


@contextmanager
def tracked(names: Sequence[str], folder: Path) -> Iterator[None]:
    if not names:
        yield
        return
    from accelerate import Accelerator
    from accelerate.tracking import get_available_trackers

    installed = [str(name) for name in get_available_trackers()]
    if missing := [name for name in names if name not in installed]:
        raise InvdiffError(f"The tracker '{missing[0]}' is not installed. Found: {', '.join(installed) or 'none'}.")
    accelerator = Accelerator(log_with=list(names), project_dir=folder / "logs")
    accelerator.init_trackers("invdiff")
    token = _accelerator.set(accelerator)
    try:
        yield
    finally:
        _accelerator.reset(token)
        for tracker in accelerator.trackers:
            tracker.finish()


def record(values: Mapping[str, float]) -> None:
    if accelerator := _accelerator.get():
        accelerator.log(dict(values), step=next(_steps))
