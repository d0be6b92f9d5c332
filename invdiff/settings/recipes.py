"""The recipes: invdiff's own, the paper's as it is written, and the paper's as its authors' code has it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    """All that differs between them. The first three stand in for settings that the user leaves unset."""

    delta: float = 1.0
    penalty: float = 1.0
    guide_size: float | None = None
    """With None, G starts as a copy of the base."""
    balances: bool = False
    """Whether ties are tested for, draws are evened out, and the guide is calibrated and checked."""
    takes_guide_size: bool = True
    trains_encoder: bool = True
    """Whether Φ learns, as well as G."""
    averages_environments: bool = False
    """Whether the risk is the mean over environments, and not over samples."""
    groups_by_clean_loss: bool = False
    """Whether the soft grouper compares predictions with the clean sample, and not with the target."""
    disperses_entries: bool = False
    """Whether its ω weighs the least entry of W·loss, and not the least environment's loss."""


RECIPES = {
    "auto": Recipe(penalty=0.0, balances=True),
    "paper": Recipe(guide_size=0.5),
    "released": Recipe(
        delta=0.5,
        takes_guide_size=False,
        trains_encoder=False,
        averages_environments=True,
        groups_by_clean_loss=True,
        disperses_entries=True,
    ),
}
