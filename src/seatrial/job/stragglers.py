"""Finding a rank that its peers wait for at nearly every step, from the probe's timings."""

from collections.abc import Callable
from itertools import pairwise
from statistics import median

from seatrial.probe.schema import Update
from seatrial.runs.probe import Process

# A rank straggles if, in `_SHARE_OF_UPDATES` of the updates, it is behind its peers by more than both
# `_SHARE_OF_A_STEP` of the step time and `_JITTER_SECONDS`.
_SHARE_OF_A_STEP = 0.25
_JITTER_SECONDS = 0.02
_SHARE_OF_UPDATES = 0.8

_WARM_UP_UPDATES = 2
_LEAST_TIMED_UPDATES = 4
_FULLY_RECORDED_UPDATES = 200
"""After these the probe records only some updates, so the gaps between records are no step times."""

_TIMINGS: dict[str, Callable[[Update], float | None]] = {
    "waits for its batch": lambda update: update.loading,
    "takes": lambda update: update.own,
    "takes on its GPU": lambda update: update.own_gpu,
}


def describe_straggler(ranks: list[Process]) -> str | None:
    """Name the straggler in a sentence, if there is one. Only ranks with the same tensors are compared."""
    if len(ranks) < 2 or any(set(rank.tensor_info) != set(ranks[0].tensor_info) for rank in ranks):
        return None
    updates = ranks[0].all(Update)[:_FULLY_RECORDED_UPDATES]
    if len(updates) < _WARM_UP_UPDATES + _LEAST_TIMED_UPDATES:
        return None
    step = median(later.time - earlier.time for earlier, later in pairwise(updates[1:]))
    for verb, timing in _TIMINGS.items():
        slowest, lags = _slowest_rank(ranks, timing)
        behind = [lag for lag in lags if lag > max(_SHARE_OF_A_STEP * step, _JITTER_SECONDS)]
        if len(lags) >= _LEAST_TIMED_UPDATES and len(behind) >= _SHARE_OF_UPDATES * len(lags):
            return (
                f"Straggler: rank {slowest.rank} on {slowest.node} {verb} {median(lags):.2g} s longer than "
                f"its peers in a step of {step:.2g} s. Unless that rank has more work, the cluster is to "
                "blame: check that node."
            )
    return None


def _slowest_rank(
    ranks: list[Process], timing: Callable[[Update], float | None]
) -> tuple[Process, list[float]]:
    """Return the rank with the longest times, and its lag behind the others in each update that all timed."""
    times = {
        rank: {
            update.updates: seconds
            for update in rank.all(Update)[_WARM_UP_UPDATES:]
            if (seconds := timing(update)) is not None
        }
        for rank in ranks
    }
    shared = set.intersection(*map(set, times.values()))
    if not shared:
        return ranks[0], []
    slowest = max(ranks, key=lambda rank: median(times[rank].values()))
    peers = [times[rank] for rank in ranks if rank is not slowest]
    return slowest, [times[slowest][update] - median(peer[update] for peer in peers) for update in shared]
