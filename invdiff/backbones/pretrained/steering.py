"""Small weights that tell a network each row's environment. They act through hooks, and change none of its own."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.backbones.pretrained.families import Family

# Layers, each with the forward hook that it takes.
Hooks = Iterator[tuple[nn.Module, Callable[..., Tensor]]]
# For each layer's name, a stock LoRA's matrices: down [rank, inputs] and up [outputs, rank].
Pairs = dict[str, tuple[Tensor, Tensor]]
FUSED = {
    "to_qkv": ("to_q", "to_k", "to_v"),
    "to_kv": ("to_k", "to_v"),
    "to_added_qkv": ("add_q_proj", "add_k_proj", "add_v_proj"),
}
PROBED_TIMESTEPS = 2048
# The relative error of a layer's input in half precision.
ROUNDING = 1e-3


def layers_like(network: nn.Module, pattern: str) -> dict[str, Any]:
    return {name: layer for name, layer in network.named_modules() if re.search(rf"(^|\.)({pattern})$", name)}


def constant_reader(features: Tensor) -> Tensor:
    """The weights w [D] for which features [N, D] · w is nearest to 1, and stays so after rounding."""
    features = features.double()
    gram = features.T @ features / len(features)
    return torch.linalg.solve(gram + ROUNDING**2 * gram.diag().diag() + 1e-12 * torch.eye(len(gram)), features.mean(0))


class EnvironmentOffset(nn.Module):
    """An offset to the time embedding for each entry of `codes` [B, code_size], which the caller sets."""

    def __init__(self, code_size: int, family: Family, network: Any) -> None:
        super().__init__()
        embedders = layers_like(network, family.time_embedders)
        self.names, self.codes = list(embedders), torch.empty(0)
        self.offsets = nn.Parameter(torch.zeros(code_size, embedders[self.names[0]].linear_2.out_features))

    def forward(self, codes: Tensor) -> Tensor:
        # The factor lets these weights, which start at zero, reach the embedding's size in few steps.
        return 4 * codes @ self.offsets

    def _add(self, _: nn.Module, __: object, output: Tensor) -> Tensor:
        return output + self(self.codes).to(output.dtype)

    def hooks(self, network: nn.Module) -> Hooks:
        return ((network.get_submodule(name), self._add) for name in self.names)

    def pairs(self, code: Tensor, network: Any, timesteps: int) -> Pairs:
        """The offset as a LoRA, which has no bias: it reads a constant off the features of every timestep."""
        pairs, probes = {}, torch.linspace(0, timesteps, PROBED_TIMESTEPS, device=network.device)
        for name in self.names:
            embedder, owner = network.get_submodule(name), network.get_submodule(name.rpartition(".")[0])
            features = embedder.act(embedder.linear_1(owner.time_proj(probes).to(embedder.linear_1.weight.dtype)))
            pairs[f"{name}.linear_2"] = (constant_reader(features.cpu()).float()[None], self(code).cpu()[:, None])
        return pairs


class LowRank(nn.Module):
    """`count` LoRAs on each layer like `pattern`, which a row mixes as the caller sets."""

    def __init__(self, network: nn.Module, pattern: str, rank: int, count: int) -> None:
        super().__init__()
        layers = layers_like(network, pattern)
        self.names, self.rank, self.gates = list(layers), rank, list[Tensor]()
        self.downs = nn.ParameterList(
            (2 * torch.rand(count * rank, one.in_features) - 1) / math.sqrt(one.in_features) for one in layers.values()
        )
        self.ups = nn.ParameterList(torch.zeros(one.out_features, count * rank) for one in layers.values())
        self.changes: dict[nn.Module, tuple[Tensor, Tensor]] | None = None

    def _gates(self, mixes: Tensor) -> list[Tensor]:
        return list(mixes.repeat_interleave(self.rank, dim=-1).expand(len(self.names), -1, -1))

    def mix(self, mixes: Tensor, remember: bool = False) -> None:
        """`mixes` is [B, count], or [layers, B, count].

        With `remember`, a layer that is given the same tensor again, as a prompt's encoding is, costs one sum.
        """
        self.gates, self.changes = self._gates(mixes), {} if remember else None

    def _change(self, places: Sequence[int], inputs: Tensor, dtype: torch.dtype) -> Tensor:
        inputs, changes = inputs.float(), []
        for one in places:
            gates = self.gates[one].view(len(self.gates[one]), *[1] * (inputs.ndim - 2), -1)
            changes.append(F.linear(F.linear(inputs, self.downs[one]) * gates, self.ups[one]).to(dtype))
        return torch.cat(changes, dim=-1) if len(changes) > 1 else changes[0]

    def _add(self, places: Sequence[int], layer: nn.Module, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        if torch.compiler.is_compiling() or self.changes is None:
            return output + self._change(places, inputs[0], output.dtype)
        if layer not in self.changes or self.changes[layer][0] is not inputs[0]:
            self.changes[layer] = (inputs[0], self._change(places, inputs[0], output.dtype))
        return output + self.changes[layer][1]

    def hooks(self, network: nn.Module) -> Hooks:
        for place, name in enumerate(self.names):
            # The innermost layer stays when the user loads or unloads adapters of their own.
            layer = network.get_submodule(name)
            yield getattr(layer, "base_layer", layer), partial(self._add, [place])

    def fused_hooks(self, attentions: dict[str, nn.Module]) -> Hooks:
        """For the layers that `fuse_qkv_projections` has put in the place of ours."""
        for owner, attention in attentions.items():
            for name, parts in FUSED.items():
                if (layer := attention._modules.get(name)) is not None and f"{owner}.{parts[0]}" in self.names:
                    yield layer, partial(self._add, [self.names.index(f"{owner}.{part}") for part in parts])

    def pairs(self, mixes: Tensor) -> Pairs:
        """The `mixes` of one row as one LoRA."""
        weights = zip(self.names, self.downs, self.ups, self._gates(mixes), strict=True)
        return {
            name: (down[gates != 0].cpu(), (up * gates)[:, gates != 0].cpu()) for name, down, up, (gates,) in weights
        }
