"""Losses and metrics for TensorBoard, or any other tracker that accelerate knows."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from invdiff.errors import InvdiffError


@contextmanager
def tracked(names: Sequence[str], folder: Path) -> Iterator[Callable[[dict[str, float]], None] | None]:
    if not names:
        yield None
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
    try:
        yield lambda values: accelerator.log(values, step=next(steps))
    finally:
        for tracker in accelerator.trackers:
            tracker.finish()
