"""The one interface between the method and a diffusion model."""

from invdiff.denoiser.guides import Guide, PromptEncoder
from invdiff.denoiser.model import Budget, Denoiser, Network
from invdiff.denoiser.perception import Translator

__all__ = ["Budget", "Denoiser", "Guide", "Network", "PromptEncoder", "Translator"]
