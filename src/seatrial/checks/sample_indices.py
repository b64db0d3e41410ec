"""What the samplers' indices show of the samples that reach several ranks."""

import math
import statistics
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from seatrial.checks.outcomes import failed, noted
from seatrial.checks.streams import Epoch, Loader, Streams, sharing
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult
from seatrial.text import counted

_FEWEST_TELLING_SAMPLES = 8
"""A field must have another value than its commonest in so many samples, or it may agree by chance."""
_AGREEMENT = 5
"""Standard deviations by which the correlation of two ranks' samples must exceed that of unrelated ones."""
_HIGHEST_CORRELATION = 0.999
_CHANCE = 1e-3
"""The highest probability at which a sampler that draws with replacement is ruled out."""
_NEAR = 1
"""Batches. A sampler that repeats each sample on purpose puts the copies no further apart."""


class _Drawn(NamedTuple):
    rank: Process
    position: int


def _means(loader: Loader) -> dict[str, list[float]]:
    """Return by field the means of the first samples, without a field that only repeats the index."""
    epoch = loader.epochs[0]
    found: dict[str, list[float]] = {}
    for batch, indices in zip(epoch.batches, epoch.indices, strict=False):
        for name, means in (batch.means or {}).items():
            if means != indices[: len(means)]:
                found.setdefault(name, []).extend(means)
    return found


def _correlate(mine: list[float], theirs: list[float]) -> bool:
    if len(mine) != len(theirs):
        return False
    if any(len(each) - max(Counter(each).values()) < _FEWEST_TELLING_SAMPLES for each in (mine, theirs)):
        return False
    correlation = max(min(statistics.correlation(mine, theirs), _HIGHEST_CORRELATION), 0)
    return math.atanh(correlation) * math.sqrt(len(mine) - 3) > _AGREEMENT


def samples_agree(one: Loader, other: Loader) -> bool:
    """Tell whether some field follows the index on two ranks that draw the same ones, as a label does."""
    mine, theirs = _means(one), _means(other)
    return any(_correlate(means, theirs.get(name, [])) for name, means in mine.items())


def hold_the_same(one: Loader, other: Loader) -> bool:
    """Ranks may each have a dataset of their own, in which the same index is another sample."""
    if not (one.dataset and other.dataset):
        return False
    return (one.dataset.size, one.dataset.contents) == (other.dataset.size, other.dataset.contents)


def overlap(streams: Streams) -> CheckResult | None:
    """Find samples that reach two ranks in one epoch, although the ranks' batches differ."""
    ranks = [alike[0] for alike in sharing(streams.of_indices)]
    # With more, ranks that split one sequence each load a batch, and may all use the first one's.
    if not 1 < len(ranks) <= streams.groups:
        return None
    findings = (
        _judge_epoch(dict(zip(ranks, epochs, strict=True)), loaders)
        for loaders in zip(*(streams.loaders[rank] for rank in ranks), strict=False)
        for epochs in _epochs_side_by_side(loaders)
    )
    return min(filter(None, findings), key=lambda finding: finding.status != "fail", default=None)


def _epochs_side_by_side(loaders: tuple[Loader, ...]) -> Iterator[tuple[Epoch, ...]]:
    """Yield the epochs that began together, if the loaders may be reading one dataset without replacement."""
    datasets = [loader.dataset for loader in loaders]
    if (
        all(each and not each.replacement for each in datasets)
        and len({_size(each) for each in loaders}) == 1
    ):
        by_rank = ([epoch for epoch in loader.epochs if len(epoch.draws) > 1] for loader in loaders)
        for epochs in zip(*by_rank, strict=False):
            if len({epoch.draws[0].updates for epoch in epochs}) == 1:
                yield epochs


def _size(loader: Loader) -> int:
    return loader.dataset.size if loader.dataset else 0


def _places_by_index(epochs: dict[Process, Epoch], size: int) -> dict[int, list[_Drawn]]:
    """Leave out each rank's last batch, which may be padded, and all beyond one pass over the dataset."""
    places: dict[int, list[_Drawn]] = {}
    for rank, epoch in epochs.items():
        room = size // len(epochs)
        for position, batch in enumerate(epoch.indices[:-1]):
            room -= len(batch)
            for index in batch if room >= 0 else ():
                places.setdefault(index, []).append(_Drawn(rank, position))
    return places


def _judge_epoch(epochs: dict[Process, Epoch], loaders: tuple[Loader, ...]) -> CheckResult | None:
    places = _places_by_index(epochs, _size(loaders[0]))
    repeated = {index: drawn for index, drawn in places.items() if len(drawn) > 1}
    # A sampler that gives one rank a sample twice draws with replacement, or repeats on purpose.
    if not repeated or any(len({each.rank for each in drawn}) < len(drawn) for drawn in repeated.values()):
        return None
    apart = [
        index for index, (one, other, *_) in repeated.items() if abs(one.position - other.position) > _NEAR
    ]
    example = (apart or list(repeated))[0]
    one, other, *_ = repeated[example]
    detail = (
        f"In one epoch, {len(repeated):,} of {counted(len(places), 'sample')} reached more than one rank: "
        f"index {example} went to ranks {one.rank.rank} and {other.rank.rank}."
    )
    if not apart:
        return noted(f"{detail} They did so at once, as repeated prompts or repeated augmentations do.")
    if not _is_split(loaders[0], len(epochs)):
        if not all(hold_the_same(loaders[0], each) for each in loaders):
            return None
        return noted(f"{detail} Each rank may be going through the whole dataset in an order of its own.")
    # With replacement, one repeat in so many would have fallen on the same rank.
    chance = (1 - 1 / len(epochs)) ** len(repeated)
    if chance > _CHANCE and not all(each.dataset and each.dataset.replacement is False for each in loaders):
        return noted(f"{detail} That is right only if the sampler draws with replacement.")
    hint = "Others are never seen. Do all ranks shuffle with the same seed before each takes its part?"
    return failed("duplicate_data", f"{detail} {hint}", other.rank)


def _is_split(loader: Loader, ranks: int) -> bool:
    """Tell whether the ranks' epochs, without their padding, are together no longer than the dataset."""
    length, batch_size = loader.first_batch.length, len(loader.indices[0])
    return bool(length and (length - 1) * batch_size * ranks < _size(loader))
