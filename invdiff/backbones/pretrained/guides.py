"""G for a diffusers UNet: a narrow new UNet, a copy of the base, or a LoRA on it.

Each takes the environment as an offset to its time embedding.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn

from invdiff.backbones.pretrained.noise import Noise
from invdiff.backbones.pretrained.texts import Texts
from invdiff.denoiser import Guide
from invdiff.engine.batches import in_pieces
from invdiff.engine.hardware import mixed_precision

WIDTH_STEP = 32
LORA_LAYERS = ["to_q", "to_k", "to_v", "to_out.0", "ff.net.0.proj", "ff.net.2", "time_emb_proj"]
# The share of draws on which a LoRA is told no environment, as it will not be once exported.
BLIND_SHARE = 0.5


def narrowed(widths: list[int], size: float) -> list[int]:
    """The paper's widths for Stable Diffusion 1.4 at 1/8, 1/4, 1/2, 3/4 and 1. At 3/4 only the widest stages shrink."""
    scaled = [width if 0.5 < size < 1 and width < max(widths) else size * width for width in widths]
    return [WIDTH_STEP * max(1, round(width / WIDTH_STEP)) for width in scaled]


def narrow_unet(base: Any, size: float, reads_base: bool) -> Any:
    widths = narrowed(list(base.config.block_out_channels), size)
    changes = {
        "block_out_channels": widths,
        "in_channels": base.config.in_channels * (2 if reads_base else 1),
        "norm_num_groups": min(base.config.norm_num_groups or WIDTH_STEP, widths[0] // 4),
        "attention_head_dim": None,
    }
    if "cross_attention_dim" in base.config:
        # This key is the number of heads. Attention costs as much for a narrow head as for a wide one.
        changes |= {"attention_head_dim": [width // WIDTH_STEP for width in widths], "transformer_layers_per_block": 1}
    unet = type(base)(**{key: value for key, value in base.config.items() if not key.startswith("_")} | changes)
    for weight in unet.conv_out.parameters():
        nn.init.zeros_(weight)
    return unet


class EnvironmentOffset(nn.Module):
    def __init__(self, code_size: int, unet: Any) -> None:
        super().__init__()
        self.offsets = nn.Parameter(torch.zeros(code_size, unet.time_embedding.linear_2.out_features))

    def forward(self, codes: Tensor) -> Tensor:
        # The factor lets these weights, which start at zero, reach the embedding's size in few steps.
        return 4 * codes @ self.offsets


class UNetGuide(Guide):
    body: Any

    def __init__(self, unet: Any, code_size: int, noise: Noise, texts: Texts, piece: int, additive: bool) -> None:
        unet.class_embedding = nn.Identity()
        super().__init__(EnvironmentOffset(code_size, unet), unet)
        self.noise, self.texts, self.piece, self.additive = noise, texts, piece, additive
        self.reads_base = unet.config.in_channels > unet.config.out_channels

    def respond(self, noisy: Tensor, level: Tensor, timesteps: Tensor, inputs: dict[str, Any], codes: Tensor) -> Tensor:
        """G's output in the base's own units, given what the base is given."""
        if self.reads_base:
            noisy, prediction = noisy.chunk(2, dim=1)
            noisy = torch.cat([noisy, self.noise.velocity(noisy, prediction, level)], dim=1)
        with mixed_precision(noisy.device, self.additive or self.training):
            output = self.body(noisy, timesteps, class_labels=self.encoder(codes), **inputs).sample.float()
        return output * self.noise.gain(level) if self.additive else output

    def _predict(self, noisy: Tensor, level: Tensor, conditions: Tensor, codes: Tensor) -> Tensor:
        output = self.respond(noisy, level, self.noise.timesteps(level), self.texts.inputs(conditions), codes)
        return output / self.noise.gain(level)

    def forward(self, noisy: Tensor, level: Tensor, conditions: Tensor, codes: Tensor) -> Tensor:
        return in_pieces(self._predict, self.piece, noisy, level, conditions, codes)


class LoraGuide(UNetGuide):
    def __init__(self, base: Any, rank: int, code_size: int, noise: Noise, texts: Texts, piece: int) -> None:
        from peft import LoraConfig, inject_adapter_in_model

        # A twin that shares the base's weights takes the adapter, so the base itself is never touched.
        twin = copy.deepcopy(base, {id(weight): weight for weight in base.parameters()})
        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=LORA_LAYERS), twin)
        super().__init__(twin, code_size, noise, texts, piece, additive=False)
        self.blind = False
        for weight in self._own_weights().values():
            weight.data = weight.data.float()

    def _own_weights(self) -> dict[str, nn.Parameter]:
        return {name: weight for name, weight in self.named_parameters() if "lora_" in name or "offsets" in name}

    def unfreeze(self) -> None:
        for weight in self._own_weights().values():
            weight.requires_grad_(True)

    def own_state(self) -> dict[str, Tensor]:
        return {name: weight.detach() for name, weight in self._own_weights().items()}

    def respond(self, noisy: Tensor, level: Tensor, timesteps: Tensor, inputs: dict[str, Any], codes: Tensor) -> Tensor:
        with mixed_precision(noisy.device, self.body.conv_in.weight.dtype == torch.bfloat16):
            return self.body(noisy, timesteps, class_labels=self.encoder(codes), **inputs).sample.float()

    def forward(self, noisy: Tensor, level: Tensor, conditions: Tensor, codes: Tensor) -> Tensor:
        if self.training:
            codes = codes * (torch.rand_like(level) >= BLIND_SHARE)[:, None]
        return super().forward(noisy, level, conditions, 0 * codes if self.blind else codes)

    @contextmanager
    def as_exported(self, scale: float) -> Iterator[None]:
        layers = [layer for layer in self.body.modules() if hasattr(layer, "set_scale")]
        self.blind = True
        for layer in layers:
            layer.set_scale("default", scale)
        try:
            yield
        finally:
            self.blind = False
            for layer in layers:
                layer.set_scale("default", 1.0)

    def export(self, path: Path, scale: float) -> None:
        from peft import get_peft_model_state_dict

        weights = get_peft_model_state_dict(self.body)
        scaled = {f"unet.{name}": (scale if "lora_B" in name else 1) * value.cpu() for name, value in weights.items()}
        save_file(scaled, path, {"format": "pt"})
