"""Writes pytorch_ts/: a tiny predictor, and the noise that it predicts. Run it where pytorch-ts 0.6.0 imports."""

from pathlib import Path

import numpy as np
import torch
from gluonts.dataset.common import ListDataset
from pts import Trainer
from pts.model.time_grad import TimeGradEstimator

HORIZON, ORIGIN = 6, 300
folder = Path(__file__).with_name("pytorch_ts")
folder.mkdir(exist_ok=True)
torch.manual_seed(0)
np.random.seed(0)
values = np.array([[10], [200], [3]]) * (2 + np.sin(np.arange(400) / 48 * 2 * np.pi) + 0.1 * np.random.randn(3, 400))


def dataset(end):
    return ListDataset([{"start": "2020-01-01", "target": values[:, :end]}], freq="30min", one_dim_target=False)


sizes = {"num_cells": 8, "conditioning_length": 8, "residual_layers": 3, "residual_channels": 4, "cell_type": "GRU"}
estimator = TimeGradEstimator(24, "30min", HORIZON, 3, Trainer(epochs=1, num_batches_per_epoch=60), **sizes)
predictor = estimator.train(dataset(None), prefetch_factor=None)
predictor.serialize(folder)

network = predictor.prediction_net.eval()
(entry,) = predictor.input_transform(dataset(ORIGIN), is_train=False)
inputs = {name: torch.tensor(entry[name])[None] for name in predictor.input_names}
future = torch.tensor(values[:, ORIGIN : ORIGIN + HORIZON].T[None], dtype=torch.float32)
with torch.no_grad():
    outputs, _, scale, _, _ = network.unroll_encoder(**inputs, future_target_cdf=future)
    conditions = network.distr_args(outputs)[0, -HORIZON:, None]
    noise, timestep = torch.randn(HORIZON, 1, 3), torch.full((HORIZON,), 37)
    noisy = network.diffusion.q_sample((future / scale)[0, :, None], timestep, noise)
    predicted = network.denoise_fn(noisy, timestep, conditions)
np.savez(folder / "expected.npz", values=values, noise=noise[:, 0], predicted=predicted[:, 0])
