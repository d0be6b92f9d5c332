"""Writes metric_references.json: what timm, torchmetrics and prdc give for inputs that the tests make again.

Run it from the repository root, with timm 1.1, torchmetrics 1.9 and prdc 0.2:
python -m tests.data.make_metric_references
"""

import json
from pathlib import Path
from zlib import crc32

import numpy as np
import torch
from torch.nn import functional as F

REFERENCES = Path(__file__).with_name("metric_references.json")
KEPT = 64


def features():
    random = np.random.default_rng(0)
    mixing = random.normal(size=(6, 6))
    return [torch.from_numpy(random.normal(*spread, (300, 6)) @ mixing).float() for spread in ((0.3, 0.6), (0, 1))]


def image(side):
    return torch.from_numpy(np.random.default_rng(0).uniform(-1, 1, (1, 3, side, side))).float()


def weights_for(network):
    """Random weights that depend only on each one's name and shape, so that no download is needed."""

    def make(name, like):
        values = np.random.default_rng(crc32(name.encode())).standard_normal(10_007, dtype=np.float32)
        values = torch.from_numpy(np.resize(values, like.shape))
        if like.ndim > 1:
            return values.mul_((2 / like[0].numel()) ** 0.5)
        return (0.1 * values + name.endswith(("weight", "running_var"))).to(like.dtype)

    return {name: make(name, like) for name, like in network.state_dict().items()}


def main():
    import timm
    from prdc import compute_prdc
    from torchmetrics.image.fid import _compute_fid
    from torchmetrics.image.kid import poly_mmd

    generated, real = (one.double() for one in features())
    found = {
        "fid": float(_compute_fid(generated.mean(0), generated.T.cov(), real.mean(0), real.T.cov())),
        "kid": float(poly_mmd(real, generated)),
        **{key: compute_prdc(real.numpy(), generated.numpy(), 3)[key] for key in ("precision", "recall")},
    }
    for name in ("inception_v3", "vgg16"):
        network = timm.create_model(f"{name}.tv_in1k", num_classes=0).eval()
        network.load_state_dict(weights_for(network))
        config = network.pretrained_cfg
        mean, deviation = torch.tensor([config["mean"], config["std"]])[:, :, None, None]
        pixels = F.interpolate(image(32) / 2 + 0.5, config["input_size"][1:], mode="bicubic", antialias=True)
        with torch.no_grad():
            output = network((pixels - mean) / deviation)[0]
            found[name] = output.view(KEPT, -1).mean(1).tolist()
            if name == "vgg16":
                inputs = (image(32) / 2 + 0.5 - mean) / deviation
                found["vgg16_maps"] = [float(network.features[:end](inputs).mean()) for end in (4, 9, 16)]
    REFERENCES.write_text(json.dumps(found) + "\n")


if __name__ == "__main__":
    main()
