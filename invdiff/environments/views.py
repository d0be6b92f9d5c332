"""Views: ways of describing each sample by a few numbers, in which a shortcut may show as clusters."""

import torch
from torch import Tensor

from invdiff.batches import INFERENCE_BATCH, in_batches, shared_out
from invdiff.classifier import train_shortcut_classifier
from invdiff.data import Dataset
from invdiff.denoiser import Denoiser
from invdiff.objective import denoising_losses
from invdiff.storage import collect

LARGEST_BANK = 16


def summary_views(denoiser: Denoiser, data: Dataset) -> dict[str, Tensor]:
    batches = list(shared_out(denoiser.summarise, data.perceived.split(INFERENCE_BATCH), "Describing samples"))
    return {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}


def summary_view(denoiser: Denoiser, name: str, data: Dataset) -> Tensor:
    """One of `summary_views`, for data of any size."""
    batches = data.perceived.split(INFERENCE_BATCH)
    return collect(
        shared_out(lambda batch: [denoiser.summarise(batch)[name]], batches, "Describing samples"), len(data)
    )[0]


def classifier_view(denoiser: Denoiser, data: Dataset) -> Tensor:
    """The logits [N, prompts] of a classifier that has had time to learn only the easiest cue."""
    classifier = train_shortcut_classifier(denoiser, data.perceived, data.prompts)
    return classifier.logits(classifier.features(data.perceived))[0]


def loss_profiles(denoiser: Denoiser, samples: Tensor, bank: Tensor, level: float) -> Tensor:
    """Each sample's loss under each condition of `bank`, less its mean over them: [N, bank].

    Every sample gets the same noise, so that rows differ only through the samples.
    """
    noise = torch.randn_like(samples[0], device=denoiser.device)

    def profile(clean: Tensor) -> Tensor:
        levels = torch.full((len(clean),), level, device=clean.device)
        losses = [
            denoising_losses(denoiser, denoiser.predict, clean, condition, levels, noise.expand_as(clean))
            for condition in (one.expand(len(clean), *one.shape) for one in bank[:LARGEST_BANK].to(clean.device))
        ]
        return torch.stack(losses, dim=1)

    losses = in_batches(profile, denoiser.device, samples, shared=True)
    return losses - losses.mean(1, keepdim=True)
