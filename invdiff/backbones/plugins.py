"""Users' own backbones: classes, trained models, and the names under which installed packages offer them."""

import copy
import inspect
from collections.abc import Sequence
from importlib.metadata import entry_points
from typing import TYPE_CHECKING, Any, TypeAlias

from invdiff.errors import InvdiffError
from invdiff.settings.backbones import ENTRY_POINTS, installed, name_of

if TYPE_CHECKING:
    from invdiff.denoiser import Denoiser

Backbone: TypeAlias = "str | type[Denoiser] | Denoiser"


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


def _check_class(kind: type, name: str) -> None:
    if inspect.isabstract(kind):
        raise InvdiffError(f"{name} must define {', '.join(sorted(vars(kind)['__abstractmethods__']))}.")
    try:
        inspect.signature(kind).bind("shape", "prompt_count")
    except TypeError:
        raise InvdiffError(f"{name}'s constructor must take (shape, prompt_count). Or pass a trained model.") from None


def _try_out(model: "Denoiser", name: str, shape: Sequence[int], prompt_count: int) -> None:
    """A model made for other data is refused now, and not in the middle of a run."""
    import torch

    noisy = torch.zeros(2, *shape, device=model.device)
    fault = f"{name} does not fit this data, with samples of shape {list(shape)} under {prompt_count} prompts"
    try:
        with torch.no_grad():
            prompts = torch.tensor([0, prompt_count - 1], device=model.device)
            predicted = model.predict(noisy, noisy.new_ones(2), prompts)
    except (RuntimeError, IndexError, ValueError) as error:
        raise InvdiffError(f"{fault}: {' '.join(str(error).split())}.") from error
    if predicted.shape != noisy.shape:
        raise InvdiffError(f"{fault}: it predicts the shape {list(predicted.shape[1:])}.")


def build(backbone: Backbone, shape: Sequence[int], prompt_count: int, seed: int) -> "Denoiser":
    """A model of invdiff's own, in eval mode. A trained one is copied, so that the user's stays as it is."""
    import torch

    from invdiff.denoiser import Denoiser
    from invdiff.engine.hardware import best_device, seeded

    name, given = name_of(backbone), _installed_class(backbone) if isinstance(backbone, str) else backbone
    with seeded(seed):
        if isinstance(backbone, Denoiser):
            model = copy.deepcopy(backbone)
        elif isinstance(given, type) and issubclass(given, Denoiser):
            _check_class(given, name)
            model = given(torch.Size(shape), prompt_count)
        else:
            raise InvdiffError(f"{name} is not a subclass of invdiff.denoiser.Denoiser.")
        _try_out(model.to(best_device()).eval(), name, shape, prompt_count)
    return model
