"""The guides of a diffusers network: words, LoRAs, a narrow new network, or a copy of the base."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.backbones.pretrained.families import Arguments, Family
from invdiff.backbones.pretrained.steering import EnvironmentOffset, Hooks, LowRank, Pairs
from invdiff.backbones.pretrained.wiring import Wiring, respond
from invdiff.denoiser import Guide
from invdiff.method.guidance import LEFT_ALONE

LORA_LAYERS = r"to_[qkv]|to_out\.0|ff\.net\.0\.proj|ff\.net\.2|time_emb_proj|add_[qkv]_proj|norm1\.linear"
# The share of draws on which a LoRA is told no environment, as its one file for all environments is not.
BLIND_SHARE = 0.5


def narrow_network(family: Family, size: float, reads_base: bool) -> Any:
    """A new network of the base's kind, whose output starts at zero."""
    settings = {key: value for key, value in family.config.items() if not key.startswith("_")} | family.narrower(size)
    network = type(family.network)(**settings | {"in_channels": settings["in_channels"] * (2 if reads_base else 1)})
    for weight in network.get_submodule(family.last_layer).parameters():
        nn.init.zeros_(weight)
    return network


def twin_of(network: nn.Module) -> Any:
    """A network that shares the weights, and can take hooks and settings of its own."""
    return copy.deepcopy(network, {id(tensor): tensor for tensor in chain(network.parameters(), network.buffers())})


class PretrainedGuide(Guide):
    encoder: Any
    body: Any

    def __init__(self, encoder: nn.Module, body: nn.Module, wiring: Wiring, width: float = 1.0) -> None:
        super().__init__(encoder, body)
        self.wiring, self.width = wiring, width

    def _predict(self, noisy: Tensor, level: Tensor, conditions: Tensor, codes: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, noisy: Tensor, level: Tensor, conditions: Tensor, codes: Tensor) -> Tensor:
        return self.wiring.pieces.run(self._predict, noisy, level, conditions, codes.float(), width=self.width)


class WordsGuide(PretrainedGuide):
    """The base on a longer prompt. The empty one stays empty, so classifier-free guidance amplifies the words."""

    def __init__(
        self, reworded: Callable[[str, Sequence[int], Sequence[str]], str], counts: Sequence[int], wiring: Wiring
    ) -> None:
        super().__init__(nn.Identity(), nn.Identity(), wiring)
        self.reword, self.counts = reworded, list(counts)

    def reworded(self, text: str, environments: Sequence[int]) -> str:
        return self.reword(text, environments, self.wiring.texts.subject_of(text))

    def _predict(self, noisy: Tensor, level: Tensor, conditions: Tensor, codes: Tensor) -> Tensor:
        factors = [part.argmax(1).where(part.any(1), LEFT_ALONE) for part in codes.cpu().split(self.counts, dim=1)]
        asked = zip(self.wiring.texts.of(conditions), torch.stack(factors, dim=1).tolist(), strict=True)
        texts = [text and self.reworded(text, environments) for text, environments in asked]
        return self.wiring.predict_like_base(self.wiring.family.network, noisy, level, texts)


class NetworkGuide(PretrainedGuide):
    """A network of its own, which takes the environment as an offset to its time embedding.

    With a `size`, its share of the base's width, it is G. With none it is a copy of the base.
    """

    def __init__(self, network: Any, code_size: int, wiring: Wiring, size: float | None) -> None:
        super().__init__(EnvironmentOffset(code_size, wiring.family, network), network, wiring, size or 1.0)
        self.additive = size is not None
        self.reads_base = network.config.in_channels > wiring.family.config.in_channels
        for layer, hook in self.encoder.hooks(network):
            layer.register_forward_hook(hook)

    def respond(self, given: Arguments, level: Tensor, codes: Tensor) -> Tensor:
        """G's output in the base's own units, given what the base is given."""
        noise, sample = self.wiring.noise, self.wiring.family.sample
        if self.reads_base:
            noisy, prediction = given[sample].chunk(2, dim=1)
            given = given | {sample: torch.cat([noisy, noise.velocity(noisy, prediction, level)], dim=1)}
        self.encoder.codes = codes
        output = respond(self.body, given, level.device, self.additive or self.training)
        return output * noise.gain(level).view(-1, *[1] * (output.ndim - 1)) if self.additive else output

    def _predict(self, noisy: Tensor, level: Tensor, conditions: Tensor, codes: Tensor) -> Tensor:
        network = partial(self.respond, level=level, codes=codes)
        return self.wiring.predict(network, noisy, level, self.wiring.texts.of(conditions))


class AdapterGuide(PretrainedGuide):
    """LoRAs on the base's own weights. Like a stock LoRA, they act on both sides of classifier-free guidance."""

    def select(self, codes: Tensor, strength: Tensor, remember: bool = False) -> None:
        """Set the hooks for the next rows. A row whose `strength` [B, 1] is 0 gets the base's own output."""
        raise NotImplementedError

    def pairs(self, code: Tensor, strength: float) -> Pairs:
        raise NotImplementedError

    def hooks(self, network: nn.Module) -> Hooks:
        return self.body.hooks(network)

    @cached_property
    def twin(self) -> Any:
        twin = twin_of(self.wiring.family.network).eval()
        for layer, hook in chain(self.hooks(twin), self.body.fused_hooks(dict(twin.named_modules()))):
            layer.register_forward_hook(hook)
        if self.wiring.pieces.recomputes:
            twin.enable_gradient_checkpointing()
        return twin

    def _predict(self, noisy: Tensor, level: Tensor, conditions: Tensor, codes: Tensor) -> Tensor:
        self.select(codes, torch.ones_like(level)[:, None])
        return self.wiring.predict_like_base(self.twin, noisy, level, self.wiring.texts.of(conditions))

    def own_state(self) -> dict[str, Tensor]:
        """Under peft's names, which saved runs use."""
        state = self.encoder.state_dict(prefix="encoder.")
        for name, down, up in zip(self.body.names, self.body.downs, self.body.ups, strict=True):
            state[f"body.{name}.lora_A.default.weight"] = down.detach()
            state[f"body.{name}.lora_B.default.weight"] = up.detach()
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False) -> Any:
        for name, weight in self.own_state().items():
            if name in state_dict:
                weight.copy_(state_dict[name])
        return super().load_state_dict(state_dict, strict, assign)

    @torch.no_grad()
    def export(self, path: Path, code: Tensor, strength: float) -> None:
        """Write what the guide does for one code [code_size] as a stock LoRA file."""
        pairs, weights = self.pairs(code.to(self.body.ups[0].device), strength), {}
        # With one rank throughout, every loader gives every layer a scale of 1.
        rank = max(len(down) for down, _ in pairs.values())
        for name, (down, up) in pairs.items():
            weights[f"{self.wiring.family.part}.{name}.lora_A.weight"] = F.pad(down, (0, 0, 0, rank - len(down)))
            weights[f"{self.wiring.family.part}.{name}.lora_B.weight"] = F.pad(up, (0, rank - len(down)))
        save_file({name: weight.contiguous() for name, weight in weights.items()}, path, {"format": "pt"})


class ConditionGuide(AdapterGuide):
    """A LoRA for each environment, on the layers that read the condition."""

    def __init__(self, rank: int, code_size: int, wiring: Wiring) -> None:
        loras = LowRank(wiring.family.network, wiring.family.condition_layers, rank, code_size)
        super().__init__(nn.Identity(), loras, wiring)

    def _by_layer(self, codes: Tensor) -> Tensor:
        """[layers, B, code_size]. Under any emphasis, only the environments that are asked for are above 0."""
        plain, takes_emphasis = (codes > 0).to(codes), self.wiring.family.takes_emphasis
        return torch.stack([codes if takes_emphasis(name) else plain for name in self.body.names])

    def select(self, codes: Tensor, strength: Tensor, remember: bool = False) -> None:
        self.body.mix(self._by_layer(codes) * strength, remember)

    def pairs(self, code: Tensor, strength: float) -> Pairs:
        return self.body.pairs(self._by_layer(code[None]) * strength)


class LoraGuide(AdapterGuide):
    """One LoRA throughout the network, which takes the environment as an offset to its time embedding."""

    def __init__(self, rank: int, code_size: int, wiring: Wiring) -> None:
        family = wiring.family
        offset = EnvironmentOffset(code_size, family, family.network)
        super().__init__(offset, LowRank(family.network, LORA_LAYERS, rank, 1), wiring)
        self.blind, self.scale = False, 1.0

    def select(self, codes: Tensor, strength: Tensor, remember: bool = False) -> None:
        self.encoder.codes = codes * strength * (not self.blind)
        self.body.mix(strength * self.scale)

    def hooks(self, network: nn.Module) -> Hooks:
        return chain(self.encoder.hooks(network), self.body.hooks(network))

    def pairs(self, code: Tensor, strength: float) -> Pairs:
        pairs = self.body.pairs(code.new_full((1, 1), strength))
        if code.any():
            pairs |= self.encoder.pairs(code * strength, self.wiring.family.network, self.wiring.noise.count)
        return pairs

    def forward(self, noisy: Tensor, level: Tensor, conditions: Tensor, codes: Tensor) -> Tensor:
        if self.training:
            codes = codes * (torch.rand_like(level) >= BLIND_SHARE)[:, None]
        return super().forward(noisy, level, conditions, codes)

    @contextmanager
    def as_exported(self, scale: float) -> Iterator[None]:
        """As `export_blind` writes it."""
        self.blind, self.scale = True, scale
        try:
            yield
        finally:
            self.blind, self.scale = False, 1.0

    def export_blind(self, path: Path, scale: float) -> None:
        """One file for all environments."""
        self.export(path, torch.zeros(len(self.encoder.offsets)), scale)
