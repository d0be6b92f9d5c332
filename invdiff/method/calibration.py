"""Closing the loop: from trials of a guide to its Δ, its emphasis and its shares."""

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.data import cross_table
from invdiff.data.shares import table_bias
from invdiff.method.guidance import LEFT_ALONE, GuideConfig
from invdiff.method.sampling import Sampler
from invdiff.method.trials import Observer, Trial

# A small guide that is mostly disobeyed has learnt a faint signal, which small steps would not show above the noise.
BOLD_DELTAS, FAINT = (2.0, 3.0), 0.6
EMPHASES = (2.0, 3.0)
STRONGER_DELTAS = (1.1, 1.25, 1.5)
# With this share of samples in the environment asked for, there is nothing left to correct.
OBEDIENT = 0.95
# A stronger or wider guide must earn its cost by more than sampling noise.
LEAST_GAIN = 0.02
# Prompts with the same usual environment disobey alike, so together they count as this many samples of each.
POOLED = 8


def corrected_shares(confusion: Tensor, target: Tensor) -> Tensor:
    """What to ask for so that the mix `target` comes out, given counts [asked, seen] for one prompt."""
    outcomes = F.normalize(confusion + torch.eye(len(confusion)), p=1, dim=1)
    shares = target
    for _ in range(50):
        # Richardson-Lucy steps. The floor keeps a mistaken judge from shutting an environment out.
        step = outcomes @ (target / (shares @ outcomes).clamp(min=1e-9))
        shares = F.normalize((shares * step).clamp(min=0.2 * target), p=1, dim=0)
    return shares


def pooled(counts: Tensor, leans: Tensor, prompt: int) -> Tensor:
    """A prompt's part of `counts` [prompts, ..., environments], helped out by the prompts that lean as it does."""
    return counts[prompt] + POOLED * F.normalize(counts[leans == leans[prompt]].sum(0), p=1, dim=-1)


def sure_environments(trial: Trial) -> dict[int, list[int]]:
    """For each of the trial's prompts, each factor's environment that nearly all its samples have, or `LEFT_ALONE`."""
    sure = {int(prompt): list[int]() for prompt in trial.prompts.unique()}
    for seen, count in zip(trial.seen.environments.T, trial.config.environment_counts, strict=True):
        counts = cross_table(trial.prompts, seen, count).float()
        for prompt, environments in sure.items():
            share, usual = F.normalize(pooled(counts, counts.argmax(1), prompt), p=1, dim=0).max(0)
            environments.append(int(usual) if share >= OBEDIENT else LEFT_ALONE)
    return sure


def correct_shares(config: GuideConfig, trial: Trial, usual: Tensor, trust: float) -> float:
    """Ask more often for what was disobeyed, and give the bias that the observer would still see in the worst prompt.

    `usual` [factors, prompts] is the environment that each prompt leans to, and `trust` is the observer's.
    """
    assert trial.asked is not None
    worst = 0.0
    for factor, count in enumerate(config.environment_counts):
        pairs = trial.asked[:, factor] * count + trial.seen.environments[:, factor]
        counts = cross_table(trial.prompts, pairs, count**2).float().view(-1, count, count)
        leans, target = usual[factor, : len(counts)], torch.tensor(config.target(count))
        for prompt in trial.prompts.unique().tolist():
            confusion = pooled(counts, leans, prompt)
            outcomes, shares = F.normalize(confusion, p=1, dim=1), target
            if target @ outcomes.diagonal() < OBEDIENT:
                shares = corrected_shares(confusion.sum(1).diag().lerp(confusion, trust), target)
                config.shares[factor][prompt] = shares.tolist()
            worst = max(worst, float(table_bias((shares @ outcomes)[None], config.wanted)))
    return worst


def calibrate(sampler: Sampler, observer: Observer, usual: Tensor, seed: int, tune_delta: bool) -> Trial | None:
    """Set the emphasis, Δ and shares of `sampler`'s guide, and widen its band if that helps.

    If all stay as they were, the first trial is returned, since it still describes the guide.
    """
    assert sampler.guidance
    config, initial = sampler.guidance.config, sampler.guidance.config.model_copy(deep=True)
    trial = Trial.run(sampler, observer, config, seed)

    def obedience(one: Trial) -> float:
        # A mean would hide the one prompt in ten that fails.
        return (one.obedience + one.least_obedience) / 2

    def adopt(setting: str, value: float) -> bool:
        nonlocal trial
        before = getattr(config, setting)
        setattr(config, setting, value)
        new = Trial.run(sampler, observer, config, seed)
        if obedience(new) + new.fidelity < obedience(trial) + trial.fidelity + LEAST_GAIN:
            setattr(config, setting, before)
            return False
        trial = new
        return True

    if tune_delta and config.network != "copy" and trial.obedience < FAINT:
        for delta in BOLD_DELTAS:
            adopt("delta", delta)
    # Below the band the biased base takes over, and it can undo what the guide began.
    if config.lowest_level > 0:
        adopt("lowest_level", 0.0)
    # A small guide's errors are magnified by classifier-free guidance, and by Δ too. Emphasis lifts only its signal.
    for emphasis in EMPHASES:
        if obedience(trial) >= OBEDIENT or not adopt("emphasis", emphasis):
            break
    for delta in STRONGER_DELTAS if tune_delta and config.delta < STRONGER_DELTAS[0] else ():
        if obedience(trial) >= OBEDIENT or not adopt("delta", delta):
            break

    correct_shares(config, trial, usual, observer.trust)
    return trial if config == initial else None
