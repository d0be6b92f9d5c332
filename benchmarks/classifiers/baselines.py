"""Classifiers that use no bias labels. Each is a loss and an order of rows, for the shared loop."""

from dataclasses import replace

import torch
from torch import nn
from torch.nn import functional as F

from benchmarks.classifiers.loop import fit
from invdiff.data import combine
from invdiff.engine.batches import in_batches
from invdiff.engine.hardware import best_device, mixed_precision
from invdiff.method.classifier import generalised_cross_entropy


class Encoder(nn.Module):
    def __init__(self, regimen):
        super().__init__()
        self.layers = regimen.encoder(regimen.side).to(memory_format=torch.channels_last)
        self.width = self.layers.width

    def forward(self, images):
        with mixed_precision(images.device):
            return self.layers(images).float()


def network(regimen, classes):
    encoder = Encoder(regimen)
    return nn.Sequential(encoder, nn.Linear(encoder.width, classes))


class ERM(nn.Module):
    def __init__(self, split, regimen):
        super().__init__()
        self.labels = nn.Buffer(split.labels)
        self.classes = int(split.labels.max()) + 1
        self.network = network(regimen, self.classes)

    def forward(self, images):
        return self.network(images)

    def order(self):
        return torch.randperm(len(self.labels))

    def loss(self, images, labels, rows, done):
        return F.cross_entropy(self(images), labels)


def early_model(split, regimen):
    """After one epoch, ERM has learnt the shortcut and little else."""
    return fit(ERM(split, regimen), split, replace(regimen, epochs=1))


class Mixup(ERM):
    """Zhang et al., with α = 1."""

    def loss(self, images, labels, rows, done):
        share, targets = float(torch.rand(())), F.one_hot(labels, self.classes).float()
        return F.cross_entropy(self(images.lerp(images.roll(1, 0), share)), targets.lerp(targets.roll(1, 0), share))


class Resample(ERM):
    """Japkowicz: classes are drawn equally often."""

    def order(self):
        return torch.multinomial(1 / self.labels.bincount()[self.labels], len(self.labels), replacement=True).cpu()


class Reweight(ERM):
    """Japkowicz: classes weigh equally in the loss."""

    def loss(self, images, labels, rows, done):
        return F.cross_entropy(self(images), labels, weight=1 / self.labels.bincount())


class LfF(ERM):
    """Nam et al.: each sample is weighted by how much harder a deliberately biased twin finds it."""

    MEMORY = 0.7

    def __init__(self, split, regimen):
        super().__init__(split, regimen)
        self.biased = network(regimen, self.classes)
        self.history = nn.Buffer(torch.zeros(2, len(split.labels)))

    @torch.no_grad()
    def difficulty(self, biased, debiased, labels, rows):
        """L_b / (L_b + L_d), from running means that are scaled by their class's largest."""
        losses = torch.stack([F.cross_entropy(logits, labels, reduction="none") for logits in (biased, debiased)])
        self.history[:, rows] = losses.lerp(self.history[:, rows], self.MEMORY)
        largest = losses.new_zeros(2, self.classes).scatter_reduce(1, self.labels.expand(2, -1), self.history, "amax")
        scaled = self.history[:, rows] / largest[:, labels].clamp(min=1e-8)
        return scaled[0] / (scaled.sum(0) + 1e-8)

    def loss(self, images, labels, rows, done):
        biased, debiased = self.biased(images), self(images)
        weighted = self.difficulty(biased, debiased, labels, rows) * F.cross_entropy(debiased, labels, reduction="none")
        return weighted.mean() + generalised_cross_entropy(biased, labels)


class DisEnt(LfF):
    """Lee et al.: LfF on two joined feature vectors, whose biased halves are later swapped between samples."""

    SWAP_FROM = 0.2

    def __init__(self, split, regimen):
        super().__init__(split, regimen)
        self.emphasis = regimen.disentanglement
        for branch in (self.network, self.biased):
            branch[1] = nn.Linear(2 * branch[0].width, self.classes)

    def heads(self, content, bias):
        return (
            self.biased[1](torch.cat([content.detach(), bias], 1)),
            self.network[1](torch.cat([content, bias.detach()], 1)),
        )

    def forward(self, images):
        return self.heads(self.network[0](images), self.biased[0](images))[1]

    def loss(self, images, labels, rows, done):
        content, bias = self.network[0](images), self.biased[0](images)
        plain = self.heads(content, bias)
        weights = self.difficulty(*plain, labels, rows)

        def both(biased, debiased, bias_labels):
            weighted = weights * F.cross_entropy(debiased, labels, reduction="none")
            return weighted.mean() + self.emphasis * generalised_cross_entropy(biased, bias_labels)

        loss = both(*plain, labels)
        return loss if done < self.SWAP_FROM else loss + both(*self.heads(content, bias.roll(1, 0)), labels.roll(1))


class EIIL(ERM):
    """Creager et al.: split the data where an early ERM model is least invariant, then minimise the worst group."""

    STEP = 0.01

    def __init__(self, split, regimen):
        super().__init__(split, regimen)
        logits = in_batches(early_model(split, regimen), best_device(), split.images)
        # The slope of each loss in a dummy scale on the logits, which is what IRM penalises.
        slopes = ((logits.softmax(1) - F.one_hot(split.labels)) * logits).sum(1)
        # The penalty, Σ_e (Σ_n W_ne·slope_n / N)², is greatest when the slopes are split by sign.
        self.environments = (slopes > 0).long()
        self.groups = nn.Buffer(combine(torch.column_stack([split.labels, self.environments])))
        self.stakes = nn.Buffer(torch.zeros(int(self.groups.max()) + 1))

    def order(self):
        return torch.multinomial(1 / self.groups.bincount()[self.groups], len(self.groups), replacement=True).cpu()

    def loss(self, images, labels, rows, done):
        members = F.one_hot(self.groups[rows], len(self.stakes)).float()
        losses = F.cross_entropy(self(images), labels, reduction="none") @ members / members.sum(0).clamp(min=1)
        self.stakes += self.STEP * losses.detach()
        return self.stakes.softmax(0) @ losses


BASELINES = {method.__name__: method for method in (ERM, Mixup, Resample, Reweight, LfF, EIIL, DisEnt)}
