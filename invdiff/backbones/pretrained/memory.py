"""How many rows a network takes at once in the memory that its device has free."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from invdiff.engine.batches import in_pieces
from invdiff.engine.hardware import free_memory
from invdiff.errors import InvdiffError

# The rest is left for the judges, the encodings and the allocator's gaps.
USABLE_SHARE = 0.6
# A processor gains nothing from more at once.
MOST_ON_A_PROCESSOR = 4e9
# Without gradients, a pass holds about this many of its largest activation.
LIVE_ACTIVATIONS = 6
# With them it keeps about this many times what its layers put out, or a tenth of that if its blocks are recomputed.
KEPT_ACTIVATIONS, RECOMPUTED_SHARE = 1.5, 0.1


def check_room(what: str, needed: float, device: torch.device) -> None:
    if needed > (free := free_memory(device)):
        raise InvdiffError(
            f"{what} needs {needed / 1e9:.1f} GB of memory, and this {device.type} has {free / 1e9:.1f} GB free. "
            "Use a device with more, or a smaller model."
        )


@dataclass(frozen=True)
class Footprint:
    """Bytes for one row."""

    inference: float
    training: float

    @classmethod
    @torch.no_grad()
    def of(cls, network: nn.Module, one_row: Callable[[], object]) -> Footprint:
        sizes: list[int] = []

        def note(_: nn.Module, __: object, output: object) -> None:
            if isinstance(output, Tensor):
                sizes.append(output.nbytes)

        with ExitStack() as hooks:
            for layer in network.modules():
                if not any(layer.children()):
                    hooks.enter_context(layer.register_forward_hook(note))
            one_row()
        return cls(LIVE_ACTIVATIONS * max(sizes), KEPT_ACTIVATIONS * sum(sizes))


@dataclass
class Pieces:
    """Rows at once, without gradients and with them."""

    inference: int
    training: int
    recomputes: bool = False
    """Whether training has room only if it recomputes each block's activations."""

    def fit(self, footprint: Footprint, device: torch.device) -> None:
        check_room("Beside the model's weights, one picture", footprint.inference, device)
        room = USABLE_SHARE * free_memory(device)
        self.recomputes = footprint.training > room
        training = (
            RECOMPUTED_SHARE * footprint.training + footprint.inference if self.recomputes else footprint.training
        )
        room = min(room, MOST_ON_A_PROCESSOR) if device.type == "cpu" else room
        self.inference, self.training = (max(1, int(room / row)) for row in (footprint.inference, training))

    def run(self, function: Callable[..., Tensor], *inputs: Tensor, width: float = 1.0) -> Tensor:
        """`function(*inputs)`, for a network of `width` times the measured one's."""
        if torch.is_grad_enabled():
            return in_pieces(function, int(self.training / min(width, 1)), *inputs)
        while True:
            try:
                return in_pieces(function, int(self.inference / min(width, 1)), *inputs)
            except torch.OutOfMemoryError:
                # The footprint is an estimate, and other programs may have taken memory since.
                if (rows := min(self.inference, len(inputs[0]))) == 1:
                    raise
                self.inference = rows // 2
