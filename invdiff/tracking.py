"""Losses and metrics for TensorBoard, or any other tracker that accelerate knows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from pathlib import Path

from invdiff.errors import InvdiffError

_log: ContextVar[Callable[[dict[str, float]], None] | None] = ContextVar("log", default=None)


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
    # One count over all stages, since some trackers drop steps that go back.
    steps = count()
    token = _log.set(lambda values: accelerator.log(values, step=next(steps)))
    try:
        yield
    finally:
        _log.reset(token)
        for tracker in accelerator.trackers:
            tracker.finish()


def record(values: Mapping[str, float]) -> None:
    if log := _log.get():
        log(dict(values))
