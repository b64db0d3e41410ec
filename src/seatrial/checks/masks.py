"""Laying the positions that a model's output was trained on over the masks of the batches."""

import base64
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, NamedTuple

from seatrial.probe.schema import Mask, Masks, TrainedPositions
from seatrial.runs.probe import Process
from seatrial.text import counted

if TYPE_CHECKING:
    import numpy as np

    Flags = np.typing.NDArray[np.bool_]

_LONGEST_SHIFT = 2
"""An output may predict its own position, the next, or as a second head the one after."""
_FEWEST_BATCHES = 2
_SHORTEST_RUNS = 3
"""The mean length of a mask's stretches of one value. Random binary targets have 2."""
_FEWEST_ROWS = 4
"""With fewer, all samples may end alike by chance."""


def _decoded(text: str) -> "Flags":
    import numpy as np

    return np.frombuffer(zlib.decompress(base64.b64decode(text)), np.bool_)


@dataclass(frozen=True)
class _Grid:
    """A mask, with a row for each sample."""

    mask: Mask

    @cached_property
    def flags(self) -> "Flags":
        return _decoded(self.mask.flags).reshape(self.mask.rows, self.mask.length)

    @property
    def is_padding_like(self) -> bool:
        """Tell whether it marks stretches, and more than the last positions, which have no target."""
        switches = int((self.flags[:, 1:] != self.flags[:, :-1]).sum())
        body = self.flags[:, :-_LONGEST_SHIFT]
        has_runs = switches <= max(self.mask.rows, self.flags.size / _SHORTEST_RUNS - self.mask.rows)
        return has_runs and bool(body.any()) and not body.all()

    def layouts(self, trained: "Flags") -> "list[Flags]":
        """Return the ways in which an output fits: batch or time first, with or without the last position."""
        rows = self.mask.rows
        if trained.size not in (self.flags.size, self.flags.size - rows):
            return []
        return [trained.reshape(rows, -1), trained.reshape(-1, rows).T]


class _Breach(NamedTuple):
    positions: int
    """The trained positions that the mask excludes."""
    grid: _Grid


class _Fit(NamedTuple):
    """An output's positions in one pass, and a mask of which they are exactly one side."""

    trained: "Flags"
    shift: int
    grid: _Grid
    batch: list[_Grid]

    def beside(self, grid: _Grid) -> "tuple[Flags, Flags]":
        """Return the trained positions, and a mask's flags at the positions that they predict."""
        flags = grid.flags[:, self.shift :][:, : self.trained.shape[1]]
        return self.trained[:, : flags.shape[1]], flags

    @property
    def is_exact(self) -> bool:
        trained, flags = self.beside(self.grid)
        return not trained.all() and bool((trained == flags).all() or (trained != flags).all())

    @property
    def others(self) -> list[_Grid]:
        """The batch's other masks of the same positions, where it is known which side they exclude."""
        alike = (each for each in self.batch if each.flags.shape == self.grid.flags.shape)
        return [each for each in alike if each is not self.grid and each.mask.excludes is not None]

    @property
    def worst_breach(self) -> _Breach:
        """A sample's first pad may be a target, and the fillers alone may be, as in masked modelling."""
        worst = _Breach(0, self.grid)
        for grid in self.others:
            trained, flags = self.beside(grid)
            count = int((trained & (flags == grid.mask.excludes)).sum())
            if max(grid.mask.rows, worst.positions) < count < trained.sum():
                worst = _Breach(count, grid)
        return worst

    def lacks_last_targets(self, grid: _Grid) -> int:
        """Count the samples, if each has a target up to its last token, but not for that."""
        trained, flags = self.beside(grid)
        real = flags != grid.mask.excludes
        ends = [(row, places[-1]) for row in range(len(real)) if len(places := real[row].nonzero()[0]) > 1]
        is_lost = self.shift == 1 and all(
            trained[row, end - 1] and not trained[row, end] for row, end in ends
        )
        return len(ends) if is_lost else 0


@dataclass(frozen=True)
class Output:
    """One last layer of a rank's model. Which batch a pass used is not known, so each is tried."""

    passes: "list[Flags]"
    batches: list[list[_Grid]]

    def _fits(self, trained: "Flags") -> Iterator[_Fit]:
        for batch in self.batches:
            for grid in batch:
                for layout in grid.layouts(trained):
                    fits = (_Fit(layout, shift, grid, batch) for shift in range(_LONGEST_SHIFT + 1))
                    yield from (fit for fit in fits if fit.is_exact)

    @cached_property
    def _exact_fits(self) -> list[list[_Fit]]:
        """For each pass that follows a mask, all the ways in which it does."""
        return [fits for trained in self.passes if (fits := list(self._fits(trained)))]

    @property
    def followed_mask(self) -> str | None:
        if not self._exact_fits:
            return None
        fits = [each[0] for each in self._exact_fits]
        trained = sum(int(fit.trained.sum()) for fit in fits)
        positions = sum(fit.trained.size for fit in fits)
        return (
            f"The loss follows {_title(fits[0].grid)}: it trains on {trained:,} of {positions:,} positions "
            f"in {counted(len(fits), 'pass')}."
        )

    @property
    def ignored_mask(self) -> str | None:
        return self._second_mask_ignored() if self._exact_fits else self._all_masks_ignored()

    def _second_mask_ignored(self) -> str | None:
        mildest = (
            min((fit.worst_breach for fit in fits), key=attrgetter("positions")) for fits in self._exact_fits
        )
        breaches = [breach for breach in mildest if breach.positions]
        if len(breaches) < _FEWEST_BATCHES:
            return None
        return (
            f"The loss trains on {sum(breach.positions for breach in breaches):,} positions that "
            f"{_title(breaches[0].grid)} marks as padding, in {counted(len(breaches), 'pass')}. "
            "Are their labels set to be ignored?"
        )

    def _all_masks_ignored(self) -> str | None:
        """The batches that come first are those that the watched passes have used."""
        used = (self._ignored_in(batch) for batch in self.batches[: len(self.passes)])
        ignored = [grid for grid in used if grid]
        if len(ignored) < _FEWEST_BATCHES or not all(map(self._is_trained_everywhere, self.passes)):
            return None
        alike = [grid for grid in ignored if grid.mask.name == ignored[0].mask.name]
        marked = sum(int(grid.flags.sum()) for grid in alike)
        positions = sum(grid.flags.size for grid in alike)
        return (
            f"An output of the model is trained at every position, although {_title(alike[0])} divides "
            f"{positions:,} positions into {marked:,} and {positions - marked:,} "
            f"in {counted(len(alike), 'batch')}. Does the mask reach that loss?"
        )

    def _ignored_in(self, batch: list[_Grid]) -> _Grid | None:
        fitting = (grid for grid in batch if any(grid.layouts(each) for each in self.passes))
        return next((grid for grid in fitting if grid.is_padding_like), None)

    def _is_trained_everywhere(self, trained: "Flags") -> bool:
        layouts = (layout for batch in self.batches for grid in batch for layout in grid.layouts(trained))
        return bool(trained.all()) or any(layout[:, :-_LONGEST_SHIFT].all() for layout in layouts)

    @property
    def lost_last_target(self) -> str | None:
        """Masking the labels by the pad token's id also masks the end token, if the two are one."""
        rows = [
            min(max(map(fit.lacks_last_targets, fit.others), default=0) for fit in fits)
            for fits in self._exact_fits
        ]
        lost = [count for count in rows if count]
        if sum(lost) < _FEWEST_ROWS or 2 * len(lost) <= len(rows):
            return None
        return (
            f"In {counted(sum(lost), 'sample')}, the last token before the padding is never a target. "
            "Does the end token have the pad token's id, by which the labels are masked?"
        )


def _title(grid: _Grid) -> str:
    name = grid.mask.name
    return f"field {name} of the batch" if name.isdecimal() else f"`{name}`"


def outputs_of(rank: Process) -> list[Output]:
    batches = [[_Grid(mask) for mask in record.masks] for record in rank.all(Masks)]
    passes = [record.outputs for record in rank.all(TrainedPositions)]
    numbers = sorted({number for outputs in passes for number in outputs})
    return [
        Output([_decoded(each[number]) for each in passes if number in each], batches) for number in numbers
    ]
