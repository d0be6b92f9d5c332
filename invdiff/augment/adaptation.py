"""Adapting a copy of the generator to a few conflict samples, without losing what z says of the content."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.augment.conflicts import Conflicts
from invdiff.augment.projection import LEVELS, generate
from invdiff.backbones.pretrained.model import Pretrained
from invdiff.data import Dataset
from invdiff.denoiser import Denoiser, Guide, Network
from invdiff.engine.journal import Journal
from invdiff.engine.trainer import Schedule, train
from invdiff.method.objective import denoising_losses

LORA_RANK = 8
# At a guide's rate, a small model's LoRA is too slow to change the colours that z holds.
SMALL_LORA_PACE = 4
BATCH_SIZE = 32
# So many images of a batch share an environment, and their patches are pooled.
GROUP = 4
PATCH = 3
DIRECTIONS = 32
LAYOUT_GRID = 16
LAYOUT_WEIGHT = 2.0
# Noise added to z. Textures are made from it, and repeats of one image differ by it.
JITTER = 0.1
# The environment must outweigh the colours in z within a few hundred steps.
LOUDNESS = 8.0


def layout_distance(first: Tensor, second: Tensor) -> Tensor:
    """1 − the cosine [B] between two images' pairwise similarities of places. A change of colour costs nothing."""

    def places(images: Tensor) -> Tensor:
        values = F.adaptive_avg_pool2d(images, min(images.shape[-1], LAYOUT_GRID)).flatten(2)
        return values - values.mean(2, keepdim=True)

    def overlap(left: Tensor, right: Tensor) -> Tensor:
        """⟨LᵀL, RᵀR⟩, without forming those matrices of places × places."""
        return (left @ right.mT).square().sum((1, 2)) + 1e-8

    first, second = places(first), places(second)
    return 1 - overlap(first, second) / (overlap(first, first) * overlap(second, second)).sqrt()


def patch_distance(first: Tensor, second: Tensor) -> Tensor:
    """The sliced Wasserstein distance between the small patches of two sets of images, averaged over groups.

    It stands in for A²'s patch discriminator: it sees colour and texture, and cannot see a shape.
    """
    filters = torch.randn(DIRECTIONS, first.shape[1], PATCH, PATCH, device=first.device)
    # Half see only texture and half only colour, so that neither drowns the other.
    filters[1::2] *= F.pad(filters.new_ones(1, 1), [PATCH // 2] * 4)
    filters[::2] -= filters[::2].mean((2, 3), keepdim=True)
    stride = -(-first.shape[-1] // LAYOUT_GRID) | 1
    responses = (F.conv2d(images, filters, stride=stride).unflatten(0, (-1, GROUP)) for images in (first, second))
    have, want = (one.transpose(1, 2).flatten(2).sort().values for one in responses)
    return ((have - want).abs().mean((0, 2)) / (want.std((0, 2)) + 1e-3)).mean()


class Adapted:
    """G_d(z, y, e): the generator, told which environment to show. It is a LoRA where the backbone has one."""

    def __init__(self, base: Denoiser, environment_count: int) -> None:
        self.base, self.environment_count = base, environment_count
        self.kind: Network = "lora"
        try:
            guide = base.build_lora(LORA_RANK, environment_count)
        except NotImplementedError:
            self.kind, guide = "copy", base.build_copy(environment_count)
        self.guide: Guide = guide.to(base.device).eval()

    def predict(self, noisy: Tensor, level: Tensor, conditions: Tensor, environments: Tensor) -> Tensor:
        return self.guide(noisy, level, conditions, LOUDNESS * F.one_hot(environments, self.environment_count))

    def __call__(self, latents: Tensor, conditions: Tensor, environments: Tensor) -> Tensor:
        jittered = latents + JITTER * torch.randn_like(latents)
        return generate(self.base, partial(self.predict, conditions=conditions, environments=environments), jittered)


def adapt(
    base: Denoiser, data: Dataset, conflicts: Conflicts, sources: Dataset, latents: Tensor, steps: int, journal: Journal
) -> Adapted:
    """`latents` are the projections of `sources`."""
    adapted, device = Adapted(base, conflicts.environment_count), base.device
    exemplars, shown = data[conflicts.rows], conflicts.environments[conflicts.rows]
    members = (shown.unique()[:, None] == shown).float()

    def loss_of(rows: Tensor) -> Tensor:
        adapted.guide.eval()  # In training mode, a LoRA is often not told the environment.
        groups = torch.randint(len(members), (len(rows) // GROUP,))
        partners = torch.multinomial(members[groups], GROUP, replacement=True).flatten()
        real, conditions, wanted = (
            one[partners].to(device) for one in (exemplars.samples, exemplars.conditions, shown)
        )
        made = adapted(latents[rows].to(device), sources.conditions[rows].to(device), wanted)
        level, noise = LEVELS[-1] * (1 - torch.rand(len(rows), device=device)), torch.randn_like(real)
        fit = denoising_losses(base, partial(adapted.predict, environments=wanted), real, conditions, level, noise)
        layout = layout_distance(made, sources.samples[rows].to(device))
        return fit.mean() + patch_distance(made, real) + LAYOUT_WEIGHT * layout.mean()

    usual = base.schedule(steps, adapted.kind)
    size = GROUP * max(1, min(usual.batch_size, BATCH_SIZE) // GROUP)
    pace = SMALL_LORA_PACE if isinstance(base, Pretrained) and not base.large else 1
    adapted.guide.unfreeze()
    schedule = Schedule(steps, usual.learning_rate * pace, size, usual.muon)
    train(adapted.guide, loss_of, torch.ones(len(latents)), schedule, "Adapting to the conflict samples", journal)
    return adapted
