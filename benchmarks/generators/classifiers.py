"""The classifiers that Fair-Diffusion trains through. They stand in for its face classifier, CLIP and DINO."""

import torch
from torch import nn
from torch.nn import functional as F

from invdiff.encoders.summaries import build_features
from invdiff.engine.hardware import best_device, mixed_precision
from invdiff.engine.trainer import Schedule, train

WIDTH = 64
SCHEDULE = Schedule(300, 5e-3)
NOISE = 0.5


def train_classifier(samples, labels):
    """A frozen classifier that passes gradients. Without its last layer it gives features."""
    trunk = build_features(samples.shape[1], samples.shape[-1], WIDTH)
    count = int(labels.max()) + 1
    network = nn.Sequential(trunk, nn.Linear(WIDTH, count)).to(best_device())

    def loss_of(rows):
        # Mixup and noise make the gradient lead to the other class, and not to a pattern that fools the network.
        clean, truth = samples[rows].to(best_device()), F.one_hot(labels[rows], count).to(best_device()).float()
        share = torch.rand(len(rows), 1, device=clean.device)
        mixed = clean.lerp(clean.roll(1, 0), share[:, :, None, None])
        with mixed_precision(clean.device):
            logits = network(mixed + NOISE * torch.rand_like(share)[:, :, None, None] * torch.randn_like(clean))
        return F.cross_entropy(logits.float(), truth.lerp(truth.roll(1, 0), share))

    train(network, loss_of, torch.ones(len(samples)), SCHEDULE, "Training a classifier")
    return network.requires_grad_(False)
