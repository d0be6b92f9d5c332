"""Tensors that live in a temporary file once they are large, so that a data set never has to fit in memory."""

import math
import os
import shutil
from collections.abc import Iterable, Sequence
from tempfile import TemporaryFile

import numpy as np
import torch
from torch import Tensor

from invdiff.errors import InvdiffError
from invdiff.settings.paths import cache_folder

MOST_BYTES_IN_MEMORY = 2**28


def allocate(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    size = math.prod(shape) * dtype.itemsize
    if size <= MOST_BYTES_IN_MEMORY:
        return torch.empty(shape, dtype=dtype)
    # The system's temporary folder is often itself in memory.
    folder = cache_folder()
    if shutil.disk_usage(folder).free < size:
        raise InvdiffError(f"{folder} needs {size / 1e9:.1f} GB of free space. Free some, or set INVDIFF_CACHE.")
    with TemporaryFile(dir=folder) as file:
        if hasattr(os, "posix_fallocate"):
            # Writing to a mapped file that has no room kills the process.
            os.posix_fallocate(file.fileno(), 0, size)
        return torch.from_numpy(np.memmap(file, np.uint8, "w+", shape=size)).view(dtype).view(*shape)


def take(tensor: Tensor, rows: Tensor | slice) -> Tensor:
    """`tensor[rows]`."""
    if isinstance(rows, slice) or tensor.requires_grad or tensor.nbytes <= MOST_BYTES_IN_MEMORY:
        return tensor[rows]
    numbers = torch.arange(len(tensor))[rows]
    return torch.index_select(tensor, 0, numbers, out=allocate((len(numbers), *tensor.shape[1:]), tensor.dtype))


def collect(batches: Iterable[Sequence[Tensor]], count: int) -> list[Tensor]:
    """Join batches, each a few tensors with matching rows, into tensors of `count` rows."""
    wholes: list[Tensor] = []
    start = 0
    for parts in batches:
        wholes = wholes or [allocate((count, *part.shape[1:]), part.dtype) for part in parts]
        for whole, part in zip(wholes, parts, strict=True):
            whole[start : start + len(part)] = part
        start += len(parts[0])
    return wholes
