"""Closing the loop: generate at the user's guidance scale, see what came out, and adjust Δ and the shares."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from invdiff.data import cross_table
from invdiff.data.shares import bias_scores
from invdiff.method.classifier import Classifier
from invdiff.method.guidance import Guidance, GuideConfig
from invdiff.method.sampling import Sampler

# A small guide that is mostly disobeyed has learnt a faint signal, which small steps would not show above the noise.
BOLD_DELTAS, FAINT = (2.0, 3.0), 0.6
EMPHASES = (2.0, 3.0)
STRONGER_DELTAS = (1.1, 1.25, 1.5)
# With this share of samples in the environment asked for, there is nothing left to correct.
OBEDIENT = 0.95
# A stronger or wider guide must earn its cost by more than sampling noise.
LEAST_GAIN = 0.02


@dataclass(frozen=True)
class Trial:
    """The prompts [N] asked for, and the prompts [N] and environments [N, factors] that a judge saw."""

    prompts: Tensor
    seen_prompts: Tensor
    seen_environments: Tensor
    config: GuideConfig

    @classmethod
    def run(cls, sampler: Sampler, judge: Classifier, config: GuideConfig, seed: int) -> "Trial":
        prompts = sampler.trial_prompts(sampler.base.budget.trial_samples, config.kept)
        seen = judge.label(judge.features(sampler.base.perceive(sampler.sample(prompts, seed))))
        return cls(prompts, seen[:, 0], seen[:, 1:], config)

    @property
    def fidelity(self) -> float:
        return float((self.seen_prompts == self.prompts).float().mean())

    @property
    def imbalance(self) -> float:
        factors = zip(self.seen_environments.T, self.config.environment_counts, strict=True)
        scores = [bias_scores(self.prompts, seen, count, self.config.wanted) for seen, count in factors]
        return float(torch.stack(scores).mean())


def corrected_shares(confusion: Tensor, target: Tensor) -> Tensor:
    """What to ask for so that the mix `target` comes out, given counts [asked, seen] for one prompt."""
    outcomes = F.normalize(confusion + torch.eye(len(confusion)), p=1, dim=1)
    shares = target
    for _ in range(50):
        # Richardson-Lucy steps. The floor keeps a mistaken judge from shutting an environment out.
        step = outcomes @ (target / (shares @ outcomes).clamp(min=1e-9))
        shares = F.normalize((shares * step).clamp(min=0.2 * target), p=1, dim=0)
    return shares


def calibrate(sampler: Sampler, guidance: Guidance, judge: Classifier, seed: int, tune_delta: bool) -> Trial | None:
    """Set `guidance`'s emphasis, Δ and shares, and widen its band if that helps. `sampler` must sample through it.

    If all stay as they were, the first trial is returned, since it still describes the guide.
    """
    config, initial = guidance.config, guidance.config.model_copy(deep=True)
    trial = Trial.run(sampler, judge, config, seed)
    asked = guidance.draw_environments(trial.prompts, seed)

    def obedience(one: Trial) -> float:
        return float((asked == one.seen_environments).float().mean())

    def adopt(setting: str, value: float) -> bool:
        nonlocal trial
        before = getattr(config, setting)
        setattr(config, setting, value)
        new = Trial.run(sampler, judge, config, seed)
        if obedience(new) + new.fidelity < obedience(trial) + trial.fidelity + LEAST_GAIN:
            setattr(config, setting, before)
            return False
        trial = new
        return True

    if tune_delta and config.network != "copy" and obedience(trial) < FAINT:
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

    for factor, count in enumerate(config.environment_counts):
        for prompt in trial.prompts.unique():
            wanted, seen = (labels[trial.prompts == prompt, factor] for labels in (asked, trial.seen_environments))
            if (wanted == seen).float().mean() < OBEDIENT:
                confusion = cross_table(wanted, seen, count).float()
                confusion = F.pad(confusion, (0, 0, 0, count - len(confusion)))
                config.shares[factor][prompt] = corrected_shares(confusion, torch.tensor(config.target(count))).tolist()
    return trial if config == initial else None
