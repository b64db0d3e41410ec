"""Parquet files. pyarrow is slow to import, so import this module only where one is read."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from seatrial.datasets.findings import CORRUPT, POINTER, PULL, UnreadableError, is_pointer

_BUFFER = 1 << 16


@contextmanager
def _opened(file: Path) -> Iterator[pq.ParquetFile]:
    """A file that the system cannot read raises OSError; one whose content is wrong, UnreadableError."""
    if is_pointer(file):
        raise UnreadableError(file, POINTER + PULL, CORRUPT)
    try:
        with file.open("rb") as stream:
            yield pq.ParquetFile(
                stream, buffer_size=_BUFFER, pre_buffer=False, page_checksum_verification=True
            )
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise
        detail = str(error).splitlines()[0].rstrip(".")
        detail = (
            "it has no footer, as when its writer was never closed" if "magic bytes" in detail else detail
        )
        raise UnreadableError(file, f"it is not readable as parquet: {detail}", CORRUPT) from None


def read_table(file: Path) -> pa.Table:
    with _opened(file) as parquet:
        return parquet.read(use_threads=False)


def row_count(file: Path) -> int:
    with _opened(file) as parquet:
        return int(parquet.metadata.num_rows)


def batches(
    file: Path, wanted: Callable[[str], bool] | None = None, size: int = 1024
) -> Iterator[pa.RecordBatch]:
    """Yield the rows a few at a time, with all columns or with those wanted."""
    with _opened(file) as parquet:
        columns = wanted and list(filter(wanted, parquet.schema_arrow.names))
        yield from parquet.iter_batches(size, columns=columns, use_threads=False)


def as_bytes(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return bytes(sink.getvalue())
