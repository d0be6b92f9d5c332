"""A run's two models in its files: the one that was scored, and the one that has seen the latest data."""

import copy
from pathlib import Path

import numpy as np
from safetensors.torch import load_file
from torch import Tensor

from invdiff.errors import reading
from invdiff.method.guidance import Guidance
from invdiff.runs.weights import save_weights
from invdiff.settings.options import Validated
from invdiff.tasks.timeseries.model import Model

LATEST = "latest."


class Update(Validated):
    """What run.json holds of the latest model."""

    until: str
    """The wall-clock time of the last value that it was trained on."""
    spread: float
    guided_spread: float
    loadings: list[list[float]] | None

    @classmethod
    def of(cls, model: Model, until: str) -> Update:
        return cls(
            until=until, spread=model.spread, guided_spread=model.guided_spread, loadings=as_lists(model.loadings)
        )


def as_lists(loadings: np.ndarray | None) -> list[list[float]] | None:
    return None if loadings is None else loadings.tolist()


def as_array(loadings: list[list[float]] | None) -> np.ndarray | None:
    return None if loadings is None else np.array(loadings)


def weights_of(model: Model) -> dict[str, dict[str, Tensor]]:
    guide = model.guidance.guide.own_state() if model.guidance else {}
    return {"base.safetensors": model.base.state_dict(), "guidance.safetensors": guide}


def save_models(folder: Path, scored: Model, latest: Model | None) -> None:
    for name, weights in weights_of(scored).items():
        later = weights_of(latest)[name] if latest else {}
        save_weights(folder / name, weights | {LATEST + key: value for key, value in later.items()})


def load_weights(folder: Path, model: Model, prefix: str = "") -> None:
    guide = model.guidance.guide if model.guidance else None
    for (name, own), network in zip(weights_of(model).items(), (model.base, guide), strict=True):
        if network is not None:
            with reading(folder / name) as path:
                saved = load_file(path)
                network.load_state_dict({key: saved[prefix + key] for key in own}, strict=False)


def load_latest(folder: Path, scored: Model, update: Update) -> Model:
    base = copy.deepcopy(scored.base)
    guidance = scored.guidance and Guidance(base, scored.guidance.config)
    model = Model(base, update.spread, guidance, update.guided_spread, as_array(update.loadings), scored.failures)
    load_weights(folder, model, LATEST)
    return model
