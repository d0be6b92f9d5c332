"""What an unfinished command has computed, kept so that the same command can take it up again.

A command is resumed by running it from the start. Each entry is named by a hash of everything noted before it, so
after any change to the data or settings the old entries are simply not found.
"""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from invdiff.cache import Record, digest
from invdiff.processes import on_first, process_count
from invdiff.run_folder import reading
from invdiff.workspace import current_workspace

# Work that takes fewer seconds than this is done again.
WORTH_KEEPING = 1.0


def note(*inputs: object) -> None:
    """Say that all later work depends on `inputs`."""
    if workspace := current_workspace():
        workspace.history = digest(workspace.history, *inputs)


def checksum(record: Record) -> str:
    return digest(*(part for item in sorted(record.items()) for part in item))


@dataclass(frozen=True)
class Entry:
    """With no name there is no workspace, and nothing is kept."""

    name: str | None

    @classmethod
    def next(cls, *inputs: object) -> "Entry":
        note(process_count(), *inputs)
        workspace = current_workspace()
        return cls(f"{workspace.history[:32]}.safetensors" if workspace else None)

    def read(self) -> Record | None:
        workspace = current_workspace()
        if not (workspace and self.name):
            return None
        path = workspace.progress / self.name

        def load() -> Record | None:
            if not path.exists():
                return None
            with reading(path, "Delete it, and that stage is done again."), safe_open(path, "pt") as file:
                record = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
                if checksum(record) != (file.metadata() or {}).get("checksum"):
                    raise ValueError("The checksum differs.")
                return record

        return on_first(load)

    def write(self, record: Record) -> None:
        workspace = current_workspace()
        if workspace and self.name and workspace.writes:
            plain = {name: value.detach().cpu().contiguous() for name, value in record.items()}
            workspace.keep(self.name, save(plain, {"checksum": checksum(plain)}))


def remembered(compute: Callable[[], Tensor], *inputs: object) -> Tensor:
    """`compute()`, which must leave the random state as it found it."""
    entry, started = Entry.next(*inputs), monotonic()
    if record := entry.read():
        return record["result"]
    result = compute()
    if monotonic() - started > WORTH_KEEPING:
        entry.write({"result": result})
    return result
