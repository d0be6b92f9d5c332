"""Time-dependent importance reweighting (Kim et al., 2024). It needs a set of unbiased samples."""

import torch
from torch.nn import functional as F

from benchmarks.generators.discriminator import Discriminator
from benchmarks.generators.tuned_copy import respond, trainable_copy
from invdiff.engine.trainer import Schedule, train
from invdiff.method.objective import EMPTY_CONDITION_SHARE, draw_levels

DISCRIMINATOR_RATE = 5e-3
DISCRIMINATOR_BATCH = 128


class Pool:
    """Biased and unbiased samples, drawn equally often."""

    def __init__(self, base, biased, unbiased):
        self.base = base
        self.samples = torch.cat([biased.samples, unbiased.samples])
        self.conditions = torch.cat([biased.conditions, unbiased.conditions])
        self.is_unbiased = torch.arange(len(self.samples)) >= len(biased)
        self.weights = torch.where(self.is_unbiased, 1 / len(unbiased), 1 / len(biased))

    def batch(self, rows):
        """Clean samples, noise, levels and conditions."""
        clean, conditions = self.samples[rows].to(self.base.device), self.conditions[rows].to(self.base.device)
        if (empty := self.base.null_conditions(conditions)) is not None:
            conditions = torch.where(torch.rand(len(rows)).to(clean.device) < EMPTY_CONDITION_SHARE, empty, conditions)
        return clean, torch.randn_like(clean), draw_levels(len(rows), clean.device), conditions


def scales(base, level, samples):
    """α and σ, shaped to scale `samples`."""
    ones = level.new_ones(len(level), *[1] * (samples.ndim - 1))
    return base.add_noise(ones, 0 * ones, level), base.add_noise(0 * ones, ones, level)


def train_discriminator(pool, steps):
    """d = sigmoid(α·score) is the probability that a noised sample of this prompt is from the unbiased set.

    The true log odds vanish with α. Building that in keeps a v-target, which divides their slope by α, finite.
    """
    base, empty = pool.base, pool.base.null_conditions(pool.conditions)
    known = (pool.conditions if empty is None else torch.cat([pool.conditions, empty])).unique()
    network = Discriminator(pool.samples.shape[1], known).to(base.device)

    def loss_of(rows):
        clean, noise, level, conditions = pool.batch(rows)
        scores = network(base.add_noise(clean, noise, level), level, conditions)
        logits = scales(base, level, clean)[0].flatten() * scores
        return F.binary_cross_entropy_with_logits(logits, pool.is_unbiased[rows].to(logits))

    schedule = Schedule(steps, DISCRIMINATOR_RATE, DISCRIMINATOR_BATCH)
    train(network, loss_of, pool.weights, schedule, "Training the discriminator")
    return network.requires_grad_(False)


def weights_and_targets(base, discriminator, clean, noise, level, conditions):
    """2d [B], and the target whose noise is ε − σ·∇log d."""
    alpha, sigma = scales(base, level, clean)
    noisy = base.add_noise(clean, noise, level).requires_grad_()
    scores = discriminator(noisy, level, conditions)
    d = torch.sigmoid(alpha.flatten() * scores.detach())
    (slope,) = torch.autograd.grad(scores, noisy, 1 - d)  # ∇log d / α
    # The clean sample moves too, so that the pair still makes the same x_t.
    return 2 * d, base.target(clean + sigma**2 * slope, noise - sigma * alpha * slope, level)


def tiw(base, biased, unbiased, steps):
    """A fine-tuned copy of `base`. It and the discriminator take `steps` each."""
    pool = Pool(base, biased, unbiased)
    discriminator = train_discriminator(pool, steps)
    tuned = trainable_copy(base)

    def loss_of(rows):
        clean, noise, level, conditions = batch = pool.batch(rows)
        weights, targets = weights_and_targets(base, discriminator, *batch)
        prediction = respond(tuned.guide, base.add_noise(clean, noise, level), level, conditions)
        return (weights * base.loss(prediction, targets, conditions)).mean()

    train(tuned.guide, loss_of, pool.weights, base.schedule(steps, "copy"), "Fine-tuning by TIW")
    return tuned
