"""What every backbone over images [B, C, H, W] can offer the method: views, a classifier, recolouring."""

from collections.abc import Callable

import torch
from einops import rearrange, reduce
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.denoiser import Translator

THUMBNAIL = 64
# About one 8-bit step, for values in [-1, 1]. Differences below it are not worth telling apart.
FAINTEST = 0.01
IMAGES_FOR_COLOUR_STATISTICS = 1000


def map_eigenvalues(symmetric: Tensor, function: Callable[[Tensor], Tensor]) -> Tensor:
    values, vectors = torch.linalg.eigh(symmetric)
    return (vectors * function(values)[..., None, :]) @ vectors.mT


def colour_range(images: Tensor) -> Tensor:
    """Each channel's mean, and its darkest and brightest values."""
    pixels = images.flatten(2)
    few = max(1, pixels.shape[2] // 64)
    extremes = [pixels.topk(few, dim=2, largest=largest).values.mean(2) for largest in (False, True)]
    return torch.cat([pixels.mean(2), *extremes], dim=1)


def colour_contrast(images: Tensor) -> Tensor:
    """The hues in which pixels differ. The logarithm keeps that apart from how many of them do."""
    centred = images.flatten(2) - images.flatten(2).mean(2, keepdim=True)
    covariance = centred @ centred.mT / centred.shape[2]
    logarithm = map_eigenvalues(covariance, lambda values: (values + 20 * FAINTEST**2).log())
    return torch.cat([logarithm.flatten(1), colour_range(images)], dim=1)


def border(images: Tensor) -> Tensor:
    """The colours of the edges and corners, which are mostly background."""
    edges = [images[:, :, 0], images[:, :, -1], images[:, :, :, 0], images[:, :, :, -1]]
    corners = [images[:, :, row, column] for row in (0, -1) for column in (0, -1)]
    return torch.cat([*(edge.mean(2) for edge in edges), *corners], dim=1)


def texture(images: Tensor) -> Tensor:
    """The strength of local change, faint and strong, in each direction, at three distances and between channels."""
    changes = [images.diff(n=2, dim=2), images.diff(n=2, dim=3), images.diff(dim=2).diff(dim=3)]
    for reach in (1, 2, 3):
        near, far = slice(None, -reach), slice(reach, None)
        changes += [
            images[..., far] - images[..., near],
            images[..., far, :] - images[..., near, :],
            images[..., far, far] - images[..., near, near],
            images[..., far, near] - images[..., near, far],
        ]
    strengths = [change.abs().mean(1).flatten(1) + FAINTEST for change in changes]
    strengths.append((images - images.mean(1, keepdim=True)).abs().mean(1).flatten(1) + FAINTEST)
    faint = [strength.log().mean(1) for strength in strengths]
    return torch.stack([*faint, *(strength.mean(1).log() for strength in strengths)], dim=1)


def shading(images: Tensor) -> Tensor:
    """Where the light comes from: it caps the brightness, and adds a slope to the small steps in its logarithm."""
    brightness = (images + 1 + 4 * FAINTEST).clamp(min=FAINTEST)
    mean, top = brightness.mean(1).log(), brightness.amax(1).log()
    steps = [mean.diff(dim=axis).flatten(1) * mean.shape[axis] / scale for axis in (1, 2) for scale in (0.5, 2, 8)]
    slopes = [5 * (one * (-one.square() / 2).exp()).mean(1, keepdim=True) for one in steps]
    return torch.cat([*slopes, *(F.adaptive_avg_pool1d(top.amax(axis), 5) for axis in (1, 2))], dim=1)


def slant(images: Tensor) -> Tensor:
    """Which way things lean: those harmonics of the edges' direction that a mirror would turn round."""
    across = torch.tensor([[-3.0, 0, 3], [-10, 0, 10], [-3, 0, 3]], device=images.device)
    edges = torch.complex(*F.conv2d(images.mean(1, keepdim=True), torch.stack([across, across.T])[:, None]).unbind(1))
    strength = edges.abs()[:, None] + FAINTEST
    harmonics = (edges[:, None] / strength).square().expand(-1, 3, -1, -1).cumprod(1) * strength
    sines, cosines = (F.adaptive_avg_pool2d(part, 2) for part in (harmonics.imag, harmonics.real))
    return torch.cat([sines.sum(3), cosines.diff(dim=3)[..., 0]], dim=1).flatten(1) / strength.mean((2, 3))


def summarise(images: Tensor) -> dict[str, Tensor]:
    # Each is a smooth average. A median or a threshold would cut a continuum into false clusters.
    return {
        "colour range": colour_range(images),
        "colour contrast": colour_contrast(images),
        "border": border(images),
        "texture": texture(images),
        "layout": F.adaptive_avg_pool2d(images, 8).flatten(1),
    }


def views_of(images: Tensor) -> dict[str, Tensor]:
    """What the grouper looks through. Saved judges read `summarise`, so that stays as it is."""
    return summarise(images) | {"shading": shading(images), "slant": slant(images)}


def build_features(channels: int, side: int, width: int) -> nn.Module:
    def stage(before: int, after: int, stride: int) -> list[nn.Module]:
        return [nn.Conv2d(before, after, 3, stride, padding=1), nn.BatchNorm2d(after), nn.ReLU()]

    stride = 1 if side <= 16 else 2
    grid = -(-side // (4 * stride))
    layers = stage(channels, 16, stride) + stage(16, 32, 2) + stage(32, 64, 2)
    trunk = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * grid**2, width), nn.ReLU())
    return trunk.to(memory_format=torch.channels_last)


def fit_recolouring(images: Tensor, environments: Tensor) -> Translator:
    """Optimal transport between Gaussians fitted to each environment's pixel colours.

    The same map applies to every pixel, so it cannot change a shape.
    """
    clouds = [
        rearrange(images[environments == index][:IMAGES_FOR_COLOUR_STATISTICS], "b c h w -> c (b h w)").double()
        for index in range(int(environments.max()) + 1)
    ]
    means = torch.stack([reduce(cloud, "c n -> c", "mean") for cloud in clouds])
    covariances = torch.stack([cloud.cov() for cloud in clouds]) + 10 * FAINTEST**2 * torch.eye(images.shape[1])
    root, inverse_root = (map_eigenvalues(covariances, power)[:, None] for power in (torch.sqrt, torch.rsqrt))
    maps = inverse_root @ map_eigenvalues(root @ covariances @ root, torch.sqrt) @ inverse_root
    shifts = means - torch.einsum("stij,sj->sti", maps, means)
    darkest, brightest = images.aminmax()

    def recolour(batch: Tensor, source: Tensor, wanted: Tensor) -> Tensor:
        mapped = torch.einsum("bij,bjhw->bihw", maps[source, wanted].float(), batch)
        return (mapped + shifts[source, wanted, :, None, None].float()).clamp(darkest, brightest)

    return recolour


def thumbnails(images: Tensor) -> Tensor:
    """For summaries whose cost must not grow with the images' size."""
    return F.adaptive_avg_pool2d(images, min(images.shape[-1], THUMBNAIL))
