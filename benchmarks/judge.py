"""The benchmark's judge. It learns from unbiased, labelled images that no fitted model sees."""

import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.planted import CLASSES
from invdiff.data.near_copies import near_copy_rate
from invdiff.data.shares import bias_scores
from invdiff.engine.batches import in_batches
from invdiff.engine.hardware import mixed_precision
from invdiff.engine.trainer import Schedule, train
from invdiff.evaluation.metrics import frechet_distance

CPU = torch.device("cpu")


class Judge(nn.Module):
    def __init__(self, row):
        super().__init__()
        self.counts = [CLASSES, *(cut.shares.shape[1] for cut in row.shortcuts)]
        layers = []
        for before, after, stride in ((3, 24, 1), (24, 48, 2), (48, 64, 2)):
            layers += [nn.Conv2d(before, after, 3, stride, 1), nn.BatchNorm2d(after), nn.ReLU()]
        self.trunk = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * (row.side // 4) ** 2, 64), nn.ReLU())
        self.heads = nn.Linear(64, sum(self.counts))

    def learn(self, images, truths):
        def loss_of(rows):
            with mixed_precision(CPU):
                logits = self.heads(self.trunk(images[rows])).float().split(self.counts, dim=1)
            return sum(map(F.cross_entropy, logits, truths[rows].T, strict=True))

        train(self, loss_of, torch.ones(len(images)), Schedule(1000, 5e-3), "Training the judge")

    def features(self, images):
        return in_batches(self.trunk, CPU, images)

    def label(self, features):
        logits = in_batches(self.heads, CPU, features).split(self.counts, dim=1)
        return torch.stack([head.argmax(1) for head in logits], dim=1)

    def score(self, samples, prompts, reference, training):
        """With several shortcuts, each bias figure is that of the worst one."""
        features = self.features(samples)
        seen = self.label(features)
        biases = [bias_scores(prompts, seen[:, head], self.counts[head]) for head in range(1, len(self.counts))]
        return {
            "bias": max((float(bias.mean()) for bias in biases), default=None),
            "worst_prompt": max((float(bias.max()) for bias in biases), default=None),
            "fidelity": float((seen[:, 0] == prompts).float().mean()),
            "frechet": frechet_distance(features, self.features(reference)),
            "near_copies": near_copy_rate(samples, training),
        }
