"""Outlines of stored tensors: their sizes and ends, to be matched with the trainer's live tensors."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from seatrial.probe.ends_schema import END, filled, pack
from seatrial.records import Frozen
from seatrial.runs.floats import WIDTHS, decode
from seatrial.runs.tensor_files import (
    DamagedError,
    StoredTensor,
    holds_tensors,
    is_distributed_index,
    stored_tensors,
)

_MOST_OUTLINES = 4000
"""Of the checkpoint, and again of the files beside it."""


def family_of(file: str) -> str:
    """Return what files have in common whose names differ only in numbers, as the ranks' do."""
    return re.sub(r"\d+", "", file)


class Outline(Frozen):
    name: str
    file: str
    """From the output folder."""
    kind: str
    size: int
    """The number of values."""
    ends: str
    """As in the probe's `Ends.values`."""
    is_shard: bool = False
    """Its file declares it as one of several parts of a tensor."""

    @property
    def family(self) -> str:
        return family_of(self.file)


class Outlines(Frozen):
    own: list[Outline]
    """Of the checkpoint's tensors."""
    beside: list[Outline]
    """Of those in the newest other files in the output folder: an export, or another rank's file."""
    cut_families: list[str]
    """Those with more tensors than were outlined."""


def _outline(tensor: StoredTensor, folder: Path) -> Outline:
    size = min(END * WIDTHS[tensor.kind], tensor.size)
    with tensor.file.open("rb", buffering=0) as file:
        runs = [os.pread(file.fileno(), size, tensor.offset + start) for start in (0, tensor.size - size)]
    return Outline(
        name=tensor.name,
        file=str(tensor.file.relative_to(folder)),
        kind=tensor.kind,
        size=tensor.size // WIDTHS[tensor.kind],
        ends=pack([value for run in runs for value in filled(decode(run, tensor.kind))]),
        is_shard=tensor.part != "all",
    )


def _floats(tensors: list[StoredTensor]) -> list[StoredTensor]:
    """Return the tensors that can be outlined. A distributed checkpoint's many shards come last."""
    floats = [each for each in tensors if each.kind in WIDTHS and each.size > WIDTHS[each.kind]]
    return sorted(floats, key=lambda each: ("all", "first", "later").index(each.part))


def outline_all(tensors: list[StoredTensor], paths: list[Path], folder: Path) -> Outlines:
    """Outline the tensors of the checkpoint at `paths`, and those of the other files in `folder`."""
    own, beside, cut = _floats(tensors), list[StoredTensor](), set()
    for file in sorted(_other_files(paths, folder), key=lambda file: -file.stat().st_mtime_ns):
        found = None
        with suppress(DamagedError):  # only the checkpoint itself must be whole
            found = stored_tensors(file) if len(beside) < _MOST_OUTLINES else None
        beside += _floats(found or [])
        if found is None:
            cut.add(file)
    cut.update(each.file for each in [*own[_MOST_OUTLINES:], *beside[_MOST_OUTLINES:]])
    return Outlines(
        own=[_outline(each, folder) for each in own[:_MOST_OUTLINES]],
        beside=[_outline(each, folder) for each in beside[:_MOST_OUTLINES]],
        cut_families=sorted({family_of(str(file.relative_to(folder))) for file in cut}),
    )


def _other_files(paths: list[Path], folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        for file in (Path(parent, name) for name in names):
            is_own = file.is_symlink() or any(map(file.is_relative_to, paths))
            if holds_tensors(file) and not (is_own or is_distributed_index(file)):
                yield file
