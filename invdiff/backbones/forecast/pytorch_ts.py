"""A TimeGrad trained with pytorch-ts, as a frozen backbone. Layers carry the names that its saved weights use."""

import json
import pickle
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from diffusers import DPMSolverMultistepScheduler
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from invdiff.backbones.forecast.cycles import waves
from invdiff.backbones.forecast.epsilon_theta import EpsilonTheta
from invdiff.backbones.forecast.forecaster import Encoder, Forecaster, Rollout, Windows
from invdiff.denoiser import Guide
from invdiff.errors import InvdiffError
from invdiff.settings.options import Validated

# pytorch-ts takes each period from the largest value in its data. These are the ones that do not depend on it.
PERIODS = {"minute": 60, "hour": 24, "dayofweek": 7, "weekday": 7, "day": 32, "month": 13}
SAMPLING_STEPS = 12


class Architecture(Validated):
    """The arguments of pytorch-ts's `TimeGradPredictionNetwork`, and what its predictor adds."""

    model_config = Validated.model_config | {"extra": "ignore"}

    freq: str
    time_features: list[str]
    cell_type: Literal["LSTM", "GRU"]
    num_layers: int
    num_cells: int
    lags_seq: list[int]
    context_length: int
    prediction_length: int
    target_dim: int
    scaling: bool
    conditioning_length: int
    diff_steps: int = Field(le=500)
    residual_layers: int
    residual_channels: int
    dilation_cycle_length: int

    @property
    def history(self) -> int:
        return self.context_length + max(self.lags_seq)


class JointEncoder(Encoder):
    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape, self.lags = shape, torch.tensor(sorted(shape.lags_seq))
        inputs = shape.target_dim * (len(self.lags) + 1) + 2 * len(shape.time_features)
        self.rnn = getattr(nn, shape.cell_type)(inputs, shape.num_cells, shape.num_layers, batch_first=True)
        self.embed = nn.Embedding(shape.target_dim, 1)
        self.project = nn.Linear(shape.num_cells, shape.conditioning_length)

    def unpack(self, conditions: Tensor) -> tuple[Tensor, Tensor]:
        """Scaled values [B, history + horizon, D], and the calendar [B, context + horizon, C]."""
        shape, horizon = self.shape, self.shape.prediction_length
        values = (shape.history + horizon) * shape.target_dim
        calendar = conditions[:, values : -horizon * shape.target_dim].unflatten(
            1, (shape.context_length + horizon, -1)
        )
        return conditions[:, :values].unflatten(1, (-1, shape.target_dim)), calendar

    def advance(self, values: Tensor, calendar: Tensor, steps: range, state: Any = None) -> tuple[Tensor, Any]:
        """Embeddings for `steps`, counted from the start of the context, and the RNN's state after them."""
        lagged = values[:, torch.tensor(steps)[:, None] + self.lags[-1] - self.lags].mT.flatten(2)
        identities = self.embed.weight.T.expand(len(values), len(steps), -1)
        with torch.autocast(values.device.type, enabled=False):
            outputs, state = self.rnn(torch.cat([lagged, identities, calendar[:, steps]], dim=2), state)
            return self.project(outputs), state

    def forward(self, conditions: Tensor, codes: Tensor | None = None) -> Tensor:
        values, calendar = self.unpack(conditions)
        return self.advance(values, calendar, range(calendar.shape[1]))[0][:, self.shape.context_length :]

    def roll_out(self, conditions: Tensor, paths: int) -> Rollout:
        values, calendar = self.unpack(conditions.repeat_interleave(paths, dim=0))
        _, state = self.advance(values, calendar, range(self.shape.context_length))
        for step in range(self.shape.context_length, calendar.shape[1]):
            embedding, state = self.advance(values, calendar, range(step, step + 1), state)
            drawn = yield embedding.view(len(conditions), paths, -1)
            values[:, step + self.lags[-1]] = drawn.flatten(0, 1)


class ImportedTimeGrad(Forecaster):
    learning_rate = 1e-3
    most_evaluated = 60
    encoder: JointEncoder
    head: EpsilonTheta
    betas: Tensor

    def __init__(self, shape: Architecture) -> None:
        super().__init__()
        self.shape, self.history, self.horizon = shape, shape.history, shape.prediction_length
        self.context, self.joint_series = shape.context_length, shape.target_dim
        self.encoder, self.head = JointEncoder(shape), self.build_head(1.0)
        self.register_buffer("betas", torch.zeros(shape.diff_steps))

    def build_head(self, size: float) -> EpsilonTheta:
        shape = self.shape
        dilations = [2 ** (layer % shape.dilation_cycle_length) for layer in range(shape.residual_layers)]
        channels = max(2, round(size * shape.residual_channels))
        return EpsilonTheta(shape.target_dim, shape.conditioning_length, channels, dilations, shape.diff_steps)

    def build_guide(self, size: float, code_size: int) -> Guide:
        return Guide(self.build_copy(code_size).encoder, self.build_head(size))

    @property
    def sample_shape(self) -> tuple[int, int]:
        return self.horizon, self.joint_series

    def add_noise(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        kept = (1 - self.betas).cumprod(0)[self.head.timesteps(level), None, None]
        return kept.sqrt() * clean + (1 - kept).sqrt() * noise

    def target(self, clean: Tensor, noise: Tensor, level: Tensor) -> Tensor:
        return noise

    def scheduler(self) -> Any:
        scheduler = DPMSolverMultistepScheduler(len(self.betas), trained_betas=self.betas.tolist())
        # The values vary by a small part of their mean, so most steps go to low noise.
        timesteps = (np.linspace(0, 1, SAMPLING_STEPS) ** 2.5 * (len(self.betas) - 1)).round().astype(int)
        scheduler.set_timesteps(timesteps=sorted(set(timesteps.tolist()), reverse=True))
        return scheduler

    def calendar(self, clock: pd.DatetimeIndex) -> np.ndarray:
        return np.hstack([waves(getattr(clock, name) / PERIODS[name], 1) for name in self.shape.time_features])

    def scale(self, windows: Windows) -> Tensor:
        mean = windows.values[:, self.history - self.context : self.history].abs().mean(1, keepdim=True)
        return mean.where(mean > 0, 1) if self.shape.scaling else torch.ones_like(mean)

    def encode(self, windows: Windows) -> tuple[Tensor, Tensor]:
        values = (windows.values / self.scale(windows)).float()
        conditions = torch.cat([part.flatten(1) for part in (values, windows.known, windows.scored)], dim=1)
        return values[:, self.history :], conditions

    def decode(self, samples: Tensor, windows: Windows) -> Tensor:
        return samples * self.scale(windows)[:, None]

    def summarise_conditions(self, conditions: Tensor) -> Tensor:
        first = self.encoder(conditions)[:, 0]
        return torch.cat([F.layer_norm(first, first.shape[1:]), self.encoder.unpack(conditions)[1].mean(1)], dim=1)


def time_features_in(node: Any) -> list[str]:
    """The calendar features in a GluonTS transformation saved as JSON. No class that it names is loaded."""
    if isinstance(node, list):
        return [name for child in node for name in time_features_in(child)]
    if not isinstance(node, dict):
        return []
    if "time_features" not in node:
        return time_features_in(list(node.values()))
    return [one["kwargs"].get("freq", one["class"]) for one in node["time_features"]]


def import_timegrad(folder: Path) -> ImportedTimeGrad:
    """Read what a pytorch-ts predictor's `serialize` wrote to `folder`."""
    try:
        network, parameters, transform = (
            json.loads((folder / f"{name}.json").read_bytes())
            for name in ("prediction_net", "parameters", "input_transform")
        )
        shape = Architecture(**network["kwargs"], freq=parameters["freq"], time_features=time_features_in(transform))
        unknown = sorted(set(shape.time_features) - set(PERIODS))
        if unknown:
            raise InvdiffError(f"{folder} uses the calendar feature {unknown[0]}, which cannot be reproduced.")
        saved = torch.load(folder / "prediction_net_state", map_location="cpu", weights_only=True)
        places = {"rnn.": "encoder.rnn.", "embed.": "encoder.embed.", "proj_dist_args.proj.0.": "encoder.project."}
        places |= {"denoise_fn.": "head.", "diffusion.betas": "betas"}
        weights = {
            new + name.removeprefix(old): saved[name]
            for name in saved
            for old, new in places.items()
            if name.startswith(old)
        }
        model = ImportedTimeGrad(shape)
        model.load_state_dict(weights)
    except OSError, ValueError, KeyError, TypeError, RuntimeError, EOFError, pickle.UnpicklingError:
        raise InvdiffError(f"{folder} is not a TimeGrad predictor saved by pytorch-ts's predictor.serialize.") from None
    return model.eval()
