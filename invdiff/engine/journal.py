"""What a command records as it goes: work that the same command can take up again, and figures for a tracker.

A command is resumed by running it from the start. Each entry is named by a hash of all that came before it, so after
any change to the data or settings the old entries are simply not found.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from time import monotonic

from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from invdiff.engine.cache import Record, digest
from invdiff.engine.processes import on_first, process_count, process_number
from invdiff.errors import reading

# Work that takes fewer seconds than this is done again.
WORTH_KEEPING = 1.0


def checksum(record: Record) -> str:
    return digest(*(part for item in sorted(record.items()) for part in item))


def flush(path: Path) -> None:
    with path.open("ab") as file:
        os.fsync(file.fileno())


def write_whole(path: Path, contents: bytes) -> None:
    """After a kill or a power cut, `path` holds all of it or what it held before."""
    unfinished = path.with_name("partial")
    try:
        unfinished.write_bytes(contents)
        flush(unfinished)
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)


@dataclass(frozen=True)
class Entry:
    """With no path, nothing is kept."""

    path: Path | None

    def read(self) -> Record | None:
        def load(path: Path) -> Record | None:
            if not path.exists():
                return None
            with reading(path, "Delete it, and that stage is done again."), safe_open(path, "pt") as file:
                record = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
                if checksum(record) != (file.metadata() or {}).get("checksum"):
                    raise ValueError("The checksum differs.")
                return record

        return on_first(partial(load, self.path)) if self.path else None

    def write(self, record: Record) -> None:
        if self.path and process_number() == 0:
            plain = {name: value.detach().cpu().contiguous() for name, value in record.items()}
            write_whole(self.path, save(plain, {"checksum": checksum(plain)}))


class Journal:
    def __init__(self, folder: Path | None = None, log: Callable[[dict[str, float]], None] | None = None) -> None:
        self.folder, self.log, self.history = folder, log or (lambda figures: None), ""

    def depend_on(self, *inputs: object) -> None:
        """Say that all later work follows from `inputs`."""
        if self.folder:
            self.history = digest(self.history, *inputs)

    def entry(self, *inputs: object) -> Entry:
        self.depend_on(process_count(), *inputs)
        return Entry(self.folder and self.folder / f"{self.history[:32]}.safetensors")

    def remembered(self, compute: Callable[[], Tensor], *inputs: object) -> Tensor:
        """`compute()`, which must leave the random state as it found it."""
        entry, started = self.entry(*inputs), monotonic()
        if record := entry.read():
            return record["result"]
        result = compute()
        if monotonic() - started > WORTH_KEEPING:
            entry.write({"result": result})
        return result


# For work outside a command. It keeps nothing, and never changes.
NO_JOURNAL = Journal()
