"""An episode's rows: finding them, reading them as numbers, and numbering them anew."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from seatrial.datasets.layouts.lerobot.metadata import Episode
from seatrial.datasets.parquet import batches, read_table

INDICES = ("frame_index", "episode_index", "index")
COUNTERS = ("timestamp", *INDICES)
"""The columns that follow from a row's place."""

Values = NDArray[np.float64]


def episode_tables(file: Path, episodes: Sequence[Episode]) -> Iterator[pa.Table]:
    """Yield the rows of episodes that lie in one file in this order, without holding the file in memory."""
    if episodes[0].rows is None:
        yield read_table(file)
        return
    coming, start = batches(file), 0
    held: list[pa.RecordBatch] = []
    for episode in episodes:
        rows = episode.rows or range(0)
        while not held or start + sum(map(len, held)) < rows.stop:
            if (batch := next(coming, None)) is None:
                break
            held.append(batch)
            while len(held) > 1 and start + len(held[0]) <= rows.start:
                start += len(held.pop(0))
        yield (
            pa.Table.from_batches(held).slice(max(0, rows.start - start), len(rows)) if held else pa.table({})
        )


def values_of(table: pa.Table, column: str) -> Values | None:
    """Return rows by values, or None if the column is absent, empty, uneven or not numbers."""
    if column not in table.column_names or not table.num_rows:
        return None
    values = table[column].combine_chunks()
    values = values.storage if isinstance(values, pa.ExtensionArray) else values
    while (
        pa.types.is_list(values.type)
        or pa.types.is_large_list(values.type)
        or pa.types.is_fixed_size_list(values.type)
    ):
        if values.null_count or len(values.value_lengths().unique()) != 1:
            return None
        values = values.flatten()
    numeric = (
        pa.types.is_floating(values.type)
        or pa.types.is_integer(values.type)
        or pa.types.is_boolean(values.type)
    )
    if not (numeric and len(values)):
        return None
    values = pc.cast(values, pa.float64(), safe=False)
    # to_numpy makes gaps NaN, but imports pandas, which costs each worker half a second.
    numbers = values.to_numpy(zero_copy_only=False) if values.null_count else np.from_dlpack(values)
    return np.asarray(numbers, np.float64).reshape(table.num_rows, -1)


def scalar_column(table: pa.Table, column: str) -> Values | None:
    """Return a column that has one number in each row."""
    values = values_of(table, column)
    return values[:, 0] if values is not None and values.shape[1] == 1 else None


def with_columns(table: pa.Table, columns: Mapping[str, NDArray[Any]], dtypes: Mapping[str, str]) -> pa.Table:
    """Replace or add columns of one number a row. One that is there keeps its type if that can hold them."""
    for name, values in columns.items():
        new = pa.array(values.astype(dtypes[name]))
        if name not in table.column_names:
            table = table.append_column(name, new)
            continue
        kind = table.schema.field(name).type
        if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
            new = pa.array(values[:, None].tolist(), kind)
        elif pa.types.is_floating(kind) if name == "timestamp" else _is_wide_integer(kind):
            new = pa.array(values).cast(kind, safe=False)
        table = table.set_column(table.column_names.index(name), name, new)
    return table


def _is_wide_integer(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) and kind.bit_width >= 32)
