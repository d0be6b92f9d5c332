"""Tensors that are costly to compute, kept on disk under the hash of everything that went into them."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from invdiff.errors import InvdiffError
from invdiff.settings.paths import cache_folder

Record = dict[str, Tensor]
KEYS_AT_ONCE = 900


def digest(*parts: object) -> str:
    """Networks count by their weights, tensors and bytes by their contents, and the rest by `repr`."""
    hasher = hashlib.sha256()
    for part in parts:
        if isinstance(part, nn.Module):
            hasher.update(digest(*part.state_dict().values()).encode())
        elif isinstance(part, Tensor):
            # A single value counts as contiguous whatever its stride, which `view` refuses.
            values = part.detach().cpu().contiguous().as_strided([part.numel()], [1])
            hasher.update(values.view(torch.uint8).numpy().data)
        else:
            hasher.update(part if isinstance(part, bytes) else repr(part).encode())
        hasher.update(b"\0")
    return hasher.hexdigest()


@contextmanager
def _database() -> Iterator[sqlite3.Connection]:
    path = cache_folder() / "tensors.sqlite"
    try:
        with closing(sqlite3.connect(path, timeout=60)) as database, database:
            database.execute("CREATE TABLE IF NOT EXISTS tensors (key TEXT PRIMARY KEY, value BLOB)")
            yield database
    except sqlite3.Error as error:
        raise InvdiffError(f"The cache {path} failed: {error}. Delete it, or set INVDIFF_CACHE.") from None


def _fetch(keys: Sequence[str]) -> dict[str, bytes]:
    with _database() as database:
        return dict(database.execute(f"SELECT * FROM tensors WHERE key IN ({','.join('?' * len(keys))})", keys))


def cached(keys: Sequence[str], compute: Callable[[list[int]], Record]) -> Record:
    """Named tensors with a row for each key. `compute` is given the places of the keys that are not stored yet."""
    stored = _fetch(keys)
    missing = list({key: place for place, key in enumerate(keys) if key not in stored}.values())
    if missing:
        computed = compute(missing)
        new = {
            keys[place]: save({name: rows[row].cpu().contiguous() for name, rows in computed.items()})
            for row, place in enumerate(missing)
        }
        with _database() as database:
            database.executemany("INSERT OR REPLACE INTO tensors VALUES (?, ?)", new.items())
        stored |= new
    records = [load(stored[key]) for key in keys]
    return {name: torch.stack([record[name] for record in records]) for name in records[0]}


def cached_rows(keys: Sequence[str], compute: Callable[[list[int]], Iterable[Tensor]]) -> Tensor:
    """A row for each key. `compute` yields those that are missing, in batches that are stored as they come."""
    parts = [keys[start : start + KEYS_AT_ONCE] for start in range(0, len(keys), KEYS_AT_ONCE)]
    stored = {key for part in parts for key in _fetch(part)}
    missing = list({key: place for place, key in enumerate(keys) if key not in stored}.values())
    places = iter(missing)
    for batch in compute(missing) if missing else ():
        with _database() as database:
            rows = [(keys[next(places)], row.tobytes()) for row in batch.float().numpy()]
            database.executemany("INSERT OR REPLACE INTO tensors VALUES (?, ?)", rows)
    values = bytearray()
    for part in parts:
        values += b"".join(map(_fetch(part).__getitem__, part))
    return torch.frombuffer(values, dtype=torch.float32).view(len(keys), -1)
