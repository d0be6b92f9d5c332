"""The appendix's encoders. Each has `width`, the size of its feature vector."""

from itertools import pairwise

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional as F


class MLP(nn.Sequential):
    width = 16

    def __init__(self, side):
        sizes = (3 * side**2, 100, 100, 100, self.width)
        layers = [part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU())]
        super().__init__(nn.Flatten(), *layers[:-1])


class Residual(nn.Module):
    def __init__(self, before, after):
        super().__init__()
        stride = 1 if before == after else 2
        self.conv1, self.bn1 = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after)
        self.conv2, self.bn2 = nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)
        shortcut = () if stride == 1 else (nn.Conv2d(before, after, 1, stride, bias=False), nn.BatchNorm2d(after))
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, hidden):
        return F.relu(self.downsample(hidden) + self.bn2(self.conv2(F.relu(self.bn1(self.conv1(hidden))))))


class ResNet18(nn.Module):
    def __init__(self, side, width=512, pretrained=False):
        super().__init__()
        self.width = width
        self.conv1, self.bn1 = nn.Conv2d(3, width // 8, 7, 2, 3, bias=False), nn.BatchNorm2d(width // 8)
        widths = [width // 8, width // 8, width // 4, width // 2, width]
        for stage in range(1, 5):
            blocks = Residual(widths[stage - 1], widths[stage]), Residual(widths[stage], widths[stage])
            self.add_module(f"layer{stage}", nn.Sequential(*blocks))
        if pretrained:
            weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
            self.load_state_dict({name: value for name, value in weights.items() if not name.startswith("fc.")})

    def forward(self, images):
        # Twice [-1, 1] is close to ImageNet's standardised range.
        hidden = F.max_pool2d(F.relu(self.bn1(self.conv1(2 * images))), 3, 2, 1)
        return self.layer4(self.layer3(self.layer2(self.layer1(hidden)))).mean((2, 3))
