"""Run one peer on one case. Each needs its own environment, so this file imports nothing of invdiff.

python -m benchmarks.forecasting.peer autoets|chronos|pytorch-ts CASE.npz OUT.npz [EPOCHS]

It saves samples [series, origin, step, path], and CPU seconds. Evenly spaced quantiles may stand in for samples.
"""

import sys
import time
from statistics import NormalDist

import numpy as np
import pandas as pd

PATHS = 100
LEVELS = (np.arange(PATHS) + 0.5) / PATHS
# The latest values that AutoETS and Chronos-2 are given, to keep them to minutes on a CPU.
CONTEXT = 2048


def autoets(case):
    """The model is chosen and fitted once, at the start of the test, and then run up to each origin."""
    from statsforecast.models import AutoETS

    horizon, normal = int(case["horizon"]), np.array([NormalDist().inv_cdf(level) for level in LEVELS])
    samples = np.full((len(case["values"]), len(case["origins"]), horizon, PATHS), np.nan)
    for row, values in enumerate(case["values"]):

        def before(origin, values=values):
            return pd.Series(values[:origin]).interpolate().dropna().to_numpy()[-CONTEXT:]

        if np.isnan(values[case["start"] :]).all():
            continue
        fitted = before(case["start"])
        model = AutoETS(season_length=int(case["season"])).fit(fitted)
        for column, origin in enumerate(case["origins"]):
            # Its initial state belongs to the first value that it was fitted to.
            history = np.concatenate([fitted, pd.Series(values[:origin]).interpolate().to_numpy()[case["start"] :]])
            forecast = model.forward(history, horizon, level=[80])
            deviation = (forecast["hi-80"] - forecast["lo-80"]) / (2 * NormalDist().inv_cdf(0.9))
            samples[row, column] = np.asarray(forecast["mean"])[:, None] + np.outer(deviation, normal)
    return {"samples": samples}


def chronos(case):
    """Zero-shot. Up to 16 series are given together, as one multivariate target."""
    import torch
    from chronos import Chronos2Pipeline

    pipeline, values = Chronos2Pipeline.from_pretrained("amazon/chronos-2"), case["values"].astype(np.float32)
    groups = [values] if len(values) <= 16 else values[:, None]
    started = time.process_time()
    histories = [group[:, :origin][:, -CONTEXT:] for origin in case["origins"] for group in groups]
    quantiles, _ = pipeline.predict_quantiles(histories, int(case["horizon"]), LEVELS.tolist(), batch_size=32)
    samples = torch.cat(quantiles).unflatten(0, (len(case["origins"]), -1)).transpose(0, 1).numpy()
    return {"samples": samples, "forecast": (time.process_time() - started) / len(case["origins"])}


def pytorch_ts(case, epochs=None):
    """With `epochs` it is only timed, on two origins. Its weights do not change its speed."""
    import torch
    from gluonts.dataset.common import ListDataset
    from pts import Trainer
    from pts.model.time_grad import TimeGradEstimator

    torch.manual_seed(0)
    np.random.seed(0)
    values, step = case["values"], str(case["step"])

    def dataset(*ends):
        entries = [{"start": pd.Timestamp(str(case["first"])), "target": values[:, :end]} for end in ends]
        return ListDataset(entries, freq=step, one_dim_target=False)

    # Five lags and one embedding a series, and six calendar features. All else is the default.
    trainer = Trainer(epochs=int(epochs)) if epochs else Trainer()
    estimator = TimeGradEstimator(6 * len(values) + 6, step, int(case["horizon"]), len(values), trainer)
    started = time.process_time()
    predictor = estimator.train(dataset(case["start"]), prefetch_factor=None)
    training, origins = time.process_time() - started, case["origins"][: 2 if epochs else None]
    predictor.batch_size, started = 8, time.process_time()
    samples = np.stack([one.samples for one in predictor.predict(dataset(*origins), num_samples=PATHS)])
    seconds = {"epoch": training / trainer.epochs, "forecast": (time.process_time() - started) / len(origins)}
    return {"samples": samples.transpose(3, 0, 2, 1), **seconds}


if __name__ == "__main__":
    name, source, out, *more = sys.argv[1:]
    run = {"autoets": autoets, "chronos": chronos, "pytorch-ts": pytorch_ts}[name]
    np.savez(out, **run(dict(np.load(source)), *more))
