"""What the columns that a trainer normalises really hold, reduced to a few figures for each episode."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from seatrial.datasets.layouts.lerobot.metadata import Dataset
from seatrial.datasets.layouts.lerobot.modality import width_of
from seatrial.datasets.layouts.lerobot.tables import COUNTERS, Values

SAMPLED_ROWS = 20_000
"""Quantiles are estimated from about this many rows, however large the dataset is."""
WIDEST = 256
"""A column with more values in a row, such as a point cloud, would fill the memory with its figures."""
_FIGURES = 6


def normalised_columns(dataset: Dataset) -> dict[str, int]:
    """Return the width of each feature whose statistics are compared with its rows."""
    widths = {
        key: width_of(feature)
        for key, feature in dataset.features.items()
        if "float" in feature["dtype"] and key not in COUNTERS
    }
    return {key: width for key, width in widths.items() if width and width <= WIDEST}


def sampling_stride(dataset: Dataset) -> int:
    return max(1, sum(episode.length for episode in dataset.episodes) // SAMPLED_ROWS)


def packed_summary(values: Values | None, width: int, episode: int, stride: int) -> bytes:
    """Return one episode's figures and sampled rows, for `Column`; nothing if it has no usable rows."""
    if values is None or values.shape[1] != width:
        return b""
    with np.errstate(over="ignore"):
        values = values[np.isfinite(values.astype(np.float32)).all(axis=1)]
    if not len(values):
        return b""
    steps = np.diff(values, axis=0, prepend=values[:1])
    figures = [
        np.full(width, len(values)),
        values.min(axis=0),
        values.max(axis=0),
        values.mean(axis=0),
        values.std(axis=0),
        abs(steps).mean(axis=0),
    ]
    # Each episode's sample starts at another row, so that no phase of the task is favoured.
    return np.vstack([figures, values[episode % stride :: stride]]).astype(np.float32).tobytes()


class Column:
    """One column's figures, as arrays of episodes by joints."""

    def __init__(self, width: int, packed: Mapping[int, bytes]) -> None:
        self.places = {number: place for place, number in enumerate(packed)}
        """Maps an episode's number to its row in the arrays."""
        split = _FIGURES * width * np.dtype(np.float32).itemsize
        figures = np.frombuffer(b"".join(summary[:split] for summary in packed.values()), np.float32)
        by_figure = figures.reshape(len(packed), _FIGURES, width).swapaxes(0, 1)
        self._rows, self._least, self._most, self._mean, self._std, self._step = by_figure
        sample = np.frombuffer(b"".join(summary[split:] for summary in packed.values()), np.float32)
        self.sample = sample.reshape(-1, width).astype(np.float64)

    def of_episode(self, number: int) -> dict[str, Values]:
        """Return an episode's statistics, by the names that LeRobot gives them."""
        figures = {"min": self._least, "max": self._most, "mean": self._mean, "std": self._std}
        place = self.places[number]
        return {
            name: figure[place].astype(float) for name, figure in (figures | {"count": self._rows}).items()
        }

    @cached_property
    def total(self) -> dict[str, Values]:
        """The statistics of all episodes together."""
        mean = self._over_all_rows(self._mean)
        variance = self._over_all_rows(self._std.astype(float) ** 2 + (self._mean - mean) ** 2)
        return {
            "min": self._least.min(axis=0).astype(float),
            "max": self._most.max(axis=0).astype(float),
            "mean": mean,
            "std": np.sqrt(variance),
            "count": self._rows.sum(axis=0, dtype=float),
        }

    @property
    def mean_step(self) -> Values:
        """How far each joint goes from one row to the next, on average."""
        return self._over_all_rows(self._step)

    def _over_all_rows(self, by_episode: Values | np.ndarray) -> Values:
        return np.asarray(np.average(by_episode.astype(float), axis=0, weights=self._rows))


def columns_of(dataset: Dataset, summaries: Mapping[int, tuple[bytes, ...]]) -> dict[str, Column]:
    """`summaries` has, by episode number, a packed summary for each of the normalised columns."""
    columns = {}
    for place, (key, width) in enumerate(normalised_columns(dataset).items()):
        if packed := {number: every[place] for number, every in summaries.items() if every[place]}:
            columns[key] = Column(width, packed)
    return columns
