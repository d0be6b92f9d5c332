"""A diffusion model as A²'s generator G(z), and the search for the z that gives an image."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor

from invdiff.backbones.pretrained.model import Pretrained
from invdiff.denoiser import Denoiser
from invdiff.encoders.vgg import Vgg16
from invdiff.engine.batches import in_pieces
from invdiff.engine.hardware import mixed_precision

# z lies at the last of these noise levels, where it still holds the layout that carries the label.
LEVELS = (0.15, 0.3, 0.5)
LEARNING_RATE = 0.03
# (x_t, level) -> prediction
Predict = Callable[[Tensor, Tensor], Tensor]


def separate(base: Denoiser, noisy: Tensor, prediction: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
    """The sample and the noise that a prediction implies. x_t and the target are linear in both, for ε, v and flows."""
    one, zero = torch.ones_like(noisy), torch.zeros_like(noisy)
    a, b, c, d = (mix(*pair, level) for mix in (base.add_noise, base.target) for pair in ((one, zero), (zero, one)))
    determinant = a * d - b * c
    return (d * noisy - b * prediction) / determinant, (a * prediction - c * noisy) / determinant


def level_for(samples: Tensor, level: float) -> Tensor:
    return samples.new_full((len(samples),), level)


def travel(base: Denoiser, predict: Predict, noisy: Tensor, levels: tuple[float, ...]) -> Tensor:
    """DDIM's steps from the first of `levels` to the last, up or down. Level 0 is the clean sample."""
    for start, end in pairwise(levels):
        level = level_for(noisy, start)
        clean, noise = separate(base, noisy, predict(noisy, level), level)
        noisy = base.add_noise(clean, noise, level_for(noisy, end)) if end else clean
    return noisy


def invert(base: Denoiser, predict: Predict, clean: Tensor) -> Tensor:
    return travel(base, predict, base.add_noise(clean, torch.zeros_like(clean), level_for(clean, LEVELS[0])), LEVELS)


def generate(base: Denoiser, predict: Predict, latents: Tensor) -> Tensor:
    return travel(base, predict, latents, (*LEVELS[::-1], 0.0))


def as_pixels(base: Denoiser, samples: Tensor) -> Tensor:
    """Images [B, 3, H, W], with gradients."""
    if isinstance(base, Pretrained) and base.vae is not None:
        with mixed_precision(samples.device, base.large):
            samples = base.from_latents(samples).float()
    return samples.expand(-1, 3, -1, -1)


def appearance(base: Denoiser, vgg: Vgg16, samples: Tensor) -> list[Tensor]:
    images = as_pixels(base, samples)
    with mixed_precision(images.device):
        return [images, *vgg.activations(images.contiguous(memory_format=torch.channels_last))]


def mismatch(base: Denoiser, vgg: Vgg16, samples: Tensor, *wanted: Tensor) -> Tensor:
    """L_recon + L_perc [B]. Each of VGG16's maps counts relative to its own size, and together they count as one."""
    pixels, *maps = (
        (have - want).float().square().mean((1, 2, 3)) / want.float().square().mean((1, 2, 3)).clamp(min=1e-3)
        for have, want in zip(appearance(base, vgg, samples), wanted, strict=True)
    )
    return pixels + torch.stack(maps).mean(0)


def project(base: Denoiser, vgg: Vgg16, iterations: int, clean: Tensor, conditions: Tensor) -> Tensor:
    """z* = argmin L_recon(G(z), x) + L_perc(G(z), x), by Adam from a DDIM inversion."""

    def predict(noisy: Tensor, level: Tensor) -> Tensor:
        return base.predict(noisy, level, conditions)

    piece = base.piece if isinstance(base, Pretrained) else len(clean)
    with torch.no_grad():
        latents, wanted = invert(base, predict, clean), appearance(base, vgg, clean)
    optimizer = torch.optim.Adam([latents.requires_grad_()], LEARNING_RATE)
    for _ in range(iterations):
        with torch.enable_grad():
            losses = in_pieces(partial(mismatch, base, vgg), piece, generate(base, predict, latents), *wanted)
            (latents.grad,) = torch.autograd.grad(losses.sum(), latents)
        optimizer.step()
    return latents.detach()
