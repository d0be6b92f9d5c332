"""GluonTS's entries in and its forecasts out, around anything that forecasts a table."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from gluonts.model import Predictor, SampleForecast

from invdiff.readers.series.tables import from_entries
from invdiff.tasks.timeseries.inputs import Inputs


class TablePredictor(Predictor, ABC):
    """Entries whose targets end together are forecast together, so that each can see the others."""

    def __init__(self, inputs: Inputs, horizon: int) -> None:
        super().__init__(horizon)
        self.inputs = inputs

    @abstractmethod
    def forecast(self, table: pd.DataFrame, at: pd.Timestamp, num: int | None) -> xr.DataArray:
        """`table` has the columns time, item_id and target, and the covariates."""

    def predict(
        self, dataset: Iterable[dict[str, Any]], num_samples: int | None = None, **_: Any
    ) -> Iterator[SampleForecast]:
        entries, groups = list(dataset), defaultdict(list)
        seen: dict[object, int] = defaultdict(int)
        for number, entry in enumerate(entries):
            start = entry["start"] + np.shape(entry["target"])[-1]
            joint = np.ndim(entry["target"]) > 1
            key = (start, None if joint else entry.get("item_id", number))
            seen[key] += 1
            groups[start, joint, seen[key]].append(number)
        forecasts = {}
        for (start, *_rest), numbers in groups.items():
            paths = self.predict_together([entries[number] for number in numbers], start, num_samples)
            for number, samples in zip(numbers, paths, strict=True):
                forecasts[number] = SampleForecast(samples, start, entries[number].get("item_id"))
        return (forecasts[number] for number in range(len(entries)))

    def predict_together(self, entries: list[dict[str, Any]], start: pd.Period, num: int | None) -> list[np.ndarray]:
        names = ([one.name for one in self.inputs.covariates if one.known == known] for known in (True, False))
        table = from_entries(entries, *names)
        order = list(table["item_id"].unique())
        numbered = [str(number) for number in range(len(self.inputs.series))]
        if order == numbered and not set(order) & set(self.inputs.series):
            # Rows of a joint target, and entries without ids, stand for the run's series in order.
            order = self.inputs.series
            table["item_id"] = table["item_id"].map(dict(zip(numbered, order, strict=True)))
        samples = self.forecast(table, start.to_timestamp(), num).isel(origin=0).sel(series=order).values
        return [samples.T] if np.ndim(entries[0]["target"]) > 1 else list(samples.swapaxes(1, 2))
