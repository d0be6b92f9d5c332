"""Run one peer on the test windows. Each needs its own environment, so this file imports nothing of invdiff.

python -m benchmarks.forecasting.peer pytorch-ts|chronos DATA OUT.npz SEED
"""

import sys
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.forecasting.electricity import HORIZON, ORIGINS, PATHS, TEST_FROM, read_demand

# Forecasts in one batch. Each is timed, and the fastest counts.
BATCHES = (2, 8)


def pytorch_ts(demand, out, timed):
    from gluonts.dataset.common import ListDataset
    from pts import Trainer
    from pts.model.time_grad import TimeGradEstimator

    def dataset(*ends):
        entries = [{"start": demand.index[0], "target": demand[demand.index < end].to_numpy().T} for end in ends]
        return ListDataset(entries, freq="30min", one_dim_target=False)

    folder = out.with_name(f"{out.stem.removesuffix(' timed')} model")

    def forecast(origins, batch):
        predictor.batch_size, started = batch, time.perf_counter()
        samples = np.stack([one.samples for one in predictor.predict(dataset(*origins), num_samples=PATHS)])
        return samples.transpose(3, 0, 2, 1), (time.perf_counter() - started) / len(origins)

    # Five lags and one embedding a series, and six calendar features. All else is the default.
    estimator = TimeGradEstimator(6 * demand.shape[1] + 6, "30min", HORIZON, demand.shape[1], Trainer())
    if timed:
        # pytorch-ts cannot deserialise its own predictors.
        network = estimator.create_training_network("cpu")
        network.load_state_dict(torch.load(folder / "prediction_net_state"))
        predictor = estimator.create_predictor(estimator.create_transformation(), network, "cpu")
        return {"forecast": min(forecast(ORIGINS[:size], size)[1] for size in BATCHES)}
    started = time.process_time()
    predictor = estimator.train(dataset(TEST_FROM), prefetch_factor=None)
    training = time.process_time() - started
    folder.mkdir(exist_ok=True)
    predictor.serialize(folder)
    return {"samples": forecast(ORIGINS, BATCHES[-1])[0], "training": training}


def chronos(demand, out, timed):
    from chronos import Chronos2Pipeline

    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2")
    histories = [demand[demand.index < origin].to_numpy().T for origin in ORIGINS[: 4 if timed else None]]
    # Evenly spaced quantiles stand in for samples.
    levels, started = ((np.arange(PATHS) + 0.5) / PATHS).tolist(), time.perf_counter()
    quantiles, _ = pipeline.predict_quantiles(histories, HORIZON, levels, batch_size=10)
    return {
        "samples": torch.stack(quantiles, dim=1).numpy(),
        "forecast": (time.perf_counter() - started) / len(histories),
    }


if __name__ == "__main__":
    name, data, out, seed = sys.argv[1:]
    torch.manual_seed(int(seed))
    np.random.seed(int(seed))
    run = {"pytorch-ts": pytorch_ts, "chronos": chronos}[name]
    np.savez(out, **run(read_demand(data), Path(out), timed=out.endswith("timed.npz")))
