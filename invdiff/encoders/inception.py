"""Inception v3 up to its pooled features, with the layers named as in timm's and torchvision's weights."""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.encoders.published import load_published

INCEPTION = "timm/inception_v3.tv_in1k"
SIDE = 299
# Output channels, then the kernel's height and width. A fourth number is the stride of a step without padding.
Step = tuple[int, ...]


def convolution(before: int, after: int, height: int, width: int, stride: int = 0) -> nn.Module:
    conv = nn.Conv2d(before, after, (height, width), stride or 1, 0 if stride else "same", bias=False)
    return nn.Sequential(OrderedDict(conv=conv, bn=nn.BatchNorm2d(after, eps=1e-3), relu=nn.ReLU(inplace=True)))


class Mixed(nn.Module):
    """Branches side by side. The last averages into `pooled` channels or, given none, halves the grid."""

    def __init__(self, channels: int, pooled: int | None = None) -> None:
        super().__init__()
        self.channels = channels
        self.branches: list[tuple[list[nn.Module], list[nn.Module]]] = []
        self.branch_pool = convolution(channels, pooled, 1, 1) if pooled else None

    def branch(self, name: str, *steps: Step, fork: Sequence[Step] = ()) -> Mixed:
        """Add a chain of `steps`, whose result goes to each step of `fork` if there is one."""
        inputs = [self.channels, *(step[0] for step in steps)]
        chain = [convolution(before, *step) for before, step in zip(inputs, steps, strict=False)]
        ends = [convolution(inputs[-1], *step) for step in fork]
        for number, layer in enumerate(chain, start=1):
            self.add_module(f"branch{name}_{number}" if len(chain + ends) > 1 else f"branch{name}", layer)
        for letter, layer in zip("ab", ends, strict=False):
            self.add_module(f"branch{name}_{len(chain) + 1}{letter}", layer)
        self.branches.append((chain, ends))
        return self

    def forward(self, maps: Tensor) -> Tensor:
        outputs = []
        for chain, ends in self.branches:
            current = nn.Sequential(*chain)(maps)
            outputs += [end(current) for end in ends] or [current]
        pooled = self.branch_pool(F.avg_pool2d(maps, 3, 1, 1)) if self.branch_pool else F.max_pool2d(maps, 3, 2)
        return torch.cat([*outputs, pooled], dim=1)


def fine_block(channels: int, pooled: int) -> Mixed:
    block = Mixed(channels, pooled).branch("1x1", (64, 1, 1)).branch("5x5", (48, 1, 1), (64, 5, 5))
    return block.branch("3x3dbl", (64, 1, 1), (96, 3, 3), (96, 3, 3))


def middle_block(inner: int) -> Mixed:
    block = Mixed(768, 192).branch("1x1", (192, 1, 1)).branch("7x7", (inner, 1, 1), (inner, 1, 7), (192, 7, 1))
    return block.branch("7x7dbl", (inner, 1, 1), (inner, 7, 1), (inner, 1, 7), (inner, 7, 1), (192, 1, 7))


def coarse_block(channels: int) -> Mixed:
    fork = [(384, 1, 3), (384, 3, 1)]
    block = Mixed(channels, 192).branch("1x1", (320, 1, 1)).branch("3x3", (384, 1, 1), fork=fork)
    return block.branch("3x3dbl", (448, 1, 1), (384, 3, 3), fork=fork)


def layers() -> OrderedDict[str, nn.Module]:
    return OrderedDict(
        Conv2d_1a_3x3=convolution(3, 32, 3, 3, 2),
        Conv2d_2a_3x3=convolution(32, 32, 3, 3, 1),
        Conv2d_2b_3x3=convolution(32, 64, 3, 3),
        Pool1=nn.MaxPool2d(3, 2),
        Conv2d_3b_1x1=convolution(64, 80, 1, 1),
        Conv2d_4a_3x3=convolution(80, 192, 3, 3, 1),
        Pool2=nn.MaxPool2d(3, 2),
        Mixed_5b=fine_block(192, 32),
        Mixed_5c=fine_block(256, 64),
        Mixed_5d=fine_block(288, 64),
        Mixed_6a=Mixed(288).branch("3x3", (384, 3, 3, 2)).branch("3x3dbl", (64, 1, 1), (96, 3, 3), (96, 3, 3, 2)),
        Mixed_6b=middle_block(128),
        Mixed_6c=middle_block(160),
        Mixed_6d=middle_block(160),
        Mixed_6e=middle_block(192),
        Mixed_7a=Mixed(768)
        .branch("3x3", (192, 1, 1), (320, 3, 3, 2))
        .branch("7x7x3", (192, 1, 1), (192, 1, 7), (192, 7, 1), (192, 3, 3, 2)),
        Mixed_7b=coarse_block(1280),
        Mixed_7c=coarse_block(2048),
    )


class Inception(nn.Sequential):
    """Frozen, on the best device."""

    def __init__(self, name: str = INCEPTION, option: str = "--fid") -> None:
        with torch.device("meta"):
            super().__init__(layers())
        load_published(self, name, option)

    def forward(self, images: Tensor) -> Tensor:
        """The pooled features [B, 2048] of images in [-1, 1], which is the range that these weights take."""
        return super().forward(F.interpolate(images, SIDE, mode="bicubic", antialias=True)).mean((2, 3))
