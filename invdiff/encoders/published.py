"""Files that someone else has published, on a hub or in a folder, and networks filled from them."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import nn

from invdiff.encoders.hub import fetching
from invdiff.engine.hardware import best_device

WEIGHTS = "model.safetensors"


def published_file(name: str, file: str) -> Path:
    """`name` is a folder or a hub id. Call it inside `fetching`."""
    from huggingface_hub import hf_hub_download

    folder = Path(name).expanduser()
    return folder / file if folder.exists() or folder.is_absolute() else Path(hf_hub_download(name, file))


def load_published(network: nn.Module, name: str, option: str) -> None:
    """Fill and freeze a network built on the meta device. `option` is how a user changes `name`."""
    with fetching(name, option):
        try:
            with safe_open(published_file(name, WEIGHTS), "pt") as file:
                network.load_state_dict({key: file.get_tensor(key) for key in network.state_dict()}, assign=True)
        except SafetensorError, RuntimeError:
            raise ValueError(f"its {WEIGHTS} does not hold timm's weights for {type(network).__name__}") from None
    network.float().to(best_device()).eval().requires_grad_(False)
