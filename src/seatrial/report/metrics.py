"""Each run's per-step values and GPU samples, as tables, and metrics.parquet."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from seatrial.files import replacing
from seatrial.judge.attempt import step_columns
from seatrial.runs.attempt import Attempt
from seatrial.runs.report import RunResult
from seatrial.runs.telemetry import read_node

_STEP_TYPES = {"step": "int64", "loss": "float64", "grad_norm": "float64", "seconds": "float64"}
_SCHEMA = pa.schema([("experiment", "string"), ("gpus", "int64"), *_STEP_TYPES.items()])


def _judged(run: RunResult, results: Path) -> Attempt | None:
    return Attempt(results / run.folder) if run.folder and run.verdict != "NOT_RUN" else None


def read_steps(run: RunResult, results: Path) -> pd.DataFrame:
    attempt = _judged(run, results)
    columns = step_columns(attempt) if attempt else {}
    return pd.DataFrame(
        {name: pd.Series(columns.get(name, []), dtype=kind) for name, kind in _STEP_TYPES.items()}
    )


def read_gpu_samples(run: RunResult, results: Path) -> pd.DataFrame:
    """A row for each sample of each node: its GPUs' mean utilisation, and the bytes on the fullest."""
    attempt = _judged(run, results) if run.device == "GPU" else None
    rows = []
    for node in range(run.nodes):
        for sample in read_node(attempt.node_file(node)).samples if attempt else []:
            busy = [value for value in sample.utilisation if value is not None]
            used = [value for value in sample.memory if value is not None]
            rows.append((sample.time, fmean(busy) if busy else None, max(used, default=None)))
    return pd.DataFrame(rows, columns=["time", "utilisation", "memory"], dtype="float64")


@contextmanager
def metrics_file(path: Path) -> Iterator[Callable[[RunResult, pd.DataFrame], None]]:
    """Yields a function that adds a run's steps, so that only one run is in memory at a time."""
    with replacing(path) as partial, pq.ParquetWriter(partial, _SCHEMA) as writer:

        def add(run: RunResult, steps: pd.DataFrame) -> None:
            rows = steps.assign(experiment=run.experiment, gpus=run.gpus)
            writer.write_table(pa.Table.from_pandas(rows, _SCHEMA, preserve_index=False, nthreads=1))

        yield add
