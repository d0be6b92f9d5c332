"""Find and remove the shortcuts that a conditional diffusion model has learnt."""

from invdiff.api import audit, demo, detach, fit, load, train_classifier
from invdiff.engine.processes import across_processes
from invdiff.errors import InvdiffError

__all__ = ["InvdiffError", "across_processes", "audit", "demo", "detach", "fit", "load", "train_classifier"]
