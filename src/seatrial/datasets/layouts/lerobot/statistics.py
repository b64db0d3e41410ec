"""The statistics that trainers normalise with, for each episode and for the whole dataset."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from seatrial.datasets.layouts.lerobot.metadata import MOST_CHANNELS, Json
from seatrial.datasets.layouts.lerobot.modality import width_of
from seatrial.datasets.layouts.lerobot.tables import Values
from seatrial.files import value_digest

BASIC_MEASURES = ("min", "max", "mean", "std")
MEASURES = (*BASIC_MEASURES, "count")
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
GROOT_MEASURES = ("mean", "std", "min", "max", "q01", "q99")
MOST_VALUES = 20_000_000
"""A column's quantiles are exact up to this many values, and beyond that taken from evenly spaced rows."""


def measure(values: Values, quantiles: bool = False) -> Json | None:
    """Return the statistics of the rows that are finite, or None if there is none."""
    values = values[np.isfinite(values).all(axis=1)]
    if not len(values):
        return None
    found = {name: getattr(values, name)(axis=0).tolist() for name in BASIC_MEASURES} | {
        "count": [len(values)]
    }
    return found | (_quantiles(values) if quantiles else {})


def statistics_fault(key: str, feature: Json, stored: Any) -> str | None:
    """Return why a trainer cannot normalise the feature with the measures that are stored."""
    if not (is_picture(feature) or "float" in feature["dtype"]):
        return None
    try:
        found = {
            name: np.array(stored[name], float) for name in (*BASIC_MEASURES, *QUANTILES) if name in stored
        }
    except (TypeError, ValueError):
        return f"its statistics of {key} are not numbers"
    if not isinstance(stored, dict):
        return f"its statistics of {key} are not named"
    sizes = _possible_sizes(feature)
    for name, values in found.items():
        if sizes and values.size not in sizes:
            return f"its {name} has {values.size} values for {key}, which has {sizes[0]}"
        if not np.isfinite(values).all():
            return f"its statistics of {key} hold NaN or infinity"
    return f"its std of {key} is negative" if np.any(found.get("std", 0) < 0) else None


def _possible_sizes(feature: Json) -> tuple[int, ...]:
    if is_picture(feature):
        return 3, 1, MOST_CHANNELS
    width = width_of(feature)
    # Of a feature with several axes, later versions of lerobot keep only the last.
    return (width, *feature["shape"][-1:]) if width else ()


def merging_fault(key: str, feature: Json, stored: Json) -> str | None:
    """Return why lerobot would raise when it merges an episode's statistics with the others'."""
    if absent := [name for name in MEASURES if name not in stored]:
        return f"{key} has no {', '.join(absent)}"
    try:
        shapes = {np.shape(stored[name]) for name in BASIC_MEASURES}
        if np.shape(stored["count"]) != (1,) or len(shapes) > 1 or () in shapes:
            return f"the statistics of {key} are not lists of one length, with a list of one count"
    except ValueError:
        return f"the statistics of {key} are uneven"
    if is_picture(feature) and "image" in key and not shapes <= {(3, 1, 1), (1, 1, 1)}:
        return f"the statistics of {key} have the shape {shapes.pop()}, not (3, 1, 1)"
    return None


def is_picture(feature: Json) -> bool:
    return feature["dtype"] in ("video", "image")


def in_shape_of(feature: Json, found: Json) -> Json:
    """Give measured statistics the axes of a feature that has several, so that they fit its tensors."""
    shape = feature.get("shape") or []
    if width_of(feature) != len(found["mean"]) or len(shape) < 2:
        return found
    return {
        name: values if name == "count" else np.reshape(values, shape).tolist()
        for name, values in found.items()
    }


def _quantiles(values: Values) -> Json:
    return dict(zip(QUANTILES, np.quantile(values, list(QUANTILES.values()), axis=0).tolist(), strict=True))


class Total:
    """One feature's statistics over many episodes, in constant memory."""

    def __init__(self, rows: int) -> None:
        self._rows, self._rows_added, self._count = rows, 0, 0.0
        self._sample: list[Values] = []

    def add(self, part: Json) -> None:
        """Take in an episode's statistics, unless they are unusable or of another shape."""
        with suppress(LookupError, TypeError, ValueError):
            least, most, mean, std = np.array([part[name] for name in BASIC_MEASURES], float)
            count = float(np.sum(part["count"]))
            if not self._count:
                self._least, self._most, self._mean, self._squares = least, most, mean, 0 * mean
            if count > 0 and mean.shape == self._mean.shape and np.isfinite([mean, std]).all():
                # Chan's formula for merging two sums of squared deviations.
                shift, total = mean - self._mean, self._count + count
                self._squares = self._squares + count * (std**2 + shift**2 * self._count / total)
                self._mean, self._count = self._mean + shift * count / total, total
                self._least, self._most = np.minimum(self._least, least), np.maximum(self._most, most)

    def add_values(self, values: Values) -> None:
        if (part := measure(values)) and (not self._sample or self._sample[0].shape[1] == values.shape[1]):
            self.add(part)
            stride = math.ceil(self._rows * values.shape[1] / MOST_VALUES)
            # The sample is every stride-th row of the whole dataset, so it carries on from the last episode.
            sample = values[-self._rows_added % stride :: stride]
            self._sample.append(sample[np.isfinite(sample).all(axis=1)].astype(np.float32))
            self._rows_added += len(values)

    def result(self) -> Json | None:
        if not self._count:
            return None
        figures = (self._least, self._most, self._mean, np.sqrt(self._squares / self._count))
        found = dict(
            zip(MEASURES, [*(figure.tolist() for figure in figures), [int(self._count)]], strict=True)
        )
        return found | (_quantiles(np.concatenate(self._sample)) if any(map(len, self._sample)) else {})


def with_measures(statistics: Mapping[str, Json], measures: Iterable[str]) -> Json:
    return {
        key: {name: found[name] for name in measures if name in found} for key, found in statistics.items()
    }


def in_three_channels(statistics: Mapping[str, Json]) -> Json:
    """Repeat a grey camera's figures for each colour. The loader of v2.1 refuses any other shape."""

    def widened(value: object) -> object:
        match value:
            case [[[_]] as channel]:
                return [channel] * 3
        return value

    return {
        key: {name: widened(value) for name, value in found.items()} if "image" in key else found
        for key, found in statistics.items()
    }


def as_groot_writes_them(statistics: Mapping[str, Json], features: Mapping[str, Json]) -> Json:
    """Return stats.json in the form that GR00T takes for up to date.

    Otherwise its first rank computes its own, and nodes with a copy of the dataset normalise differently.
    """
    floats = {key: found for key, found in statistics.items() if "float" in features[key]["dtype"]}
    marks = {}
    for key in floats:
        schema = {"feature": key, "dtype": features[key]["dtype"], "shape": features[key].get("shape")}
        marks[key] = f"sha256:{value_digest(schema)}"
    return with_measures(floats, GROOT_MEASURES) | {"__fingerprints__": marks}
