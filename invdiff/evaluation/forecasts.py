"""Scores of sample forecasts. Samples lie along the last axis."""

import numpy as np

INTERVAL = 0.8


def crps(samples: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """E|X − y| − E|X − X′| / 2, over the samples' own distribution."""
    count = samples.shape[-1]
    errors = np.sort(samples, axis=-1) - truth[..., None]
    return np.abs(errors).mean(-1) - errors @ (2 * np.arange(count) + 1 - count) / count**2


def interval(samples: np.ndarray) -> np.ndarray:
    """The central interval's low end, the median and the high end: [3, ...]."""
    return np.quantile(samples, [(1 - INTERVAL) / 2, 0.5, (1 + INTERVAL) / 2], axis=-1)


def covered(samples: np.ndarray, truth: np.ndarray) -> np.ndarray:
    low, _, high = interval(samples)
    return np.where(np.isnan(truth), np.nan, (low <= truth) & (truth <= high))


def widening(samples: np.ndarray, truth: np.ndarray) -> float:
    """The factor by which the samples must spread about their median for the interval to cover its share."""
    low, median, high = interval(samples)
    reach = np.where(truth > median, high - median, median - low)
    usable = (reach > 0) & ~np.isnan(truth)
    return float(np.quantile(np.abs(truth - median)[usable] / reach[usable], INTERVAL)) if usable.any() else 1.0
