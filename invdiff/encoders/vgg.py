"""VGG16 as trained on ImageNet: early maps for a perceptual loss, and late features for FID and recall."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.encoders.embedding import DEVIATION, FULL_SIDE, MEAN, standardised
from invdiff.encoders.published import load_published
from invdiff.settings.requests import VGG16

# The channels and the number of convolutions in each stage.
STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))
PERCEPTUAL_STAGES = 3


class Vgg16(nn.Module):
    """Frozen, on the best device. Only a `whole` one can be called; `activations` needs just 7 MB of it."""

    def __init__(self, name: str = VGG16, option: str = "--vgg", whole: bool = False) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        before = 3
        with torch.device("meta"):
            for channels, count in STAGES if whole else STAGES[:PERCEPTUAL_STAGES]:
                for _ in range(count):
                    layers += [nn.Conv2d(before, channels, 3, padding=1), nn.ReLU(inplace=True)]
                    before = channels
                layers.append(nn.MaxPool2d(2))
            self.features = nn.Sequential(*layers)
            if whole:
                self.pre_logits = nn.ModuleDict({"fc1": nn.Conv2d(512, 4096, 7), "fc2": nn.Conv2d(4096, 4096, 1)})
        load_published(self, name, option)

    def activations(self, images: Tensor) -> list[Tensor]:
        """relu1_2, relu2_2 and relu3_3 of images [B, 3, H, W] in [-1, 1], at their own size and with gradients."""
        current, maps = (images / 2 + 0.5 - MEAN.to(images.device)) / DEVIATION.to(images.device), []
        for layer in self.features:
            if isinstance(layer, nn.MaxPool2d):
                maps.append(current)
                if len(maps) == PERCEPTUAL_STAGES:
                    break
            current = layer(current)
        return maps

    def forward(self, images: Tensor) -> Tensor:
        """The second dense layer [B, 4096], which Kynkäänniemi et al. use, for images in [-1, 1]."""
        current = self.features(standardised(images, FULL_SIDE)).flatten(1)
        for layer in self.pre_logits.values():
            current = F.linear(current, layer.weight.flatten(1), layer.bias).relu()  # type: ignore[operator, arg-type]
        return current
