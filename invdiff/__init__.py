"""Find and remove the shortcuts that a conditional diffusion model has learnt."""

from invdiff.api import audit, demo, fit, load
from invdiff.errors import InvdiffError

__all__ = ["InvdiffError", "audit", "demo", "fit", "load"]
