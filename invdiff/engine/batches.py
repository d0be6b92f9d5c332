"""Splitting rows into batches: for memory, and between processes."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from invdiff.engine.processes import (
    alone,
    gathered,
    on_first,
    one_each,
    process_count,
    process_number,
    rounds,
)
from invdiff.engine.progress import track
from invdiff.errors import InvdiffError

INFERENCE_BATCH = 256
VALUES_AT_ONCE = 2**22


def shared_out[Item, Result](
    compute: Callable[[Item], Result], items: Sequence[Item], bar: str | None = None
) -> Iterator[Result]:
    """`map(compute, items)`, with the processes taking turns. `compute` must draw no random numbers."""
    for group in track(rounds(items), bar) if bar else rounds(items):
        yield from one_each(compute, group)


@torch.no_grad()
def in_batches(
    function: Callable[..., Tensor],
    device: torch.device,
    *inputs: Tensor,
    bar: str | None = None,
    size: int = INFERENCE_BATCH,
    shared: bool = False,
) -> Tensor:
    """Apply `function` on `device` to matching rows of `inputs`, and gather the results on the CPU."""

    def apply(batch: Sequence[Tensor]) -> Tensor:
        return function(*(part.to(device) for part in batch)).float().cpu()

    def join() -> Tensor:
        return torch.cat(list(shared_out(apply, batches, bar)))

    batches = list(zip(*(tensor.split(size) for tensor in inputs), strict=True))
    if shared or process_count() == 1:
        return join()
    # All compute it, to keep their random states in step. All take one result, as devices round differently.
    result = alone(join)
    return on_first(lambda: result)


def in_pieces(function: Callable[..., Tensor], size: int, *inputs: Tensor) -> Tensor:
    """`function(*inputs)`, holding the activations of only `size` rows at a time.

    Gradients accumulate over the pieces while the loss still sees the whole batch, which a variance penalty needs.
    """
    if len(inputs[0]) <= size:
        return function(*inputs)
    pieces = zip(*(tensor.split(size) for tensor in inputs), strict=True)
    if not torch.is_grad_enabled():
        return torch.cat([function(*piece) for piece in pieces])
    return torch.cat([checkpoint(function, *piece, use_reentrant=False) for piece in pieces])


def split_losses(losses_of: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """`losses_of(*inputs)` [B], of which each process computes its own rows.

    All get every loss, so statistics by environment cover the whole batch. `average_gradients` completes the step.
    """
    count, number = process_count(), process_number()
    if count == 1:
        return losses_of(*inputs)
    if len(inputs[0]) < count:
        raise InvdiffError(f"A batch of {len(inputs[0])} is too small for {count} processes. Raise --batch-size.")
    device = inputs[0].device
    with torch.random.fork_rng(devices=[] if device.type == "cpu" else [device], device_type=device.type):
        # Or every process would drop out the same units, by numbers that the next step draws again.
        torch.manual_seed(int(torch.randint(2**31, ())) + number)
        own = alone(losses_of, *(tensor.tensor_split(count)[number] for tensor in inputs))
    parts = [part.to(device) for part in gathered(own.detach().cpu())]
    parts[number] = own.detach() + count * (own - own.detach())
    return torch.cat(parts)


def average_gradients(model: nn.Module) -> None:
    if process_count() > 1:
        gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
        total = torch.cat([gradient.flatten() for gradient in gradients])
        torch.distributed.all_reduce(total)
        for gradient, part in zip(gradients, total.split([one.numel() for one in gradients]), strict=True):
            gradient.copy_(part.view(gradient.shape) / process_count())


def rows_at_once(rows: Tensor) -> int:
    return max(INFERENCE_BATCH, VALUES_AT_ONCE // max(rows[0].numel(), INFERENCE_BATCH))
