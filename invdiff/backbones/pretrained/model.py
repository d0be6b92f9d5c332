"""A diffusers pipeline as a denoiser."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from invdiff.backbones.pretrained.families import UNet, family_of
from invdiff.backbones.pretrained.guides import ConditionGuide, LoraGuide, NetworkGuide, WordsGuide, narrow_network
from invdiff.backbones.pretrained.memory import Footprint, Pieces
from invdiff.backbones.pretrained.noise import noise_of
from invdiff.backbones.pretrained.texts import EMPTY, Texts
from invdiff.backbones.pretrained.wiring import Wiring
from invdiff.denoiser import Budget, Denoiser, Network
from invdiff.encoders.embedding import Embedding
from invdiff.encoders.summaries import thumbnails, views_of
from invdiff.engine.batches import in_batches
from invdiff.engine.cache import digest
from invdiff.engine.hardware import mixed_precision, total_memory
from invdiff.engine.trainer import Schedule
from invdiff.errors import InvdiffError

# Weights × positions: 6e7 for a toy model, 4e10 for a DDPM of CIFAR-10 and 3.5e12 for Stable Diffusion 1.4.
LARGE = 1e9
SMALL_BUDGET = Budget(trial_samples=500, profile_levels=())
LARGE_BUDGET = Budget(
    8,
    16,
    trial_samples=128,
    evaluation_looks=1,
    least_for_a_prompt=8,
    shown_samples=20,
    band_rows=32,
    profile_levels=(),
)
# On each side of guidance, a batch takes at most this share of an accelerator's memory.
SAMPLING_BATCHES, SAMPLING_SHARE = (16, 32, 64), 0.25
# More is no faster, and its activations would pass the 2³¹ values that some kernels take.
LARGE_VAE_BATCH = 8
# The paper's rates for weights that are trained already. A new G takes Muon's.
LARGE_RATES = {"base": 1e-5, "copy": 1e-5, "lora": 2e-3, "condition": 1e-3, "guide": 3e-3}
SMALL_RATES = LARGE_RATES | {"base": 1e-4, "copy": 1e-4, "condition": 1e-2}
# A model with no prompts learns the whole condition from its time embedding, and not just a change to one.
UNCONDITIONAL_RATES = LARGE_RATES | {"condition": 3e-3}


def latent_moments(pipeline: Any) -> Tensor:
    """The mean and the deviation [2, C, 1, 1] by which the pipeline standardises its VAE's latents."""
    config = pipeline.vae.config if getattr(pipeline, "vae", None) is not None else {}
    moments = [config.get("latents_mean"), config.get("latents_std")]
    if moments == [None, None]:
        shift = config.get("shift_factor") if family_of(pipeline).flow else None
        return torch.tensor([shift or 0.0, 1.0]).view(2, 1, 1, 1)
    if None in moments or "XL" not in type(pipeline).__name__:
        raise InvdiffError(
            "The model's VAE has latents_mean or latents_std, which its own pipeline would ignore. "
            "invdiff takes them only together, and in Stable Diffusion XL's layout."
        )
    return torch.tensor(moments).float()[:, :, None, None]


class Pretrained(Denoiser):
    """Samples are the VAE's latents, or pixels if there is none. `balanced` is explained in `Diffusion`."""

    def __init__(
        self,
        pipeline: Any,
        *,
        balanced: bool,
        side: int | None = None,
        sampling_steps: int | None = None,
        micro_batch: int | None = None,
        embedding: str | None = None,
    ) -> None:
        super().__init__()
        self.family = family = family_of(pipeline)
        self.network, self.pipeline, self.balanced = family.network, pipeline, balanced
        self.latent_moments = latent_moments(pipeline)
        self.side = side or family.latent_side * family.reduction
        if self.side % (step := family.reduction * family.step):
            raise InvdiffError(f"resolution: this model needs a multiple of {step}.")
        self.shape = torch.Size([family.channels, *[self.side // family.reduction] * 2])
        cost = self.network.num_parameters() * self.shape[1:].numel()
        self.large = cost > LARGE
        self.budget = LARGE_BUDGET if self.large else SMALL_BUDGET
        rows = micro_batch or (1 if self.large else self.budget.sampling_batch)
        self.pieces, self.vae_pieces, self.micro_batch = Pieces(rows, rows), Pieces(rows, rows), micro_batch
        self.noise, self.texts = noise_of(family, balanced), Texts(family)
        self.wiring = Wiring(family, self.noise, self.texts, self.pieces, self.large)
        self.sampling_steps = sampling_steps or family.usual_steps
        self.embedding_name = embedding

    def fit_to_memory(self) -> None:
        """Size a large model's batches for its device, from what one picture takes."""
        if not self.large:
            return
        device, empty = self.device, self.texts.number([""])
        noisy, level = torch.zeros(1, *self.shape, device=device), torch.ones(1, device=device)
        footprint = Footprint.of(self.network, lambda: self.predict(noisy, level, empty))
        self.pieces.fit(footprint, device)
        if self.vae is not None:
            self.vae_pieces.fit(Footprint.of(self.vae, lambda: self.decode(noisy)), device)
        if self.micro_batch:
            for pieces in (self.pieces, self.vae_pieces):
                pieces.inference = pieces.training = self.micro_batch
        if device.type != "cpu":
            # A seed's pictures, and so a resumed fit, depend on this size. It must not vary with what else is running.
            most = SAMPLING_SHARE * total_memory(device) / footprint.inference
            size = max((one for one in SAMPLING_BATCHES if one <= most), default=SAMPLING_BATCHES[0])
            self.budget = replace(self.budget, sampling_batch=size)

    @property
    def piece(self) -> int:
        """The rows whose gradients fit in memory at once, through the network or the VAE."""
        return min(self.pieces.training, self.vae_pieces.training) if self.vae is not None else self.pieces.training

    @property
    def vae(self) -> Any:
        return self.family.vae

    @property
    def has_safety_checker(self) -> bool:
        return getattr(self.pipeline, "safety_checker", None) is not None

    def add_noise(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        alpha, sigma = self.noise.scales(level)
        return alpha * clean + sigma * noise

    def target(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        return self.noise.target(clean, noise, level)

    def _predict(self, noisy: Tensor, level: Tensor, conditions: Tensor) -> Tensor:
        return self.wiring.predict_like_base(self.network, noisy, level, self.texts.of(conditions))

    def predict(self, noisy: Tensor, level: Tensor, conditions: Tensor) -> Tensor:
        return self.pieces.run(self._predict, noisy, level, conditions)

    def scheduler(self) -> Any:
        return self.noise.scheduler(self.family, self.sampling_steps, self.shape)

    def step_options(self) -> dict[str, Any]:
        return {"use_clipped_model_output": True} if self.vae is None and not self.family.distilled else {}

    def for_scheduler(self, prediction: Tensor, level: Tensor) -> Tensor:
        return prediction * self.noise.gain(level)

    def null_conditions(self, conditions: Tensor) -> Tensor | None:
        return torch.full_like(conditions, EMPTY) if self.family.has_empty else None

    def schedule(self, steps: int, network: Network) -> Schedule:
        large_rates = LARGE_RATES if self.texts.conditional else UNCONDITIONAL_RATES
        rate = (large_rates if self.large else SMALL_RATES).get(network, 0.0)
        return Schedule(steps, rate, self.budget.batch_size, muon=network == "guide")

    def build_guide(self, size: float, code_size: int) -> NetworkGuide:
        # Shown what the base predicts, a small G has only to say what should change. The paper's G is not shown it.
        network = narrow_network(self.family, size, reads_base=self.balanced and isinstance(self.family, UNet))
        return NetworkGuide(network, code_size, self.wiring, size)

    def build_copy(self, code_size: int) -> NetworkGuide:
        network = copy.deepcopy(self.network).float()
        if self.large:
            network.enable_gradient_checkpointing()
        return NetworkGuide(network, code_size, self.wiring, size=None)

    def build_lora(self, rank: int, code_size: int) -> LoraGuide:
        return LoraGuide(rank, code_size, self.wiring)

    def build_condition(self, rank: int, code_size: int) -> ConditionGuide:
        return ConditionGuide(rank, code_size, self.wiring)

    def build_words(
        self, reworded: Callable[[str, Sequence[int], Sequence[str]], str], counts: Sequence[int]
    ) -> WordsGuide:
        if not self.texts.takes_words:
            raise InvdiffError("This model reads no text, so words cannot guide it.")
        return WordsGuide(reworded, counts, self.wiring)

    def _through_vae(self, function: Any, inputs: Tensor) -> Tensor:
        def run(batch: Tensor) -> Tensor:
            # Never float16, in which some of these VAEs overflow.
            with mixed_precision(batch.device, self.large):
                return function(batch)

        size = LARGE_VAE_BATCH if self.large else self.budget.sampling_batch
        return in_batches(partial(self.vae_pieces.run, run), self.device, inputs, size=size)

    def encode(self, images: Tensor) -> Tensor:
        if self.vae is None:
            return images if self.shape[0] == 3 else images.mean(1, keepdim=True)
        latents = self._through_vae(lambda batch: self.vae.encode(batch).latent_dist.mode(), images)
        mean, deviation = self.latent_moments
        return (latents - mean) / deviation * self.vae.config.scaling_factor

    def from_latents(self, samples: Tensor) -> Tensor:
        """The VAE's pictures, with gradients."""
        mean, deviation = self.latent_moments.to(samples.device)
        return self.vae.decode(samples / self.vae.config.scaling_factor * deviation + mean).sample

    def decode(self, samples: Tensor) -> Tensor:
        if self.vae is not None:
            samples = self._through_vae(self.from_latents, samples)
        return samples.clamp(-1, 1).expand(-1, 3, -1, -1)

    @torch.no_grad()
    def screened(self, images: Tensor) -> Tensor:
        """The images after the pipeline's safety checker, which makes some black."""
        if not self.has_safety_checker:
            return images
        flags = self.pipeline.run_safety_checker(images.clone(), self.device, self.pipeline.safety_checker.dtype)[1]
        return images.masked_fill(torch.tensor(flags).view(-1, 1, 1, 1), -1)

    @cached_property
    def embedding(self) -> Embedding | None:
        return Embedding(self.embedding_name) if self.embedding_name else None

    @cached_property
    def encoding_key(self) -> str:
        """Stands for everything that `encode` and `describe` depend on."""
        settings = self.vae and {key: value for key, value in sorted(self.vae.config.items()) if key[0] != "_"}
        return digest(
            self.vae,
            settings,
            self.latent_moments,
            self.side,
            self.shape,
            self._view_sizes,
            self.embedding and self.embedding.key,
        )

    def _views(self, images: Tensor) -> dict[str, Tensor]:
        views = views_of(thumbnails(images))
        return views | ({"embedding": self.embedding(images)} if self.embedding else {})

    def describe(self, images: Tensor) -> Tensor:
        """All views side by side [B, D]. Classifiers learn from these, since latents would need far more data."""
        return torch.cat(list(self._views(images).values()), dim=1)

    def perceive(self, clean: Tensor) -> Tensor:
        return torch.cat([self.describe(self.decode(batch)) for batch in clean.split(self.budget.sampling_batch)])

    @cached_property
    def _view_sizes(self) -> dict[str, int]:
        return {name: view.shape[1] for name, view in self._views(torch.zeros(1, 3, self.side, self.side)).items()}

    def summarise(self, clean: Tensor) -> dict[str, Tensor]:
        return dict(zip(self._view_sizes, clean.split(list(self._view_sizes.values()), dim=1), strict=True))

    def build_features(self, shape: torch.Size, width: int) -> nn.Module:
        return nn.Sequential(nn.BatchNorm1d(shape[0], eps=1e-3), super().build_features(shape, width))
