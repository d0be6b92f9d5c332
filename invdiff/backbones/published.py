"""Filling a network with weights that someone else has published as one safetensors file."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import nn

from invdiff.hardware import best_device
from invdiff.hub import fetching

WEIGHTS = "model.safetensors"


def load_published(network: nn.Module, name: str, option: str) -> None:
    """Fill and freeze a network built on the meta device. `name` is a hub id or a folder, which `option` changes."""
    from huggingface_hub import hf_hub_download

    folder = Path(name).expanduser()
    with fetching(name, option):
        try:
            with safe_open(folder / WEIGHTS if folder.exists() else hf_hub_download(name, WEIGHTS), "pt") as file:
                network.load_state_dict({key: file.get_tensor(key) for key in network.state_dict()}, assign=True)
        except (SafetensorError, RuntimeError):
            raise ValueError(f"its {WEIGHTS} does not hold timm's weights for {type(network).__name__}") from None
    network.float().to(best_device()).eval().requires_grad_(False)
