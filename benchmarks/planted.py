"""Data sets with a planted shortcut. The prompt is always the class of the source image."""

import colorsys
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.nn import functional as F

CLASSES = 10
BACKGROUNDS = torch.tensor([(0.15, 0.55, 0.2), (0.15, 0.3, 0.75), (0.65, 0.25, 0.15)])
# Nam et al., "Learning from Failure", 2020.
DIGIT_COLOURS = torch.tensor(
    [
        *[(0.98, 0.31, 0.17), (0.99, 0.92, 0.35), (0.67, 0.46, 0.58), (0.78, 0.83, 0.60), (0.09, 0.78, 0.98)],
        *[(0.32, 0.96, 0.45), (0.02, 0.24, 0.76), (0.56, 0.10, 0.76), (0.21, 0.39, 0.02), (0.83, 0.20, 0.27)],
    ]
)
CASTS = torch.tensor([colorsys.hsv_to_rgb(hue / 5, 1, 1) for hue in range(5)])


def jittered(colours, spread):
    return (colours + spread * torch.randn_like(colours)).clamp(0, 1)[:, :, None, None]


def background(images, values):
    return images + (1 - images) * jittered(BACKGROUNDS[values], 0.04)


def solid_on_background(images, values):
    mask = (images * 5).clamp(max=1)
    return mask * (0.45 + 0.55 * images) + (1 - mask) * jittered(BACKGROUNDS[values], 0.04)


def digit_colour(images, values):
    return images * jittered(DIGIT_COLOURS[values], 0.02)


def stripes(images, values):
    """One-pixel stripes of 6% amplitude, horizontal or vertical, in either phase."""
    side = images.shape[-1]
    wave = 1.0 - 2 * ((torch.arange(side) + torch.randint(2, (len(images), 1))) % 2)
    pattern = torch.where(values[:, None, None] == 0, wave[:, :, None], wave[:, None, :])
    return 0.1 + 0.8 * images + 0.06 * pattern[:, None]


def colour_cast(images, values):
    return 0.7 * images + 0.3 * jittered(CASTS[values], 0.04)


def tilt(images, values):
    """Turned 20° one way or the other, give or take 4°."""
    angles = torch.deg2rad(20 * (2 * values - 1) + 4 * torch.randn(len(values)))
    zero = torch.zeros_like(angles)
    turns = torch.stack([angles.cos(), -angles.sin(), zero, angles.sin(), angles.cos(), zero], dim=1).view(-1, 2, 3)
    return F.grid_sample(images, F.affine_grid(turns, images.shape, align_corners=False), align_corners=False)


def side_light(images, values):
    """Lit from one of the four sides, falling to 30% at the far one."""
    ramp = torch.linspace(0.3, 1, images.shape[-1]).expand(images.shape[-1], -1)
    return images * torch.stack([ramp.rot90(turns) for turns in range(4)])[values, None]


def aligned(count, share, favourite=None):
    """P(value | class) [CLASSES, count]: `share` for the class's favourite, the rest spread evenly."""
    favourite = torch.arange(CLASSES) * count // CLASSES if favourite is None else favourite
    return torch.where(torch.arange(count) == favourite[:, None], share, (1 - share) / (count - 1))


def ratio(*counts):
    """The paper's a:b:c:d, with digits 0-4 at a:b and digits 5-9 at c:d."""
    halves = torch.tensor(counts, dtype=torch.float).view(2, 2)
    return (halves / halves.sum(1, keepdim=True)).repeat_interleave(CLASSES // 2, dim=0)


@dataclass(frozen=True)
class Shortcut:
    paint: Callable
    shares: torch.Tensor


@dataclass(frozen=True)
class Row:
    source: str
    shortcuts: tuple[Shortcut, ...]
    side: int = 16

    @property
    def look(self):
        """Rows that look alike share a judge and a base trained on unbiased data."""
        return "-".join([self.source, str(self.side), *(cut.paint.__name__ for cut in self.shortcuts)])

    def plant(self, images, labels, biased):
        """Images [N, 3, side, side] in [-1, 1] at 8-bit depth, and attribute values [N, shortcuts]."""
        values = torch.zeros(len(labels), len(self.shortcuts), dtype=torch.long)
        for column, cut in enumerate(self.shortcuts):
            shares = cut.shares if biased else torch.ones_like(cut.shares)
            values[:, column] = torch.multinomial(shares[labels], 1)[:, 0]
            images = cut.paint(images, values[:, column])
        return (images.clamp(0, 1) * 255).round().expand(-1, 3, -1, -1) / 127.5 - 1, values


ROWS = {
    "backgrounds": Row("mnist", (Shortcut(background, aligned(2, 0.95)),)),
    "colours-95": Row("mnist", (Shortcut(digit_colour, aligned(10, 0.95)),)),
    "colours-99": Row("mnist", (Shortcut(digit_colour, aligned(10, 0.99)),)),
    "texture": Row("mnist", (Shortcut(stripes, aligned(2, 0.95)),)),
    "objects": Row("fashion", (Shortcut(solid_on_background, aligned(3, 0.95)),)),
    "photos": Row("cifar", (Shortcut(colour_cast, aligned(5, 0.95)),)),
    "ratio-1:2:2:1": Row("mnist", (Shortcut(background, ratio(1, 2, 2, 1)),)),
    "ratio-1:8:8:1": Row("mnist", (Shortcut(background, ratio(1, 8, 8, 1)),)),
    "ratio-1:8:8:8": Row("mnist", (Shortcut(background, ratio(1, 8, 8, 8)),)),
    "two-shortcuts": Row(
        "mnist",
        (
            Shortcut(background, aligned(2, 0.95)),
            Shortcut(stripes, aligned(2, 0.95, favourite=torch.arange(CLASSES) % 2)),
        ),
    ),
    "unbiased": Row("mnist", (Shortcut(background, ratio(1, 1, 1, 1)),)),
    "plain": Row("mnist", ()),
    "tilt": Row("fashion", (Shortcut(tilt, aligned(2, 0.95)),)),
    "side-light": Row("cifar", (Shortcut(side_light, aligned(4, 0.95)),)),
}
