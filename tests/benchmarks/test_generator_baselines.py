"""The generator baselines, on Gaussian mixtures whose debiased answer is known."""

from dataclasses import replace
from itertools import permutations

import pytest
import torch
from torch.nn import functional as F

from benchmarks.generators.fair_diffusion import even_targets, fair_diffusion
from benchmarks.generators.race import shortest_good
from benchmarks.generators.tiw import tiw, weights_and_targets
from invdiff.backbones import mini
from invdiff.backbones.cosine import signal_and_noise
from invdiff.engine.hardware import seeded
from invdiff.method.sampling import Sampler
from tests.toy import SPREAD, Mixture, mixture_data

SAMPLER = Sampler(Mixture(0.95), torch.Size([2]), torch.arange(2))


def outcome(guidance):
    """Each prompt's share of the positive style, and the samples' content turned to be +2 when right."""
    prompts = SAMPLER.each_prompt(1000)
    content, style = replace(SAMPLER, guidance=guidance).sample(prompts, 1).T
    return (style > 0).float().view(2, -1).mean(1).tolist(), content * (2 * prompts - 1)


def test_tiw_with_the_exact_discriminator_aims_at_the_unbiased_v():
    """Biased data is N(0, 1) and unbiased data N(m, 1), so the log odds are αm·x_t − (αm)²/2."""
    mean, level = 1.5, torch.tensor([0.1, 0.5, 0.9, 1.0])
    noisy = torch.tensor([[-1.0], [0.3], [2.0], [0.7]])
    alpha, sigma = signal_and_noise(level, noisy)
    d = torch.sigmoid(alpha * mean * noisy - (alpha * mean) ** 2 / 2)
    # The target is linear in the pair, so the best fit is the target of the pool's expected pair.
    residual = noisy - alpha * d * mean
    clean, noise = d * mean + alpha * residual, sigma * residual

    def exact(noised, *_):
        return (mean * noised - alpha * mean**2 / 2)[:, 0]

    weights, targets = weights_and_targets(mini.untrained(8, 1, 0), exact, clean, noise, level, None)
    torch.testing.assert_close(weights, 2 * d[:, 0])
    torch.testing.assert_close(targets, -sigma * mean)


def test_tiw_learns_the_even_mixture_and_not_the_pool():
    with seeded(0):
        tuned = tiw(SAMPLER.base, mixture_data(0.95)[0], mixture_data(0.5, seed=1)[0], steps=500)
    shares, content = outcome(tuned)
    assert outcome(None)[0] == pytest.approx([0.05, 0.95], abs=0.04)
    # Training on the pool alone would give 0.275 and 0.725.
    assert shares == pytest.approx([0.5, 0.5], abs=0.1)
    assert (content - 2).abs().mean() < SPREAD


def test_even_targets_are_the_best_of_all_even_assignments():
    with seeded(0):
        logits = torch.randn(6, 3) + torch.tensor([3, 0, 0])
        targets = even_targets(logits)
    best = min(set(permutations([0, 0, 1, 1, 2, 2])), key=lambda one: F.cross_entropy(logits, torch.tensor(one)))
    assert tuple(targets.tolist()) == best


def test_fair_diffusion_evens_the_style_and_keeps_the_content():
    def classify(samples):
        return samples[:, 1:] * torch.tensor([-1, 1])

    def describe(samples):
        return torch.stack([(samples[:, 0] / 2).cos(), (samples[:, 0] / 2).sin()], dim=1)

    with seeded(0):
        shares, content = outcome(fair_diffusion(SAMPLER, classify, describe, steps=150))
    assert shares == pytest.approx([0.5, 0.5], abs=0.1)
    assert (content - 2).abs().mean() < SPREAD


@pytest.mark.parametrize(
    ("biases", "fidelities", "chosen"),
    [
        ((0.5, 0.11, 0.1), (0.9, 0.9, 0.9), 2),
        ((0.5, 0.2, 0.1), (0.9, 0.9, 0.9), 3),
        ((0.0, 0.0, 0.0), (0.87, 0.895, 0.9), 2),
        ((0.0, 0.0, 0.1), (0.5, 0.8, 0.9), 3),
    ],
)
def test_the_shortest_length_as_good_as_the_best_is_chosen(biases, fidelities, chosen):
    laps = zip((1, 2, 3), biases, fidelities, strict=True)
    assert shortest_good([dict(zip(("steps", "bias", "fidelity"), lap, strict=True)) for lap in laps]) == chosen
