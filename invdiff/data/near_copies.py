"""Samples that repeat a training sample."""

from collections.abc import Iterator

import torch
from torch import Tensor

from invdiff.engine.batches import INFERENCE_BATCH, rows_at_once

# Yoon et al.'s test for memorisation: this much closer to one training sample than to any other.
COPY_RATIO = 1 / 3


def _distinct(samples: Tensor) -> Iterator[Tensor]:
    """The samples in flat batches, each only the first time that it occurs."""
    seen: set[int] = set()
    for batch in samples.flatten(1).split(rows_at_once(samples)):
        rows = {hash(values.tobytes()): row for row, values in enumerate(batch.numpy())}
        yield batch[[row for key, row in rows.items() if key not in seen]]
        seen.update(rows)


def near_copy_rate(generated: Tensor, training: Tensor) -> float:
    probes = generated.flatten(1).split(INFERENCE_BATCH)
    nearest = torch.full((len(generated), 2), torch.inf)
    # A duplicate in the training set would be its own second neighbour, and hide every copy of it.
    for batch in _distinct(training):
        for probe, known in zip(probes, nearest.split(INFERENCE_BATCH), strict=True):
            known.copy_(torch.cat([known, torch.cdist(probe, batch)], dim=1).topk(2, largest=False).values)
    return float((nearest[:, 0] < COPY_RATIO * nearest[:, 1]).float().mean())
