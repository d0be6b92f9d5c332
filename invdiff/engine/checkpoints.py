"""The state of one training loop, in the journal."""

from time import monotonic

import torch
from torch import Tensor, nn

from invdiff.engine import journal
from invdiff.engine.hardware import random_state, set_random_state
from invdiff.engine.optimizer import Optimizer

LEAST_SECONDS_APART = 5.0
# Saving takes at most this share of the time.
TIME_SHARE = 0.02


class Checkpoints:
    def __init__(self, model: nn.Module, optimizer: Optimizer, entry: journal.Entry) -> None:
        self.model, self.optimizer, self.entry = model, optimizer, entry
        self.started = monotonic()
        self.due = self.started + LEAST_SECONDS_APART

    def _learnt(self) -> dict[str, Tensor]:
        weights = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        return {f"model.{name}": value for name, value in (weights | dict(self.model.named_buffers())).items()}

    @torch.no_grad()
    def restore(self) -> int:
        """The number of steps already taken."""
        record = self.entry.read()
        if record is None:
            return 0
        for name, value in self._learnt().items():
            value.copy_(record[name])
        self.optimizer.restore(record)
        set_random_state(record)
        return int(record["steps"])

    def wanted(self, last: bool) -> bool:
        now = monotonic()
        return self.entry.path is not None and now > (self.started + journal.WORTH_KEEPING if last else self.due)

    def save(self, steps: int, last: bool) -> None:
        began = monotonic()
        moments = {} if last else self.optimizer.state()
        self.entry.write(self._learnt() | moments | random_state() | {"steps": torch.tensor(steps)})
        self.due = monotonic() + max(LEAST_SECONDS_APART, (monotonic() - began) / TIME_SHARE)
