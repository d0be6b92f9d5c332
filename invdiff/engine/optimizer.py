"""Muon for hidden weight matrices and Adam for the rest.

`torch.optim.Muon` does not take convolution kernels, and always works in bfloat16, which most
processors only emulate.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from invdiff.engine.hardware import mixed_precision

MOMENTUM = 0.9
# Below this a layer is an input, an output or a lookup, where whitening the update does harm.
NARROWEST_HIDDEN_LAYER = 16
# In a product of fewer multiplications, bfloat16 costs more to set up than it saves.
SMALL_PRODUCT = 1_500_000


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring every singular value of [..., rows, columns] near 1, by Jordan et al.'s Newton-Schulz iteration."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalise(matrices.mT).mT
    stack = matrices.reshape(-1, *matrices.shape[-2:])
    stack = stack / (torch.stack([matrix.norm() for matrix in stack])[:, None, None] + 1e-12)
    with mixed_precision(stack.device, stack.numel() * stack.shape[1] > SMALL_PRODUCT):
        for _ in range(5):
            gram = stack @ stack.mT
            polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
            stack = torch.baddbmm(stack, polynomial, stack, beta=3.4445)
    return stack.view(matrices.shape)


class Optimizer:
    def __init__(self, model: nn.Module, muon: bool) -> None:
        layers = (layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d))
        self.velocities = {
            layer.weight: torch.zeros_like(layer.weight)
            for layer in layers
            if muon and layer.weight.requires_grad and min(layer.weight.flatten(1).shape) >= NARROWEST_HIDDEN_LAYER
        }
        others: Iterable[Tensor] = (
            weight for weight in model.parameters() if weight.requires_grad and weight not in self.velocities
        )
        self.adam = torch.optim.Adam([{"params": list(others)}], betas=(0.9, 0.99), fused=True)

    def state(self) -> dict[str, Tensor]:
        adam = self.adam.state_dict()["state"]
        moments = {f"adam.{index}.{name}": value for index, values in adam.items() for name, value in values.items()}
        return moments | {f"muon.{index}": velocity for index, velocity in enumerate(self.velocities.values())}

    def restore(self, state: Mapping[str, Tensor]) -> None:
        adam, velocities = self.adam.state_dict(), list(self.velocities.values())
        for key, value in state.items():
            match key.split("."):
                case ["adam", index, name]:
                    adam["state"].setdefault(int(index), {})[name] = value
                case ["muon", index]:
                    velocities[int(index)].copy_(value)
        self.adam.load_state_dict(adam)

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """It uses the gradients up."""
        self.adam.param_groups[0]["lr"] = learning_rate
        self.adam.step()
        self.adam.zero_grad()
        # Small matrices of one shape are much quicker together.
        alike: dict[torch.Size, dict[Tensor, Tensor]] = defaultdict(dict)
        for weight, velocity in self.velocities.items():
            if weight.grad is not None:
                velocity.lerp_(weight.grad, 1 - MOMENTUM)
                alike[weight.shape][weight] = weight.grad.lerp_(velocity, MOMENTUM).flatten(1)
                weight.grad = None
        for directions in alike.values():
            for weight, update in zip(directions, orthogonalise(torch.stack([*directions.values()])), strict=True):
                # This scale gives the update Adam's size, so that one learning rate serves both.
                weight.sub_(update.reshape(weight.shape), alpha=learning_rate * 0.2 * max(update.shape) ** 0.5)
