"""The trainer's tensors by their ends, as the probe recorded them, and telling whether other ends match."""

import base64
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from seatrial.probe.ends_schema import END, Ends
from seatrial.probe.schema import ModelEnds
from seatrial.runs.probe import Process

Values = NDArray[np.floating[Any]]
"""One tensor's ends have the shape (2, END), and those of several tensors (tensors, 2, END)."""

HEAD, TAIL = 0, 1
_RESEMBLANCE = 0.25
"""A share of the spread of an end's values. Unrelated ends come this close about once in ten million."""


def unpack(text: str) -> Values:
    return np.frombuffer(base64.b64decode(text), "<f4").reshape(-1, 2, END)


class LivePiece(NamedTuple):
    """One rank's values of a tensor."""

    rank: Process
    size: int
    start: Values
    """Its ends before the first update."""
    saved: Values
    """Its ends at the last save that was recorded, or else `start`."""

    def resembles(self, others: Values) -> NDArray[np.bool_]:
        """Tell for each end of each of these tensors whether it is this piece's, at any time in the training.

        That allows for a cast, an earlier save, a moving average and a merged adapter. A constant end
        resembles nothing.
        """
        with np.errstate(all="ignore"):
            change = self.saved - self.start
            along = ((others - self.start) * change).sum(-1) / np.square(change).sum(-1)
            nearest = self.start + np.nan_to_num(along).clip(0, 1)[..., None] * change
            distance = np.sqrt(np.square(others - nearest).mean(-1))
            return np.asarray((distance < _RESEMBLANCE * nearest.std(-1)) & ~is_constant(others))


@dataclass(frozen=True, eq=False)
class LiveTensor:
    name: str
    pieces: list[LivePiece]
    """In the order of the ranks, without copies."""
    size: int
    """The number of values in the whole."""
    is_frozen: bool


def is_constant(ends: Values) -> NDArray[np.bool_]:
    return np.asarray(ends.min(-1) == ends.max(-1))


def entries(ends: Ends) -> Iterator[tuple[str, int, int, Values]]:
    """Yield each tensor's name, size, whole size and ends."""
    return zip(ends.names, ends.sizes, ends.whole_sizes, unpack(ends.values), strict=True)


def live_tensors(ranks: list[Process], may_be_split_by_hand: bool = False) -> list[LiveTensor]:
    """Put the ranks' records together.

    With `may_be_split_by_hand`, a tensor that starts with other values on each rank is taken for shards,
    although the trainer does not declare it so. Otherwise that is for the `replicas` check to judge.
    """
    pieces: defaultdict[str, dict[object, LivePiece]] = defaultdict(dict)
    sizes: dict[str, int] = {}
    for rank in (rank for rank in ranks if rank.all(ModelEnds)):
        records = rank.all(ModelEnds)
        saved = {name: ends for name, _, _, ends in entries(records[-1].ends)}
        for name, size, whole, start in entries(records[0].ends):
            info, sizes[name] = rank.tensor_info.get(name), whole
            identity: object = None
            if may_be_split_by_hand or size != whole:
                identity = info.copies if info and info.copies is not None else start.tobytes()
            pieces[name].setdefault(identity, LivePiece(rank, size, start, saved.get(name, start)))
    return [_put_together(name, list(found.values()), sizes[name]) for name, found in pieces.items()]


def _put_together(name: str, pieces: list[LivePiece], declared_size: int) -> LiveTensor:
    info = pieces[0].rank.tensor_info.get(name)
    size = declared_size if declared_size > pieces[0].size else sum(piece.size for piece in pieces)
    return LiveTensor(name, pieces, size, is_frozen=bool(info and info.frozen))
