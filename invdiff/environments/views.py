"""Views: ways of describing each sample by a few numbers, in which a shortcut may show as groups."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from invdiff.data import Dataset
from invdiff.denoiser import Denoiser
from invdiff.engine.batches import INFERENCE_BATCH, in_batches, shared_out
from invdiff.engine.storage import take
from invdiff.environments.unnamed import folds_of
from invdiff.method.classifier import train_shortcut_classifier
from invdiff.method.objective import denoising_losses

LARGEST_BANK = 16
# More rows show nothing new.
MOST_EXAMINED = 20_000
# A loss profile costs a forward pass for each condition.
MOST_PROFILED = 2000
CLASSIFIER_VIEW = "easy-cue classifier"


@dataclass(frozen=True)
class Viewer:
    describe: Callable[[Tensor], dict[str, Tensor]]
    """From row numbers [B] to views [B, D]."""
    most_rows: int = MOST_EXAMINED


def stored_views(views: Mapping[str, Tensor], rows: Tensor) -> dict[str, Tensor]:
    return {name: view[rows] for name, view in views.items()}


def summary_views(denoiser: Denoiser, data: Dataset, rows: Tensor) -> dict[str, Tensor]:
    def summarise(batch: Tensor) -> dict[str, Tensor]:
        return denoiser.summarise(data.perceived[batch])

    batches = list(shared_out(summarise, rows.split(INFERENCE_BATCH), "Describing samples"))
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


def classifier_viewer(denoiser: Denoiser, data: Dataset, training: Tensor) -> Viewer:
    """The logits [N, prompts] of a classifier that has had time to learn only the easiest cue, from those rows."""
    classifier = train_shortcut_classifier(denoiser, data.perceived[training], data.prompts[training])
    return Viewer(lambda rows: {CLASSIFIER_VIEW: classifier.logits(classifier.features(take(data.perceived, rows)))[0]})


def loss_profiles(denoiser: Denoiser, samples: Tensor, bank: Tensor, level: float, noise: Tensor) -> Tensor:
    """Each sample's loss under each condition of `bank`, less its mean over them: [N, bank].

    Every sample gets the same noise, so that rows differ only through the samples.
    """

    def profile(clean: Tensor) -> Tensor:
        levels = torch.full((len(clean),), level, device=clean.device)
        losses = [
            denoising_losses(denoiser, denoiser.predict, clean, condition, levels, noise.expand_as(clean))
            for condition in (one.expand(len(clean), *one.shape) for one in bank[:LARGEST_BANK].to(clean.device))
        ]
        return torch.stack(losses, dim=1)

    losses = in_batches(profile, denoiser.device, samples, shared=True)
    return losses - losses.mean(1, keepdim=True)


def loss_viewer(denoiser: Denoiser, data: Dataset) -> Viewer:
    noise, bank = torch.randn_like(data.samples[0], device=denoiser.device), data.condition_bank()

    def describe(rows: Tensor) -> dict[str, Tensor]:
        profiles = partial(loss_profiles, denoiser, take(data.samples, rows), bank)
        return {f"loss profile at level {level}": profiles(level, noise) for level in denoiser.budget.profile_levels}

    return Viewer(describe, MOST_PROFILED)


def model_viewers(denoiser: Denoiser, data: Dataset, stored: Mapping[str, Tensor], order: Tensor) -> Iterator[Viewer]:
    """The cheapest first. `stored` views replace the model's own of the same name."""
    yield Viewer(lambda rows: summary_views(denoiser, data, rows) | stored_views(stored, rows))
    examined = order[:MOST_EXAMINED]
    yield classifier_viewer(denoiser, data, examined[folds_of(len(examined))[0]])
    yield loss_viewer(denoiser, data)
