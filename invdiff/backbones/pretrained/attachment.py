"""A guide on a user's own pipeline. It works through hooks, so taking it off leaves every weight as it was."""

import inspect
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.backbones.pretrained.guides import EnvironmentOffset, UNetGuide
from invdiff.backbones.pretrained.noise import Noise
from invdiff.backbones.pretrained.pipelines import uncompiled
from invdiff.backbones.pretrained.prompt_finder import PromptFinder
from invdiff.errors import InvdiffError, reading
from invdiff.method.guidance import GuideConfig

SIGNS_READ = 256
FUSED = {"to_qkv": ("to_q", "to_k", "to_v"), "to_kv": ("to_k", "to_v")}
MARK = "_invdiff_attachment"


def noise_seeds(noisy: Tensor) -> list[int]:
    """A seed for each row, from signs, which neither precision nor a scheduler's scaling changes.

    Both sides of classifier-free guidance start from the same noise, so they get the same environment.
    """
    return [zlib.crc32(row.tobytes()) for row in (noisy.flatten(1)[:, :SIGNS_READ] > 0).cpu().numpy()]


def refuse_saving(*_: object, **__: object) -> NoReturn:
    raise InvdiffError(
        "A saved pipeline would not hold the guide. Call invdiff.detach(pipeline) first, and keep the run folder."
    )


class Attachment:
    """As a context manager, it detaches on leaving."""

    def __init__(self, pipeline: Any, config: GuideConfig, noise: Noise, finder: PromptFinder) -> None:
        self.unet, self.config, self.noise, self.finder = uncompiled(pipeline.unet), config, noise, finder
        if self.unet is not pipeline.unet or self.unet._compiled_call_impl:
            torch.compiler.reset()  # Code that is compiled already would not call new hooks.
        self.arguments = inspect.signature(type(self.unet).forward)
        self.texts: Sequence[str] = ()
        self.first = self.last = -1.0
        self.codes = self.level = torch.empty(0)
        self.undo: list[Callable[[], object]] = []
        self._hook(self.unet.register_forward_pre_hook, self._before, with_kwargs=True)
        self._hook(self.unet.register_forward_hook, self._after, with_kwargs=True)
        self._set(self.unet, MARK, self)
        for owner in (pipeline, self.unet):
            self._set(owner, "save_pretrained", refuse_saving)
        if hasattr(pipeline, "encode_prompt"):
            self._set(pipeline, "encode_prompt", partial(self._encode_prompt, pipeline.encode_prompt))

    def _hook(self, register: Callable[..., Any], hook: Callable[..., Any], **options: bool) -> None:
        # Compiled code keeps calling a hook that has been removed, so the hook itself has to stop.
        @torch.compiler.disable
        def while_attached(*arguments: Any) -> Any:
            return hook(*arguments) if self.undo else None

        self.undo.append(register(while_attached, **options).remove)

    def _set(self, owner: Any, name: str, value: object) -> None:
        own = vars(owner)
        self.undo.append(partial(own.update, {name: own[name]}) if name in own else partial(own.pop, name))
        own[name] = value

    def detach(self) -> None:
        while self.undo:
            self.undo.pop()()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.detach()

    def _encode_prompt(self, original: Any, prompt: str | Sequence[str] | None = None, *rest: Any, **named: Any) -> Any:
        self.texts, self.last = [prompt] if isinstance(prompt, str) else prompt or (), -1.0
        return original(prompt, *rest, **named)

    def _draw(self, noisy: Tensor, states: Tensor | None) -> Tensor:
        seeds = noise_seeds(noisy)
        half = len(seeds) // 2
        images = half if seeds[:half] == seeds[half:] else len(seeds)
        prompts = list(map(self.finder.by_text, self.texts))
        # With prompt_embeds, or in another pipeline that shares the UNet, no text was seen.
        prompts = prompts or ([None] if states is None else self.finder.by_encoding(states[-images:]))
        shares = self.config.shares_of([prompts[row % images * len(prompts) // images] for row in range(len(seeds))])
        environments = torch.zeros(len(seeds), len(shares), dtype=torch.long)
        for row, seed in enumerate(seeds):
            generator = torch.Generator().manual_seed(seed)
            for index, factor in enumerate(shares):
                environments[row, index] = torch.multinomial(torch.tensor(factor[row]), 1, generator=generator)
        self.texts = ()
        return environments

    def _inputs(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        return self.arguments.bind(self.unet, *args, **kwargs).arguments

    def _before(self, _: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        given = self._inputs(args, kwargs)
        noisy = given["sample"]
        timesteps = torch.as_tensor(given["timestep"], device=noisy.device).expand(len(noisy))
        now = float(timesteps[0])
        if now > self.last or now == self.first or len(noisy) > len(self.codes):
            environments = self._draw(noisy, given.get("encoder_hidden_states"))
            self.codes, self.first = self.config.codes(environments.to(noisy.device)), now
        # A callback may end classifier-free guidance early, which leaves the second half.
        self.codes, self.last, self.level = self.codes[-len(noisy) :], now, self.noise.level(timesteps)

    def _after(self, _: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any], output: Any) -> Any:
        prediction = self._guided(output[0], self._inputs(args, kwargs)).to(output[0].dtype)
        return (prediction,) if isinstance(output, tuple) else type(output)(sample=prediction)

    def _guided(self, output: Tensor, given: dict[str, Any]) -> Tensor:
        return output


class NetworkAttachment(Attachment):
    """G runs beside the pipeline's UNet, with its own weights in full precision."""

    def __init__(self, guide: UNetGuide, *rest: Any) -> None:
        super().__init__(*rest)
        self.guide = guide

    def _guided(self, output: Tensor, given: dict[str, Any]) -> Tensor:
        def from_guide() -> Tensor:
            noisy = given["sample"].to(output.device).float()
            if self.guide.reads_base:
                noisy = torch.cat([noisy, output.float() / self.noise.gain(self.level)], dim=1)
            inputs = {}
            if "encoder_hidden_states" in given:
                inputs["encoder_hidden_states"] = given["encoder_hidden_states"].float()
                added = given.get("added_cond_kwargs") or {}
                inputs["added_cond_kwargs"] = {name: added[name].float() for name in added if name != "image_embeds"}
            return self.guide.to(output.device).respond(noisy, self.level, given["timestep"], inputs, self.codes)

        return self.config.combine(self.level.view(-1, 1, 1, 1), output.float, from_guide)


class LoraAttachment(Attachment):
    """The LoRA acts inside the pipeline's UNet, where it adds to the user's own adapters and is not one of them."""

    def __init__(self, weights: Mapping[str, Tensor], *rest: Any) -> None:
        super().__init__(*rest)
        self.offset = EnvironmentOffset(sum(self.config.environment_counts), self.unet)
        self.offset.load_state_dict({"offsets": weights["encoder.offsets"]})
        self.active = False
        self._hook(self.unet.time_embedding.register_forward_hook, self._add_environment)
        self.pairs = {
            name.removeprefix("body.").partition(".lora_A.")[0]: [weight, weights[name.replace(".lora_A.", ".lora_B.")]]
            for name, weight in weights.items()
            if ".lora_A." in name
        }
        for name, pair in self.pairs.items():
            self._adapt_layer(self.unet.get_submodule(name), [pair])
        owners = [name.removesuffix(".to_q") for name in self.pairs if name.endswith(".to_q")]
        self.attentions = {name: self.unet.get_submodule(name) for name in owners}
        self.fused: set[nn.Module] = set()
        self._adapt_fused()

    def _adapt_layer(self, layer: nn.Module, pairs: list[list[Tensor]]) -> None:
        # The innermost layer stays when the user loads or unloads adapters of their own.
        self._hook(getattr(layer, "base_layer", layer).register_forward_hook, partial(self._adapt, pairs))

    def _adapt_fused(self) -> None:
        """`fuse_qkv_projections` puts new layers in the place of ours, and may be called at any time."""
        for owner, attention in self.attentions.items():
            for name, parts in FUSED.items():
                if (layer := getattr(attention, name, None)) is not None and layer not in self.fused:
                    self.fused.add(layer)
                    self._adapt_layer(layer, [self.pairs[f"{owner}.{part}"] for part in parts])

    @classmethod
    def load(cls, folder: Path, *rest: Any) -> Self:
        with reading(folder / "guidance.safetensors") as path:
            weights = load_file(path)
        return cls(weights, *rest)

    def _add_environment(self, _: nn.Module, __: object, output: Tensor) -> Tensor:
        return output + self.offset.to(output.device)(self.codes).to(output.dtype) if self.active else output

    def _adapt(self, pairs: list[list[Tensor]], _: nn.Module, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        if not self.active:
            return output
        for pair in pairs:
            pair[:] = [weight.to(output.device) for weight in pair]
        changes = [F.linear(F.linear(inputs[0].float(), down), up) for down, up in pairs]
        return output + torch.cat(changes, dim=-1).to(output.dtype)

    def _before(self, unet: nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        super()._before(unet, args, kwargs)
        self._adapt_fused()
        self.active = self.config.delta != 0 and float(self.level[0]) > self.config.lowest_level

    def _guided(self, output: Tensor, given: dict[str, Any]) -> Tensor:
        if not self.active:
            return output
        self.active = False

        def from_base() -> Tensor:
            return type(self.unet).forward(**given)[0].float()

        return self.config.combine(self.level.view(-1, 1, 1, 1), from_base, output.float)


def detach(pipeline: Any) -> None:
    """Take a run's guide off `pipeline`, if one is on it."""
    if attachment := vars(uncompiled(pipeline.unet)).get(MARK):
        attachment.detach()
