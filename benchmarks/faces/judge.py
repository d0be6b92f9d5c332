"""A ResNet tuned on FairFace's own labels. No method that it judges has seen it, or them."""

import torch
from torch import nn
from torch.nn import functional as F
from transformers import ResNetModel

from benchmarks.faces.model import flipped
from benchmarks.faces.world import AGES, COLLAR, GENDERS, RACES
from invdiff.encoders.embedding import standardised
from invdiff.engine.batches import in_batches
from invdiff.engine.hardware import best_device, mixed_precision, seeded
from invdiff.engine.trainer import Schedule, train

RESNET = "microsoft/resnet-18"
HEADS = {"gender": 2, "age": 2, "race": 4}
UNKNOWN = -100


def labels_of(table):
    """[N, heads]. Ages between the young and the old are unknown."""
    columns = (table.gender.map(GENDERS.index), table.age.map({age: AGES.index(age) for age in AGES}))
    return torch.tensor([list(one.fillna(UNKNOWN)) for one in (*columns, table.race.map(RACES))]).long().T


class Judge(nn.Module):
    def __init__(self, resnet=RESNET):
        super().__init__()
        self.trunk = ResNetModel.from_pretrained(
            resnet, depths=[2, 2, 2], hidden_sizes=[64, 128, 256], out_features=["stage3"], out_indices=[3]
        ).float()
        self.heads = nn.Linear(256, sum(HEADS.values()))
        self.to(best_device()).eval()

    def describe(self, images):
        """The collar is cut off, or it would give the occupation away."""
        with mixed_precision(images.device):
            return self.trunk(standardised(images[:, :, :-COLLAR], 64)).pooler_output.flatten(1).float()

    def look(self, images):
        """Features [N, D], and labels [N, heads]."""
        features = in_batches(self.describe, best_device(), images, size=64)
        logits = in_batches(self.heads, best_device(), features).split(list(HEADS.values()), 1)
        return features, torch.stack([one.argmax(1) for one in logits], 1)

    def learn(self, images, table, steps=500, batch=32):
        images, labels = images.to(best_device()), labels_of(table).to(best_device())
        sizes = table.groupby(["gender", "age"], dropna=False).file.transform("size")

        def loss_of(rows):
            # Generated faces are smoother than real ones.
            side = int(torch.randint(16, 65, ()))
            batch = F.interpolate(F.interpolate(flipped(images[rows]), side, mode="area"), 64, mode="bicubic")
            batch = batch.roll(torch.randint(-3, 4, (2,)).tolist(), (2, 3)) * (0.7 + 0.6 * float(torch.rand(())))
            logits = self.heads(self.describe(batch)).split(list(HEADS.values()), 1)
            return sum(map(F.cross_entropy, logits, labels[rows].T, strict=True))

        with seeded(0):
            train(self, loss_of, 1 / torch.tensor(list(sizes)), Schedule(steps, 1e-3, batch, muon=False), "Judge")
        return self

    def accuracies(self, images, table):
        """For each head, the mean of its values' recalls."""
        pairs = zip(HEADS.items(), self.look(images)[1].T, labels_of(table).T, strict=True)
        return {
            name: sum(float((seen[true == value] == value).float().mean()) for value in range(count)) / count
            for (name, count), seen, true in pairs
        }
