"""`mini`: a small v-prediction model of square RGB images, conditioned on a prompt number."""

import copy
from typing import Any

import torch
from diffusers import DDIMScheduler
from torch import Tensor, nn

from invdiff.backbones.cosine import SCHEDULER_OPTIONS, CosineDenoiser
from invdiff.backbones.unet import EMBEDDING, UNet
from invdiff.denoiser import Denoiser, Guide, PromptEncoder, Translator
from invdiff.encoders.summaries import build_features, fit_recolouring, views_of
from invdiff.engine.hardware import best_device, mixed_precision, seeded

SAMPLING_STEPS = 10


class PictureDenoiser(Denoiser):
    """A model of images [3, side, side] in [-1, 1], with views, a judge and a translator that suit them."""

    def summarise(self, clean: Tensor) -> dict[str, Tensor]:
        return views_of(clean)

    def build_features(self, shape: torch.Size, width: int) -> nn.Module:
        return build_features(shape[0], shape[-1], width)

    def fit_translator(self, clean: Tensor, environments: Tensor) -> Translator:
        return fit_recolouring(clean, environments)


class Mini(CosineDenoiser, PictureDenoiser):
    def __init__(self, side: int, prompt_count: int) -> None:
        super().__init__()
        self.side = side
        self.prompt_count = prompt_count
        self.prompts = nn.Embedding(prompt_count + 1, EMBEDDING)
        self.unet = UNet(side)

    def predict(self, noisy: Tensor, level: Tensor, conditions: Tensor) -> Tensor:
        with mixed_precision(noisy.device):
            return self.unet(noisy, level, self.prompts(conditions)).float()

    def scheduler(self) -> Any:
        scheduler = DDIMScheduler(**SCHEDULER_OPTIONS, timestep_spacing="trailing")
        scheduler.set_timesteps(SAMPLING_STEPS)
        return scheduler

    def step_options(self) -> dict[str, Any]:
        return {"eta": 1.0, "use_clipped_model_output": True}

    def null_conditions(self, conditions: Tensor) -> Tensor:
        return torch.full_like(conditions, self.prompt_count)

    def build_guide(self, size: float, code_size: int) -> Guide:
        return Guide(PromptEncoder(self.prompts, code_size), UNet(self.side, size))

    def build_copy(self, code_size: int) -> Guide:
        return Guide(PromptEncoder(self.prompts, code_size), copy.deepcopy(self.unet))


def default_training_steps(side: int) -> int:
    return 1500 * max(side, 16) // 16


def untrained(side: int, prompt_count: int, seed: int) -> Mini:
    with seeded(seed):
        return Mini(side, prompt_count).to(best_device()).eval()
