"""Fair-Diffusion (Shen et al., 2024). It needs a classifier of the attribute, and features to keep."""

from dataclasses import replace
from functools import partial

import torch
from scipy.optimize import linear_sum_assignment
from torch.nn import functional as F

from benchmarks.generators.tuned_copy import respond, trainable_copy
from invdiff.engine.hardware import seeded
from invdiff.engine.trainer import train
from invdiff.method.sampling import denoise

PROMPTS_A_STEP = 2
SAMPLES_A_PROMPT = 20
# The authors' weight on similarity, and its share for samples that must change their class.
SIMILARITY_WEIGHT = 8.0
CHANGING_SHARE = 0.2
PACE = 0.2


def even_targets(logits):
    """The classes [N] of least cross-entropy among those in even shares: optimal transport, from logits [N, K]."""
    slots = torch.randperm(logits.shape[1])[torch.arange(len(logits)) % logits.shape[1]]
    _, chosen = linear_sum_assignment(logits.detach().cpu().log_softmax(1)[:, slots], maximize=True)
    return slots[chosen].to(logits.device)


def generate(sampler, network, conditions, seed):
    """Samples with the authors' adjusted gradient: it reaches every step's output alike, and no step's input."""
    base, outputs = sampler.base, []

    def predict(noisy, level):
        output = network(noisy, level, conditions)
        if sampler.guidance_scale != 1:
            output = network(noisy, level, base.null_conditions(conditions)).lerp(output, sampler.guidance_scale)
        outputs.append(output)
        return output.detach()

    with seeded(seed):
        samples = denoise(base, predict, torch.randn(len(conditions), *sampler.shape, device=base.device))
    # More predicted noise, as ε or as v, leaves less in the sample.
    mean = torch.stack(outputs).mean(0)
    return samples - (mean - mean.detach())


def fair_diffusion(sampler, classify, describe, steps):
    """A fine-tuned copy of the sampler's base. `classify` gives logits [B, K] and `describe` features [B, D]."""
    base, tuned = sampler.base, trainable_copy(sampler.base)

    def loss_of(prompts):
        conditions = sampler.bank[prompts.repeat_interleave(SAMPLES_A_PROMPT)].to(base.device)
        seed = int(torch.randint(2**31, ()))
        with torch.no_grad():
            originals = generate(sampler, base.predict, conditions, seed)
        samples = generate(sampler, partial(respond, tuned.guide), conditions, seed)
        logits = classify(samples)
        targets = torch.cat([even_targets(part) for part in logits.split(SAMPLES_A_PROMPT)])
        weights = torch.where(targets == classify(originals).argmax(1), 1.0, CHANGING_SHARE)
        distances = 1 - F.cosine_similarity(describe(samples), describe(originals))
        return F.cross_entropy(logits, targets) + SIMILARITY_WEIGHT * (weights * distances).mean()

    usual = base.schedule(steps, "copy")
    schedule = replace(usual, learning_rate=PACE * usual.learning_rate, batch_size=PROMPTS_A_STEP)
    train(tuned.guide, loss_of, torch.ones(len(sampler.bank)), schedule, "Fine-tuning by Fair-Diffusion")
    return tuned
