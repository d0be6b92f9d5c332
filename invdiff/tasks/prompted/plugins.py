"""Users' own backbones: classes, trained models, and the names under which installed packages offer them."""

import copy
from collections.abc import Sequence
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, TypeAlias

from invdiff.errors import InvdiffError

if TYPE_CHECKING:
    from invdiff.denoiser import Denoiser

ENTRY_POINTS = "invdiff.backbones"
Backbone: TypeAlias = "str | type[Denoiser] | Denoiser"


def installed() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINTS).names)


def name_of(backbone: Backbone) -> str:
    """What a run records. It is only ever looked up among the entry points, and never imported."""
    if isinstance(backbone, str):
        return backbone
    kind = backbone if isinstance(backbone, type) else type(backbone)
    return f"{kind.__module__}.{kind.__qualname__}"


def is_trained(backbone: Backbone) -> bool:
    return not isinstance(backbone, str | type)


def build(backbone: Backbone, shape: Sequence[int], prompt_count: int, seed: int) -> "Denoiser":
    """A model of invdiff's own, in eval mode. A trained one is copied, so that the user's stays as it is."""
    import torch

    from invdiff.denoiser import Denoiser
    from invdiff.hardware import best_device, seeded

    if isinstance(backbone, str):
        if backbone not in installed():
            raise InvdiffError(
                f"The backbone '{backbone}' is not installed. "
                "Install its package, or pass its class: invdiff.load(RUN, backbone=CLASS)."
            )
        backbone = entry_points(group=ENTRY_POINTS)[backbone].load()
    with seeded(seed):
        if isinstance(backbone, Denoiser):
            return copy.deepcopy(backbone).to(best_device()).eval()
        if isinstance(backbone, type) and issubclass(backbone, Denoiser):
            return backbone(torch.Size(shape), prompt_count).to(best_device()).eval()
    raise InvdiffError(f"{name_of(backbone)} is not a subclass of invdiff.denoiser.Denoiser.")
