"""A base and its guide, in a run folder."""

from collections.abc import Mapping
from pathlib import Path

from safetensors.torch import load_file, save
from torch import Tensor, nn

from invdiff.denoiser import Denoiser
from invdiff.engine.hardware import seeded
from invdiff.errors import reading
from invdiff.method.guidance import Guidance, GuideConfig


def save_weights(path: Path, weights: Mapping[str, Tensor]) -> None:
    # On a GPU an RNN's weights are views of one block, which safetensors refuses.
    path.write_bytes(save({key: value.cpu().contiguous() for key, value in weights.items()}))


def save_networks(folder: Path, base: nn.Module | None, guidance: Guidance | None) -> None:
    """`base` is None for a model that lives elsewhere."""
    if base is not None:
        save_weights(folder / "base.safetensors", base.state_dict())
    save_weights(folder / "guidance.safetensors", guidance.guide.own_state() if guidance else {})


def load_base(folder: Path, base: nn.Module) -> None:
    with reading(folder / "base.safetensors") as path:
        base.load_state_dict(load_file(path))


def load_guidance(folder: Path, base: Denoiser, config: GuideConfig | None) -> Guidance | None:
    if config is None:
        return None
    with reading(folder / "guidance.safetensors") as path, seeded(0):
        guidance, weights = Guidance(base, config), load_file(path)
        guidance.guide.load_state_dict({name: weights[name] for name in guidance.guide.own_state()}, strict=False)
    return guidance
