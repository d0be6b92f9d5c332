"""Users' own backbones: classes, trained models, and the names under which installed packages offer them."""

import copy
import inspect
from collections.abc import Sequence
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any

from invdiff.errors import InvdiffError
from invdiff.settings.backbones import ENTRY_POINTS, installed, name_of

if TYPE_CHECKING:
    from invdiff.denoiser import Denoiser

type Backbone = str | type[Denoiser] | Denoiser


def is_trained(backbone: Backbone) -> bool:
    return not isinstance(backbone, str | type)


def _installed_class(name: str) -> Any:
    if name not in installed():
        raise InvdiffError(
            f"The backbone '{name}' is not installed. "
            "Install its package, or pass its class or model: invdiff.load(RUN, backbone=CLASS)."
        )
    point = entry_points(group=ENTRY_POINTS)[name]
    try:
        return point.load()
    except (ImportError, AttributeError) as error:
        raise InvdiffError(f"The backbone '{name}' cannot be imported from {point.value}: {error}.") from error


def _check_class(kind: type, name: str, continuous: bool) -> None:
    if inspect.isabstract(kind):
        raise InvdiffError(f"{name} must define {', '.join(sorted(vars(kind)['__abstractmethods__']))}.")
    try:
        inspect.signature(kind).bind("shape", "count")
    except TypeError:
        wanted = "(shape, feature_count)." if continuous else "(shape, prompt_count). Or pass a trained model."
        raise InvdiffError(f"{name}'s constructor must take {wanted}") from None


def _try_out(model: "Denoiser", name: str, shape: Sequence[int], count: int, continuous: bool) -> None:
    """A model made for other data is refused now, and not in the middle of a run."""
    import torch

    noisy = torch.zeros(2, *shape, device=model.device)
    conditions = torch.zeros(2, *shape, count) if continuous else torch.tensor([0, count - 1])
    given = f"with {count} features for each step" if continuous else f"under {count} prompts"
    fault = f"{name} does not fit this data, with samples of shape {list(shape)} {given}"
    try:
        with torch.no_grad():
            predicted = model.predict(noisy, noisy.new_ones(2), conditions.to(model.device))
    except (RuntimeError, IndexError, ValueError) as error:
        raise InvdiffError(f"{fault}: {' '.join(str(error).split())}.") from error
    if predicted.shape != noisy.shape:
        raise InvdiffError(f"{fault}: it predicts the shape {list(predicted.shape[1:])}.")


def build(backbone: Backbone, shape: Sequence[int], count: int, seed: int, continuous: bool = False) -> "Denoiser":
    """A model of invdiff's own, in eval mode. A trained one is copied, so that the user's stays as it is.

    `count` is that of the prompts, or if conditions are `continuous`, of the features of each value in a sample.
    """
    import torch

    from invdiff.denoiser import Denoiser
    from invdiff.engine.hardware import best_device, seeded

    name, given = name_of(backbone), _installed_class(backbone) if isinstance(backbone, str) else backbone
    with seeded(seed):
        if isinstance(backbone, Denoiser):
            model = copy.deepcopy(backbone)
        elif isinstance(given, type) and issubclass(given, Denoiser):
            _check_class(given, name, continuous)
            model = given(torch.Size(shape), count)
        else:
            raise InvdiffError(f"{name} is not a subclass of invdiff.denoiser.Denoiser.")
        _try_out(model.to(best_device()).eval(), name, shape, count, continuous)
    return model
