"""Each run's per-step values and GPU samples, as arrays, and metrics.parquet."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.parquet as pq

from seatrial import owned
from seatrial.charts.curve import Values
from seatrial.checks.metric_values import METRICS_FILE, StoredMetrics
from seatrial.diagnosis.attempt import step_columns
from seatrial.runs.attempt import Attempt
from seatrial.runs.report import RunResult
from seatrial.runs.telemetry import read_node

Columns = dict[str, Values]
"""A table as named arrays of equal length, with NaN for a missing value."""
Metrics = dict[str, dict[int, float]]
"""Each of a recipe's metrics, by step."""

_STEP_TYPES = {"step": "int64", "loss": "float64", "grad_norm": "float64", "seconds": "float64"}
_SCHEMA = pa.schema([("experiment", "string"), ("gpus", "int64"), *_STEP_TYPES.items()])


def _judged_attempt(run: RunResult, results: Path) -> Attempt | None:
    return Attempt(results / run.folder) if run.folder and run.verdict != "NOT_RUN" else None


def read_steps(run: RunResult, results: Path) -> Columns:
    attempt = _judged_attempt(run, results)
    columns = step_columns(attempt) if attempt else {}
    return {name: np.array(columns.get(name, []), dtype=kind) for name, kind in _STEP_TYPES.items()}


def read_metrics(run: RunResult, results: Path) -> Metrics:
    """Return all stored values of the run's metrics, or else the sparser ones in its row."""
    stored = StoredMetrics.cached(results / run.folder / METRICS_FILE) if run.folder else None
    whole = stored.metrics if stored else {}
    return {name: whole.get(name, curve).values for name, curve in run.metric_curves.items()}


def read_gpu_samples(run: RunResult, results: Path) -> Columns:
    """Return a row for each sample of each node: its GPUs' mean utilisation, and the bytes on the fullest."""
    attempt = _judged_attempt(run, results) if run.device == "GPU" else None
    nodes = [read_node(attempt.node_file(node)) for node in range(run.nodes)] if attempt else []
    rows = []
    for sample in (sample for node in nodes for sample in node.samples):
        busy = [value for value in sample.utilisation if value is not None]
        used = [value for value in sample.memory if value is not None]
        rows.append((sample.time, sum(busy) / len(busy) if busy else None, max(used, default=None)))
    table = np.array(rows, dtype=float).reshape(-1, 3)
    return dict(zip(("time", "utilisation", "memory"), table.T, strict=True))


@contextmanager
def metrics_file(path: Path, names: list[str]) -> Iterator[Callable[[RunResult, Columns, Metrics], None]]:
    """Yield a function that adds a run's steps to the file, so that only one run is in memory at a time.

    Each of the metrics in `names` gets a column. One named like a fixed column is `metrics.NAME` there.
    """
    columns = [f"metrics.{name}" if name in _SCHEMA.names else name for name in names]
    schema = pa.schema([*_SCHEMA, *(pa.field(column, "float64") for column in columns)])
    with owned.replacing(path) as partial, pq.ParquetWriter(partial, schema) as writer:

        def add(run: RunResult, steps: Columns, metrics: Metrics) -> None:
            table = _with_metrics(steps, [metrics.get(name, {}) for name in names])
            count = len(table[0])
            numbers = [np.full(count, run.gpus, dtype="int64"), *table]
            arrays = [_repeated(run.experiment, count), *map(_nullable, numbers)]
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema))

        yield add


def _with_metrics(steps: Columns, metrics: list[dict[int, float]]) -> list[npt.NDArray[np.number]]:
    """Return the columns of both, with a row for each step at which either has a value."""
    every = np.union1d(steps["step"], [step for values in metrics for step in values]).astype("int64")

    def spread(at: npt.ArrayLike, values: npt.ArrayLike) -> Values:
        column = np.full(len(every), np.nan)
        column[np.searchsorted(every, at)] = values
        return column

    logged = [spread(steps["step"], values) for name, values in steps.items() if name != "step"]
    return [every, *logged, *(spread(list(values), list(values.values())) for values in metrics)]


# Both build on buffers, since `pa.array` imports pandas, which takes longer than a whole small report.
def _nullable(values: npt.NDArray[np.number]) -> pa.Array:
    valid = np.packbits(np.isfinite(values), bitorder="little")
    buffers = [pa.py_buffer(valid), pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def _repeated(text: str, count: int) -> pa.Array:
    offsets = np.arange(count + 1, dtype="int32") * len(text.encode())
    return pa.StringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(text.encode() * count))
