"""The one training loop: for base models, guides, whole-model fine-tuning and classifiers."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from invdiff.errors import InvdiffError
from invdiff.optimizer import Optimizer
from invdiff.progress import track

WARM_UP_SHARE = 0.05


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    batch_size: int = 64

    @property
    def draws(self) -> int:
        return self.steps * self.batch_size

    def learning_rate_at(self, step: int) -> float:
        """A linear rise, then a linear fall to zero, which makes weight averaging unnecessary."""
        done = (step + 0.5) / self.steps
        return self.learning_rate * min(done / WARM_UP_SHARE, (1 - done) / (1 - WARM_UP_SHARE))


def train(
    model: nn.Module,
    loss_of: Callable[[Tensor], Tensor],
    weights: Tensor,
    schedule: Schedule,
    description: str,
) -> None:
    """Minimise `loss_of(rows)` over batches of row numbers drawn in proportion to `weights` [N]."""
    optimizer = Optimizer(model)
    draws = torch.multinomial(weights, schedule.draws, replacement=True)
    batches = draws.view(schedule.steps, schedule.batch_size)
    model.train()
    for step in track(range(schedule.steps), description):
        loss = loss_of(batches[step])
        if not loss.isfinite():
            raise InvdiffError(f"{description} failed: the loss at step {step + 1} is not finite.")
        loss.backward()
        optimizer.step(schedule.learning_rate_at(step))
        model.zero_grad()
    model.eval()
