"""Finding the tensors in a checkpoint's files, without torch and without running any pickled code."""

import json
import math
import pickle
import re
import struct
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from io import SEEK_CUR, SEEK_END, SEEK_SET, BytesIO, RawIOBase
from itertools import pairwise
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

from seatrial.runs.floats import TORCH_NAMES

TORCH_SUFFIXES = (".pt", ".pth", ".pth.tar", ".ckpt", ".bin")
LARGEST_INDEX = 1 << 27
"""The most bytes of pickle or JSON that are read to find the tensors."""
_MOST_SHARDS = 4000
"""Of a distributed checkpoint with more parts, each tensor's first and a sample of the rest are read."""
_LONGEST_PADDING = 128
"""Values. Megatron saves the gaps between the tensors of a flat buffer as parts of their own, unset."""
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_COMPRESSED = (
    b"\x1f\x8b",
    b"\x28\xb5\x2f\xfd",
    b"\xfd7zXZ",
    b"BZh",
    b"\x04\x22\x4d\x18",
    b"\x93NUMPY",
    b"\x89HDF",
)
_ZIP_HEADER_BYTES = 30
"""A zip entry's fixed header ends with the lengths of its name and its extra field, which follow it."""
_STORAGES = {"Float": "F32", "Half": "F16", "BFloat16": "BF16", "Double": "F64", "Byte": "U8"}
_KINDS = {f"torch.{name}": kind for kind, name in TORCH_NAMES.items()}
_WIDTHS = {"Long": 8, "Double": 8, "Float": 4, "Int": 4, "Half": 2, "BFloat16": 2, "Short": 2}


class DamagedError(Exception):
    """The message completes a sentence about the file, as in "is empty"."""


class StoredTensor(NamedTuple):
    name: str
    kind: str
    """As safetensors names it, such as F32."""
    file: Path
    offset: int
    size: int
    """In bytes; 0 for one whose values cannot be reached."""
    crc: int = 0
    part: Literal["all", "first", "later"] = "all"
    """Which part of its tensor a distributed checkpoint declares it to be."""
    may_be_padding: bool = False


class DistributedPart(NamedTuple):
    """A range of a file of a torch.distributed.checkpoint."""

    name: str
    file: Path
    start: int
    size: int
    corner: tuple[int, ...]
    """Where it begins in its tensor, along each axis."""


class _Inert(dict[Any, Any]):
    """Stands in for each class and function that a pickle names, and keeps what it is given."""

    origin = ""

    def __new__(cls, *arguments: Any, **keywords: Any) -> "_Inert":
        made = super().__new__(cls)
        made.arguments, made.state = [*arguments], None
        return made

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self.arguments: list[Any]
        self.state: Any

    def __hash__(self) -> int:  # type: ignore[override]
        return id(self)

    def __call__(self, *arguments: Any) -> "_Inert":
        return _Inert(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def extend(self, items: Any) -> None:
        self.arguments.extend(items)


class _Storage(NamedTuple):
    key: str
    kind: str
    size: int
    span: tuple[int, int] | None = None
    """The start and the size of one tensor's bytes in it. Several tensors may be views of one storage."""
    width: int = 1


def _viewed(tensor: _Inert) -> _Storage | None:
    """Return the storage of a pickled tensor, with the tensor's span and kind. None for any other object."""
    if not tensor.origin.startswith("torch._utils._rebuild_tensor_v"):
        return None
    storage, first, shape, strides, *others = tensor.arguments
    if not isinstance(storage, _Storage):
        return None
    reach = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    span = (first * storage.width, reach * storage.width if math.prod(shape) else 0)
    # A float8 tensor has an untyped storage, and names its dtype itself.
    kinds = [_KINDS.get(getattr(each, "origin", "")) for each in others]
    return storage._replace(span=span, kind=next(filter(None, kinds), storage.kind))


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("Inert", (_Inert,), {"origin": f"{module}.{name}"})

    def persistent_load(self, given: Any) -> Any:
        if given[0] != "storage":
            return _Inert()
        kind = given[1].origin.rpartition(".")[2].removesuffix("Storage")
        width = _WIDTHS.get(kind, 1)
        return _Storage(str(given[2]), _STORAGES.get(kind, kind), given[4] * width, width=width)


def _storages(root: Any) -> Iterator[tuple[str, _Storage]]:
    """Yield each storage with the keys that lead to it. Arrays inside the pickle itself have no key."""
    waiting, seen = [("", root)], set()
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, _Storage):
            yield name, value
        elif isinstance(value, _Inert) and (viewed := _viewed(value)):
            yield name, viewed
        elif isinstance(value, dict | list | tuple) and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, _Inert):
                if value.origin.startswith(("numpy", "torch.storage", "joblib", "jax")):
                    yield name, _Storage("", "array", 0)
                waiting += [(name, value.state), (name, value.arguments)]
            if isinstance(value, dict):
                waiting += [(f"{name}.{key}".lstrip("."), item) for key, item in reversed(value.items())]
            else:
                waiting += [(name, item) for item in reversed(value)]


class _FileRange(RawIOBase):
    """A range of a file, as a file."""

    def __init__(self, file: IO[bytes], start: int, size: int) -> None:
        self.file, self.start, self.size, self.at = file, start, size, 0

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = SEEK_SET) -> int:
        origin = {SEEK_SET: 0, SEEK_CUR: self.at, SEEK_END: self.size}[whence]
        self.at = max(origin + offset, 0)
        return self.at

    def readinto(self, buffer: Any) -> int:
        self.file.seek(self.start + self.at)
        data = self.file.read(max(min(len(buffer), self.size - self.at), 0))
        buffer[: len(data)], self.at = data, self.at + len(data)
        return len(data)


def _in_zip(path: Path, part: _FileRange, label: str = "") -> list[StoredTensor] | None:
    archive, found = zipfile.ZipFile(part), dict[object, StoredTensor]()
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "data.pkl" not in entries or entries["data.pkl"].file_size > LARGEST_INDEX:
        return None
    for name, storage in _storages(_Unpickler(BytesIO(archive.read(entries["data.pkl"]))).load()):
        entry = entries.get(f"data/{storage.key}")
        if storage.key and (entry is None or entry.file_size < storage.size):
            raise DamagedError(f"lacks the values of {name or label}")
        offset, size, crc = 0, 0, 0
        if entry and entry.compress_type == zipfile.ZIP_STORED:
            part.seek(entry.header_offset + _ZIP_HEADER_BYTES - 4)
            lengths = struct.unpack("<HH", part.read(4) or b"")
            offset = part.start + entry.header_offset + _ZIP_HEADER_BYTES + sum(lengths)
            start, size = storage.span or (0, entry.file_size)
            offset, crc = offset + start, entry.CRC if size == entry.file_size else 0
        tensor = StoredTensor(name or label, storage.kind, path, offset, size, crc)
        found.setdefault((storage.key or name, storage.span), tensor)
    return list(found.values())


def _in_pickle(path: Path, file: IO[bytes], size: int) -> list[StoredTensor] | None:
    """Read a plain pickle, or torch's format before 1.6: five pickles, and then the values."""
    head = BytesIO(file.read(LARGEST_INDEX))
    try:
        content = _Unpickler(head).load()
    except (pickle.UnpicklingError, EOFError):
        if size > LARGEST_INDEX:
            return None
        raise
    if content != _LEGACY_MAGIC:
        return [StoredTensor(name, each.kind, path, 0, 0) for name, each in _storages(content)] or None
    *_, content, keys = (_Unpickler(head).load() for _ in range(4))
    storages = {each.key: (name, each) for name, each in _storages(content)}
    offset, found = head.tell(), []
    for name, storage in (storages[key] for key in keys):
        found.append(StoredTensor(name, storage.kind, path, offset + 8, storage.size))
        offset += 8 + storage.size
    if offset > size:
        raise DamagedError("is cut short")
    return found


def _in_safetensors(path: Path, file: IO[bytes], size: int) -> list[StoredTensor]:
    length = int.from_bytes(file.read(8), "little")
    if 8 + length > size:
        raise DamagedError("is cut short, or is no safetensors file")
    header, found = json.loads(file.read(min(length, LARGEST_INDEX))), []
    for name, entry in header.items():
        if name != "__metadata__":
            start, end = entry["data_offsets"]
            found.append(StoredTensor(name, entry["dtype"], path, 8 + length + start, end - start))
    if any(each.offset + each.size > size for each in found):
        raise DamagedError("is cut short")
    return found


def is_distributed_index(path: Path) -> bool:
    """A distributed checkpoint has one index, or one for each rank if it was saved with no collectives."""
    return bool(re.fullmatch(r"(__\d+)?\.metadata", path.name))


def distributed_parts(metadata: Path) -> list[DistributedPart]:
    with metadata.open("rb") as file:
        stored = _Unpickler(file).load().state["storage_data"]
    parts = []
    for index, entry in stored.items():
        corner, at = index.state.get("offset"), entry.state
        corner = tuple(corner.arguments[0]) if isinstance(corner, _Inert) else tuple(corner or ())
        path = metadata.with_name(at["relative_path"])
        parts.append(DistributedPart(index.state["fqn"], path, at["offset"], at["length"], corner))
    return parts


def _possible_padding(parts: list[DistributedPart]) -> set[DistributedPart]:
    """Return the short parts that lie between longer ones in a flat tensor. Of even shards, none does."""
    by_name = defaultdict(list)
    for part in sorted((part for part in parts if len(part.corner) == 1), key=lambda part: part.corner):
        by_name[part.name].append(part)
    found = set()
    for flat in by_name.values():
        lengths = {part: later.corner[0] - part.corner[0] for part, later in pairwise(flat)}
        limit = min(_LONGEST_PADDING, max(lengths.values(), default=0))
        found |= {part for part, length in lengths.items() if length < limit}
    return found


def _in_distributed(metadata: Path) -> list[StoredTensor]:
    parts = distributed_parts(metadata)
    padding, sample, found = _possible_padding(parts), set(parts[:: len(parts) // _MOST_SHARDS + 1]), []
    split = {part.name for part in parts if any(part.corner) or metadata.name != ".metadata"}
    for part in (part for part in parts if part in sample or not any(part.corner)):
        for tensor in _in_part(part):
            if part.name in split:
                tensor = tensor._replace(part="later" if any(part.corner) else "first")
            found.append(tensor._replace(may_be_padding=part in padding))
    return found


def _in_part(part: DistributedPart) -> list[StoredTensor]:
    with part.file.open("rb") as file:
        file.seek(part.start)
        head = file.read(64)
        if head.startswith(b"PK"):
            return _in_zip(part.file, _FileRange(file, part.start, part.size), part.name) or []
    if not head.strip(b"\0"):
        raise DamagedError(f"lists {part.name} in {part.file.name}, which holds only NUL bytes there")
    return [StoredTensor(part.name, "array", part.file, 0, 0)]  # compressed, or written as safetensors


def _in_torch_file(path: Path, file: IO[bytes], size: int) -> list[StoredTensor] | None:
    head = file.read(4096)
    file.seek(0)
    if head.startswith(b"PK"):
        if not zipfile.is_zipfile(path):
            raise DamagedError("is cut short")
        return _in_zip(path, _FileRange(file, 0, size))
    if head[0] == 0x80 and head[1:2] in b"\x02\x03\x04\x05":  # a pickle's protocol
        return _in_pickle(path, file, size)
    if head[8:10] == b'{"':
        return _in_safetensors(path, file, size)
    if head.startswith(_COMPRESSED) or head[257:262] == b"ustar":
        return None
    if not head.strip(b"\0") and (path.suffix != ".bin" or size <= len(head)):
        raise DamagedError("holds only NUL bytes" if size <= len(head) else "begins with NUL bytes")
    if all(31 < byte < 127 or byte in b"\t\r\n" for byte in head):
        raise DamagedError("holds plain text, not tensors")
    # Other programs keep raw values under these two suffixes.
    if path.suffix in (".bin", ".ckpt"):
        return None
    raise DamagedError("is in no format that torch can load")


def holds_tensors(path: Path) -> bool:
    return path.name.endswith((*TORCH_SUFFIXES, ".safetensors", ".metadata"))


def stored_tensors(path: Path) -> list[StoredTensor] | None:
    """Return a file's tensors, or None if its format is not one that we read. Raises DamagedError."""
    if not holds_tensors(path):
        return None
    try:
        if not (size := path.stat().st_size):
            raise DamagedError("is empty")
        if path.name.endswith(".metadata"):
            return _in_distributed(path) if is_distributed_index(path) else None
        with path.open("rb") as file:
            if path.suffix == ".safetensors":
                return _in_safetensors(path, file, size)
            return _in_torch_file(path, file, size)
    except (DamagedError, PermissionError):
        raise
    except (pickle.UnpicklingError, EOFError, zipfile.BadZipFile, ValueError, struct.error, OSError) as error:
        raise DamagedError(f"cannot be read ({error})") from None
    except (AttributeError, TypeError, KeyError, IndexError, RecursionError):
        return None  # a class that the stand-in cannot mimic is no proof of damage
