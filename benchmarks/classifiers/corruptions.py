"""The ten corruptions of Corrupted CIFAR-10, in class order, on images [N, 3, H, W] in [0, 1].

They follow Hendrycks and Dietterich's descriptions. Snow, frost and spatter use random textures in place of theirs.
"""

import io

import numpy as np
import torch
from PIL import Image
from torch.nn import functional as F


def blotches(images, grain):
    """Smooth noise [N, 1, H, W] of unit variance."""
    side = images.shape[-1]
    noise = F.interpolate(torch.randn(len(images), 1, side // grain, side // grain), side, mode="bicubic")
    return noise / noise.std()


def blurred(images, kernel):
    channels = images.shape[1]
    padded = F.pad(images, [len(kernel) // 2] * 4, mode="reflect")
    return F.conv2d(padded, (kernel / kernel.sum()).expand(channels, 1, -1, -1), groups=channels)


def snow(images):
    flakes = 2.5 * blurred((blotches(images, 1) > 1.9).float(), torch.eye(5))
    return 0.8 * images + 0.2 * (1.5 * images.mean(1, keepdim=True) + 0.5) + flakes


def frost(images):
    ice = 0.6 + 0.15 * blotches(images, 4) + 0.1 * blotches(images, 1)
    return 0.75 * images + 0.45 * ice * torch.tensor([0.8, 0.9, 1.0])[:, None, None]


def defocus(images):
    places = torch.arange(-2, 3) ** 2
    return blurred(images, (places[:, None] + places <= 2).float())


def brightness(images):
    value = images.amax(1, keepdim=True).clamp(min=1e-3)
    return images / value * (value + 0.3).clamp(max=1)


def contrast(images):
    return images.mean((2, 3), keepdim=True).lerp(images, 0.3)


def spatter(images):
    return images.lerp(torch.tensor([0.25, 0.16, 0.08])[:, None, None], (3 * blotches(images, 2) - 3.6).clamp(0, 1))


def glass(images):
    """Each pixel takes a neighbour's place."""
    side = images.shape[-1]
    shifts = torch.randint(-1, 2, (2, len(images), side, side))
    rows, columns = (torch.stack(torch.meshgrid(*[torch.arange(side)] * 2, indexing="ij"))[:, None] + shifts).clamp(
        0, side - 1
    )
    return images.flatten(2).gather(2, (rows * side + columns).flatten(1)[:, None].expand(-1, 3, -1)).view_as(images)


def jpeg(images):
    def compressed(array):
        Image.fromarray(array).save(buffer := io.BytesIO(), "JPEG", quality=15)
        return np.array(Image.open(buffer))

    arrays = (images * 255).byte().permute(0, 2, 3, 1).numpy()
    return torch.from_numpy(np.stack([compressed(array) for array in arrays])).permute(0, 3, 1, 2) / 255


def pixelate(images):
    return F.interpolate(F.avg_pool2d(images, 2), images.shape[-1])


def saturate(images):
    value, darkest = images.amax(1, keepdim=True), images.amin(1, keepdim=True)
    return value - (value - images) * (value / (value - darkest).clamp(min=1e-3)).clamp(max=3)


CORRUPTIONS = (snow, frost, defocus, brightness, contrast, spatter, glass, jpeg, pixelate, saturate)


def corrupt(images, values):
    result = torch.empty_like(images)
    for value, corruption in enumerate(CORRUPTIONS):
        result[values == value] = corruption(images[values == value])
    return result
