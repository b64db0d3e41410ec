"""The listener that records which tensors a trainer loads before its first update, for the `start` check."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from . import schema, wrapping
from .ends import ends_of
from .ends_schema import END, Ends
from .imports import after_import
from .listener import Listener
from .pieces import Piece, Place, piece_of

if TYPE_CHECKING:
    from .hooks import Gate
    from .training import Tracker

_MOST_TENSORS = 10_000
"""A trainer that loads more before its first update is loading data."""
_DEEPEST_NESTING = 4
_SAFETENSORS_DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}


def _tensors_in(content: Any, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    """Yield tensors by their dotted keys. An optimizer's state has numbers for keys, and is left out."""
    if isinstance(content, torch.nn.Module):
        content = dict(content.named_parameters())
    if isinstance(content, Mapping) and depth < _DEEPEST_NESTING:
        for key, value in content.items():
            if isinstance(key, str) and hasattr(type(value), "local_shards"):  # a ShardedTensor
                for number, shard in enumerate(value.local_shards()):
                    yield f"part {number + 1} of {prefix}{key}" if number else prefix + key, shard.tensor
            elif isinstance(key, str) and isinstance(value, Tensor):
                yield prefix + key, value
            elif isinstance(key, str):
                yield from _tensors_in(value, f"{prefix}{key}.", depth + 1)


def _ends_in_safetensors(path: Path) -> Ends:
    """Read the file itself, since a trainer may take its tensors in slices, or straight to a GPU."""
    pieces, sizes = {}, []
    with path.open("rb", buffering=0) as file:
        length = int.from_bytes(file.read(8), "little")
        for name, entry in json.loads(file.read(length)).items():
            if name == "__metadata__" or entry["dtype"] not in _SAFETENSORS_DTYPES or 0 in entry["shape"]:
                continue
            dtype = getattr(torch, _SAFETENSORS_DTYPES[entry["dtype"]])
            begin, end = (8 + length + offset for offset in entry["data_offsets"])
            size = min(END * dtype.itemsize, end - begin)
            starts = [begin, end - size] if end - begin > size else [begin]
            data = bytearray(b"".join(os.pread(file.fileno(), size, start) for start in starts))
            pieces[name] = Piece(torch.frombuffer(data, dtype=dtype), Place())
            sizes.append((end - begin) // dtype.itemsize)
    return replace(ends_of(pieces), sizes=sizes, whole_sizes=sizes)


def _name_of(source: Any) -> str:
    """Return the last two parts of a file's path, which is enough to tell it by."""
    source = getattr(source, "name", source) if hasattr(source, "read") else source
    is_path = isinstance(source, (str, os.PathLike))
    return "/".join(Path(source).parts[-2:]) if is_path else "a stream"


def _tell_of_calls(gate: Gate, module: ModuleType, name: str, method: Callable[..., None]) -> None:
    """Wrap a function. `method` gets its result, its arguments and its keywords."""
    original = getattr(module, name, None)
    if original is None:
        return

    def seatrial_hook(*arguments: Any, **keywords: Any) -> Any:
        result = original(*arguments, **keywords)
        gate.tell_listener(Loads, method, result, arguments, keywords)
        return result

    wrapping.replace(module, name, seatrial_hook)


class Loads(Listener):
    name = "loads"

    def __init__(self, tracker: Tracker) -> None:
        super().__init__(tracker)
        self._loaded: list[schema.Loaded] = []
        self._opened: dict[Path, None] = {}
        self._room = _MOST_TENSORS
        self._has_written = False

    @classmethod
    def attach(cls, gate: Gate) -> None:
        _tell_of_calls(gate, torch, "load", cls.on_torch_load)
        after_import(
            "safetensors", lambda module: _tell_of_calls(gate, module, "safe_open", cls.on_safe_open)
        )
        after_import(
            "torch.distributed.checkpoint.state_dict_loader",
            lambda module: _tell_of_calls(gate, module, "_load_state_dict", cls.on_distributed_load),
        )

    @property
    def _is_listening(self) -> bool:
        return not self._has_written and self._room > 0 and torch.utils.data.get_worker_info() is None

    def on_torch_load(self, content: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        self._keep(arguments[0] if arguments else keywords.get("f"), content)

    def on_distributed_load(self, _: None, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        given = dict(zip(("state_dict", "storage_reader"), arguments), **keywords)
        self._keep(getattr(given["storage_reader"], "path", None), given["state_dict"])

    def on_safe_open(self, _: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if self._is_listening:
            self._opened[Path(arguments[0] if arguments else keywords["filename"]).absolute()] = None

    def _keep(self, source: Any, content: Any) -> None:
        if self._is_listening:
            self._add(source, ends_of({name: piece_of(tensor) for name, tensor in _tensors_in(content)}))

    def _add(self, source: Any, ends: Ends) -> None:
        if ends.names:
            self._loaded.append(schema.Loaded(_name_of(source), ends))
            self._room -= len(ends.names)

    def after_backward(self) -> None:
        """Write only now, so that a process that never trains leaves no record."""
        if self._has_written:
            return
        self._has_written = True
        for path in self._opened:
            with suppress(OSError):  # it was a temporary file
                if self._room > 0:
                    self._add(path, _ends_in_safetensors(path))
        for record in self._loaded:
            self.tracker.records.write(record)
        self._loaded = []

    def before_update(self, update: int) -> None:
        self.after_backward()
