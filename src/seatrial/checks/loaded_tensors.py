"""Finding which of the model's tensors start with values that the trainer has loaded."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from seatrial.checks.live_tensors import HEAD, TAIL, LiveTensor, Values, entries, is_constant, live_tensors
from seatrial.probe.ends_schema import END
from seatrial.probe.schema import Loaded
from seatrial.runs.probe import Process

_CAST, _TINY = 2**-7, 1e-7
"""How far a cast to 16 bits can move a value: as a share of it, and below float16's range."""


class _LoadedTensor(NamedTuple):
    file: str
    name: str
    size: int
    """The number of values in the whole."""


@dataclass
class Origins:
    """Only models into which something was loaded, or was meant to be, are listed."""

    loaded: list[str] = field(default_factory=list)
    replaced: dict[str, str] = field(default_factory=dict)
    """Maps a tensor with values from no file to a loaded one of its size that is nowhere in the model."""
    fresh: list[str] = field(default_factory=list)
    """The other tensors with values from no file."""
    files: dict[str, None] = field(default_factory=dict)
    adapts_frozen_weights: bool = True
    """Whether the loaded tensors are exactly the frozen ones, as under adapters."""


class _Files:
    """All that these ranks have loaded."""

    def __init__(self, ranks: list[Process]) -> None:
        found = {
            (_LoadedTensor(record.file, name, whole or size), ends.tobytes()): ends
            for rank in ranks
            for record in rank.all(Loaded)
            for name, size, whole, ends in entries(record.ends)
        }
        self.tensors = [tensor for tensor, _ in found]
        self._ends: Values = np.array(list(found.values())).reshape(-1, 2, END)
        self._sizes = np.array([tensor.size for tensor in self.tensors])

    def sources_of(self, tensor: LiveTensor) -> list[_LoadedTensor]:
        """Return the loaded tensors that begin or end as this one does, or that are this one transposed."""
        ends = np.array([tensor.pieces[0].start[HEAD], tensor.pieces[-1].start[TAIL]])
        same = np.isclose(self._ends, ends, rtol=_CAST, atol=_TINY)
        same_size = np.isin(self._sizes, [tensor.size, tensor.pieces[0].size])
        same_ends = same.all(-1) & (same_size[:, None] | ~is_constant(ends))
        same_corners = same[:, HEAD, 0] & same[:, TAIL, -1] & ends[HEAD, 0].astype(bool)
        # A shard may have fewer values than an end.
        same_beginning = same[:, HEAD, : tensor.pieces[0].size].all(-1)
        found = same_ends.any(-1) | (same_size & (same_corners | same_beginning))
        return [self.tensors[number] for number in np.flatnonzero(found)]


def trace_origins(ranks: list[Process]) -> Origins:
    tensors = live_tensors(ranks)
    # The first rank may load for all.
    holders = [ranks[0], *(tensor.pieces[at].rank for tensor in tensors for at in (0, -1))]
    files = _Files(list(dict.fromkeys(holders)))
    sources = {tensor.name: files.sources_of(tensor) for tensor in tensors}
    used = {source for found in sources.values() for source in found}
    unused = [each for each in dict.fromkeys(files.tensors) if each not in used]
    models: defaultdict[str, list[LiveTensor]] = defaultdict(list)
    for tensor in tensors:
        models[tensor.name.rpartition(":")[0]].append(tensor)
    origins = Origins()
    for model in models.values():
        _add_model(origins, model, sources, unused)
    return origins


def _add_model(
    origins: Origins,
    model: list[LiveTensor],
    sources: dict[str, list[_LoadedTensor]],
    unused: list[_LoadedTensor],
) -> None:
    loaded = [tensor for tensor in model if sources[tensor.name]]
    varied = [tensor for tensor in loaded if not is_constant(tensor.pieces[0].start).all()]
    meant = _counterparts([tensor for tensor in model if not sources[tensor.name]], unused)
    if not varied and 2 * len(meant) < len(model) - len(loaded):
        return
    origins.loaded += [tensor.name for tensor in (loaded if varied else [])]
    origins.replaced |= {name: each.name for name, each in meant.items()}
    origins.fresh += [each.name for each in model if not sources[each.name] and each.name not in meant]
    read = [*(sources[tensor.name][0] for tensor in varied), *meant.values()]
    origins.files |= dict.fromkeys(each.file for each in read)
    has_fresh_frozen = any(tensor.is_frozen and not sources[tensor.name] for tensor in model)
    if has_fresh_frozen or not all(tensor.is_frozen for tensor in varied):
        origins.adapts_frozen_weights = False


def _counterparts(tensors: list[LiveTensor], unused: list[_LoadedTensor]) -> dict[str, _LoadedTensor]:
    """Pair tensors with unused ones of the same size and last name, the most alike in name first."""
    waiting: defaultdict[tuple[int, str], list[_LoadedTensor]] = defaultdict(list)
    for each in unused:
        waiting[each.size, each.name.rpartition(".")[2]].append(each)
    pairs = {}
    for tensor in tensors:
        if alike := waiting[tensor.size, tensor.name.rpartition(".")[2]]:
            best = max(alike, key=lambda each: _common_ending(each.name, tensor.name))
            pairs[tensor.name] = alike.pop(alike.index(best))
    return pairs


def _common_ending(one: str, other: str) -> int:
    """Count the parts with which two dotted names both end."""
    pairs = zip(reversed(one.split(".")), reversed(other.split(".")), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
