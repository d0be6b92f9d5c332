"""A base and its guide, in a run folder."""

from pathlib import Path

from safetensors.torch import load_file, save

from invdiff.denoiser import Denoiser
from invdiff.guidance import Guidance, GuideConfig
from invdiff.hardware import seeded
from invdiff.run_folder import reading


def save_networks(folder: Path, base: Denoiser, guidance: Guidance | None) -> None:
    for name, weights in (("base", base.state_dict()), ("guidance", guidance.guide.state_dict() if guidance else {})):
        # On a GPU an RNN's weights are views of one block, which safetensors refuses.
        (folder / f"{name}.safetensors").write_bytes(save({key: value.cpu() for key, value in weights.items()}))


def load_networks(folder: Path, base: Denoiser, config: GuideConfig | None) -> Guidance | None:
    """Fill in `base`'s weights, and return its guide if it has one."""
    with reading(folder / "base.safetensors") as path:
        base.load_state_dict(load_file(path))
    if config is None:
        return None
    with reading(folder / "guidance.safetensors") as path, seeded(0):
        guidance = Guidance(base, config)
        guidance.guide.load_state_dict(load_file(path))
    return guidance
