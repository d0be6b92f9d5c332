"""The one training loop: for base models, guides, whole-model fine-tuning and classifiers."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from invdiff.engine.batches import average_gradients
from invdiff.engine.checkpoints import Checkpoints
from invdiff.engine.hardware import half_precision
from invdiff.engine.journal import NO_JOURNAL, Journal
from invdiff.engine.optimizer import Optimizer
from invdiff.engine.progress import track
from invdiff.errors import InvdiffError

WARM_UP_SHARE = 0.05
FIRST_LOSS_SCALE = 2.0**14


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    batch_size: int = 64
    muon: bool = True
    """Whether hidden layers take Muon's steps, which suit new networks, and not Adam's."""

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
    journal: Journal = NO_JOURNAL,
) -> None:
    """Minimise `loss_of(rows)` over batches of row numbers drawn in proportion to `weights` [N]."""
    optimizer = Optimizer(model, schedule.muon)
    draws = torch.multinomial(weights, schedule.draws, replacement=True)
    batches = draws.view(schedule.steps, schedule.batch_size)
    checkpoints = Checkpoints(model, optimizer, journal.entry(description, schedule, draws))
    # In float16 small gradients would round to zero. The scaler also skips a step in which they overflow.
    device = next(model.parameters()).device
    scaler = torch.amp.GradScaler(device.type, FIRST_LOSS_SCALE, enabled=half_precision(device) == torch.float16)
    weights_trained = [weight for weight in model.parameters() if weight.requires_grad]
    stepper: Any = SimpleNamespace(param_groups=[{"params": weights_trained}], step=optimizer.step)
    model.train()
    for step in track(range(checkpoints.restore(), schedule.steps), description):
        loss = loss_of(batches[step])
        check_finite([loss], f"{description} failed: the loss at step {step + 1} is not finite.")
        scaler.scale(loss).backward()
        average_gradients(model)
        scaler.step(stepper, schedule.learning_rate_at(step))
        scaler.update()
        for weight in weights_trained:
            weight.grad = None
        journal.log({f"loss/{description}": loss.item()})
        last = step + 1 == schedule.steps
        if (wanted := checkpoints.wanted(last)) or last:
            check_finite(model.parameters(), f"{description} failed: the weights after step {step + 1} are not finite.")
        if wanted:
            checkpoints.save(step + 1, last)
    model.eval()


def check_finite(tensors: Iterable[Tensor], message: str) -> None:
    if not all(tensor.isfinite().all() for tensor in tensors if tensor.requires_grad):
        raise InvdiffError(message)
