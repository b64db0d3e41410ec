"""Finding the tensors in a checkpoint's files, without torch and without running any pickled code."""

import json
import pickle
import struct
import zipfile
from collections.abc import Iterator
from io import SEEK_CUR, SEEK_END, SEEK_SET, BytesIO, RawIOBase
from pathlib import Path
from typing import IO, Any, NamedTuple

TORCH_SUFFIXES = (".pt", ".pth", ".pth.tar", ".ckpt", ".bin")
LARGEST_INDEX = 1 << 27
"""The most bytes of pickle or JSON that are read to find the tensors."""
_MOST_SHARDS = 4000
"""Of a distributed checkpoint with more parts, an even sample is read."""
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


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return type("Inert", (_Inert,), {"origin": f"{module}.{name}"})

    def persistent_load(self, given: Any) -> Any:
        if given[0] != "storage":
            return _Inert()
        kind = given[1].origin.rpartition(".")[2].removesuffix("Storage")
        return _Storage(str(given[2]), _STORAGES.get(kind, kind), given[4] * _WIDTHS.get(kind, 1))


def _storages(root: Any) -> Iterator[tuple[str, _Storage]]:
    """Yield each storage with the keys that lead to it. Arrays inside the pickle itself have no key."""
    waiting, seen = [("", root)], set()
    while waiting:
        name, value = waiting.pop()
        if isinstance(value, _Storage):
            yield name, value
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
    archive, found = zipfile.ZipFile(part), dict[str, StoredTensor]()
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
            size, crc = entry.file_size, entry.CRC
        found.setdefault(
            storage.key or name, StoredTensor(name or label, storage.kind, path, offset, size, crc)
        )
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


def distributed_parts(metadata: Path) -> list[tuple[str, Path, int, int]]:
    """Return the name, file, offset and size of each part of a torch.distributed.checkpoint."""
    with metadata.open("rb") as file:
        stored = _Unpickler(file).load().state["storage_data"]
    places = ((index.state["fqn"], entry.state) for index, entry in stored.items())
    return [
        (name, metadata.with_name(at["relative_path"]), at["offset"], at["length"]) for name, at in places
    ]


def _in_distributed(metadata: Path) -> list[StoredTensor]:
    parts, found = distributed_parts(metadata), []
    for name, path, start, size in parts[:: len(parts) // _MOST_SHARDS + 1]:
        with path.open("rb") as file:
            file.seek(start)
            head = file.read(64)
            if head.startswith(b"PK"):
                found += _in_zip(path, _FileRange(file, start, size), name) or []
            elif head.strip(b"\0"):  # compressed, or written as safetensors
                found.append(StoredTensor(name, "array", path, 0, 0))
            else:
                raise DamagedError(f"lists {name} in {path.name}, which holds only NUL bytes there")
    return found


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
            return _in_distributed(path) if path.name == ".metadata" else None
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
