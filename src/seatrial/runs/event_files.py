"""Reading the scalars in TensorBoard's event files, which may still be growing.

tensorboardX knows the events. Around each, a file has its length and two checksums, as TFRecord files do.
"""

import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

_LENGTH, _CHECKSUM = struct.Struct("<Q"), struct.Struct("<I")
_CHECKSUM_MASK = 0xA282EAD8
_SINGLE, _DOUBLE = 1, 2
"""TensorFlow's numbers for the two types of float."""


class Scalar(NamedTuple):
    folder: str
    """That of its file, from the folder that is searched."""
    tag: str
    step: int
    value: float
    wall_time: float

    def is_named(self, name: str) -> bool:
        return has_name(self.folder, self.tag, name)


def has_name(folder: str, tag: str, name: str) -> bool:
    """Tell whether a recipe means this scalar: by its tag, or by its file's folder and its tag."""
    return name in (tag, f"{Path(folder).name}/{tag}")


class _UnfinishedError(Exception):
    """The file ends inside a record."""


class EventFiles:
    """The event files under a folder. With `only_new`, what they hold already is passed over."""

    def __init__(self, folder: Path, only_new: bool = False) -> None:
        self._folder = folder
        self._read_up_to = {path: path.stat().st_size for path in self.paths()} if only_new else {}
        self.damaged: list[str] = []
        """What kept the latest reading from the end of a file, apart from an unfinished record."""
        self.unfinished: list[str] = []
        """The files that ended inside a record then, as they do if their writer is at work or was killed."""

    def paths(self) -> list[Path]:
        """Return the files in the order in which they were begun, which their names tell."""
        found = [
            Path(parent, name)
            for parent, _, names in os.walk(self._folder)
            for name in names
            if ".tfevents." in name and not name.endswith(".profile-empty")
        ]
        return sorted((path for path in found if path.is_file()), key=lambda path: (path.name, path))

    def new_scalars(self) -> Iterator[Scalar]:
        """Yield the scalars that were written since the last call."""
        self.damaged, self.unfinished = [], []
        for path in self.paths():
            name = path.relative_to(self._folder)
            try:
                with path.open("rb") as file:
                    file.seek(self._read_up_to.setdefault(path, 0))
                    while (record := _next_record(file)) is not None:
                        yield from _scalars_in(record, str(name.parent))
                        self._read_up_to[path] = file.tell()
            except _UnfinishedError:
                self.unfinished.append(f"the event file {name} ends in the middle of a record")
            except ValueError:
                self.damaged.append(f"the event file {name} is damaged from byte {self._read_up_to[path]:,}")
            except OSError as error:
                self.damaged.append(f"the event file {name} cannot be read ({error.strerror})")


def _next_record(file: BinaryIO) -> bytes | None:
    """Return None at the end of the file. Raises ValueError where a checksum is wrong."""
    left = os.fstat(file.fileno()).st_size - file.tell()
    if left <= 0:
        return None
    (length,) = _LENGTH.unpack(_checked(file, _LENGTH.size, left))
    return _checked(file, length, left - _LENGTH.size - _CHECKSUM.size)


def _checked(file: BinaryIO, size: int, left: int) -> bytes:
    import google_crc32c

    if size + _CHECKSUM.size > left:
        raise _UnfinishedError
    data, checksum = file.read(size), file.read(_CHECKSUM.size)
    crc = google_crc32c.value(data)
    if _CHECKSUM.pack(((crc >> 15 | crc << 17) + _CHECKSUM_MASK) & 0xFFFFFFFF) != checksum:
        raise ValueError("wrong checksum")
    return data


def _scalars_in(record: bytes, folder: str) -> Iterator[Scalar]:
    # These are slow to import, and most trainers write no event file.
    from google.protobuf.message import DecodeError
    from tensorboardX.proto.event_pb2 import Event

    try:
        event = Event.FromString(record)
    except DecodeError:
        raise ValueError("not an event") from None
    for entry in event.summary.value:
        if (value := _number_in(entry)) is not None:
            yield Scalar(folder, entry.tag, event.step, value, event.wall_time)


def _number_in(entry: Any) -> float | None:
    """Return a summary's number, in the older form or as a tensor. Images and the like have none."""
    if entry.HasField("simple_value"):
        return _as_written(entry.simple_value)
    tensor = entry.tensor
    if tensor.tensor_shape.dim or tensor.dtype not in (_SINGLE, _DOUBLE):
        return None
    layout = struct.Struct("<f" if tensor.dtype == _SINGLE else "<d")
    packed = layout.unpack(tensor.tensor_content) if len(tensor.tensor_content) == layout.size else ()
    value: float | None = next(iter([*packed, *tensor.float_val, *tensor.double_val]), None)
    return _as_written(value) if value is not None and tensor.dtype == _SINGLE else value


def _as_written(value: float) -> float:
    """Return the shortest decimal for a single-precision number, so that 0.9 still meets a bound of 0.9."""
    import numpy as np

    return float(str(np.float32(value)))
