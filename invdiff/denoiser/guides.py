"""The networks that guide a model, and the ones that any model gets without writing its own."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from invdiff.engine.hardware import mixed_precision
from invdiff.errors import InvdiffError


class PromptEncoder(nn.Module):
    """Φ for a model that embeds prompt numbers. It starts as a copy of that embedding.

    Prompt and environment are added, so that a pair with no examples still has an embedding.
    """

    def __init__(self, prompts: nn.Embedding, code_size: int) -> None:
        super().__init__()
        self.prompts = copy.deepcopy(prompts)
        self.environments = nn.Parameter(torch.zeros(code_size, prompts.embedding_dim))

    def forward(self, conditions: Tensor, codes: Tensor) -> Tensor:
        # The factor lets these weights, which start at zero, reach the size of the prompts' in few steps.
        return self.prompts(conditions) + 4 * codes @ self.environments


class Guide(nn.Module):
    """A trainable network body(x_t, t, Φ(y, e)), whose output has the shape of a prediction.

    `encoder` is Φ. It takes conditions [B, ...] and environment codes [B, code_size].
    """

    reads_base = False
    """Whether the base's prediction is joined to x_t, along dimension 1."""

    def __init__(self, encoder: nn.Module, body: nn.Module) -> None:
        super().__init__()
        self.encoder = encoder
        self.body = body

    def forward(self, noisy: Tensor, level: Tensor, conditions: Tensor, codes: Tensor) -> Tensor:
        with mixed_precision(noisy.device):
            return self.body(noisy, level, self.encoder(conditions, codes)).float()

    def unfreeze(self) -> None:
        self.requires_grad_(True)

    def own_state(self) -> dict[str, Tensor]:
        """The weights that are not the base's."""
        return self.state_dict()


class SteeredCopy(Guide):
    """A copy of any model, in which the environment shifts the output of every linear and convolution layer."""

    body: Any

    def __init__(self, model: nn.Module, code_size: int) -> None:
        body = copy.deepcopy(model)
        layers = [one for one in body.modules() if isinstance(one, nn.Linear | nn.Conv1d | nn.Conv2d | nn.Conv3d)]
        if not layers:
            raise InvdiffError(f"{type(model).__name__} has no linear or convolution layer. Give it a build_copy.")
        super().__init__(nn.ParameterList(torch.zeros(code_size, len(one.weight)) for one in layers), body)
        self.layers = layers

    def train(self, mode: bool = True) -> Self:
        """Batch statistics would take the shifts out again, so the copy always runs as it does in sampling."""
        super().train(mode).body.eval()
        return self

    def respond(self, noisy: Tensor, level: Tensor, conditions: Tensor) -> Tensor:
        return self.body.predict(noisy, level, conditions)

    def forward(self, noisy: Tensor, level: Tensor, conditions: Tensor, codes: Tensor) -> Tensor:
        def shift(offset: Tensor, layer: nn.Module, _: object, output: Tensor) -> Tensor:
            return output + offset.view(-1, *[1] * len(getattr(layer, "kernel_size", ()))).to(output.dtype)

        # Inside a model the samples may lie along any dimension, so each environment's go through on their own.
        output = torch.zeros_like(noisy)
        for code in codes.unique(dim=0) if codes.shape[1] else codes[:1]:
            rows = (codes == code).all(1)
            with ExitStack() as hooks:
                for layer, offsets in zip(self.layers, self.encoder.parameters(), strict=True):
                    hooks.enter_context(layer.register_forward_hook(partial(shift, code.float() @ offsets)))
                output[rows] = self.respond(noisy[rows], level[rows], conditions[rows])
        return output


class Departure(SteeredCopy):
    """What that copy takes off the model's own prediction, which starts at zero."""

    def __init__(self, model: Any, code_size: int) -> None:
        super().__init__(model, code_size)
        self.from_base = torch.no_grad()(model.predict)

    def respond(self, noisy: Tensor, level: Tensor, conditions: Tensor) -> Tensor:
        return self.from_base(noisy, level, conditions) - super().respond(noisy, level, conditions)


class Guided(nn.Module):
    """A model's guides. `code_size` is the length of an environment's code."""

    def build_copy(self, code_size: int) -> Guide:
        """A guide that shares no weights with the model, and whose output starts equal to `predict`'s."""
        return SteeredCopy(self, code_size)

    def build_guide(self, size: float, code_size: int) -> Guide:
        """A guide of `size` times the model's width, whose output starts at zero. The default has its full width."""
        return Departure(self, code_size)

    def build_lora(self, rank: int, code_size: int) -> Guide:
        """As `build_copy`, but only low-rank changes to the model's weights are trained."""
        raise NotImplementedError

    def build_condition(self, rank: int, code_size: int) -> Guide:
        """As `build_lora`, with one for each environment, on the few layers that read the condition."""
        raise NotImplementedError

    def build_words(self, reworded: Callable[[str, Sequence[int], Sequence[str]], str], counts: Sequence[int]) -> Guide:
        """The model itself, given `reworded(prompt, environments, subject)`. `counts` has one for each factor."""
        raise NotImplementedError
