"""The `memory` check: no rank's memory grows with every step."""

import statistics
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.coverage import Coverage
from seatrial.checks.outcomes import failed, not_applicable, not_measured, passed
from seatrial.probe.schema import Update
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult
from seatrial.text import counted

_FEWEST_UPDATES = 20
"""In a shorter run, a cache that is still filling looks like a leak."""
_WARM_UP_READINGS = 2
"""The optimizer's state and compiled code are allocated in the first steps."""
_QUARTERS = 4
# Growth counts as steady only if it meets all three of these.
_SLOWEST_QUARTER = 0.5
"""The least slope of any quarter of the readings, as a share of the median quarter's."""
_LAST_QUARTER = 0.6
"""The least slope of the last quarter, as a share of the first quarter's."""
_LAST_STEPS = 0.25
"""The least slope of the last two steps, as a share of the median quarter's. A full cache falls below it."""


class Reading(NamedTuple):
    updates: int
    megabytes: float


@dataclass(frozen=True)
class MemorySeries:
    """One kind of memory on one rank, after warming up."""

    rank: Process
    kind: str
    readings: list[Reading]

    @property
    def steady_growth(self) -> float:
        """Megabytes a step, or 0 if the growth is uneven or levels off."""
        last = len(self.readings) - 1
        bounds = [self.readings[round(last * quarter / _QUARTERS)] for quarter in range(_QUARTERS + 1)]
        slopes = [_slope(earlier, later) for earlier, later in pairwise(bounds)]
        typical = statistics.median_low(slopes)
        is_steady = (
            min(slopes) > _SLOWEST_QUARTER * typical
            and slopes[-1] > _LAST_QUARTER * slopes[0]
            and _slope(self.readings[-3], self.readings[-1]) > _LAST_STEPS * typical
        )
        return typical if is_steady else 0

    @property
    def total_growth(self) -> float:
        return self.readings[-1].megabytes - self.readings[0].megabytes

    @property
    def span(self) -> str:
        first, last = self.readings[0], self.readings[-1]
        updates = counted(last.updates - first.updates, "update")
        return f"from {first.megabytes:,.0f} MB to {last.megabytes:,.0f} MB in {updates}"


@dataclass(frozen=True)
class MemoryFacts:
    ranks: list[Process]
    mb_per_step: float
    """`checks.memory.mb_per_step`."""

    @property
    def series(self) -> list[MemorySeries]:
        found = [each for rank in self.ranks for each in _series_of(rank)]
        return [each for each in found if len(each.readings) > _QUARTERS]


class MemoryCheck(Check[MemoryFacts]):
    name = "memory"

    def why_not_applicable(self, run: FinishedRun) -> str | None:
        steps = run.judged.judgement.new_iters
        return _too_short(steps) if steps < _FEWEST_UPDATES else None

    def gather(self, run: FinishedRun) -> MemoryFacts:
        return MemoryFacts(run.evidence.require_ranks(), self.plan.settings.checks.memory.mb_per_step)

    def coverage(self, facts: MemoryFacts) -> Coverage:
        return Coverage.of_ranks(len({each.rank for each in facts.series}), facts.ranks)

    def decide(self, facts: MemoryFacts) -> CheckResult:
        # A trainer with no optimizer of torch's has made steps that were not counted as updates.
        steps = max(rank.updates or rank.backwards for rank in facts.ranks)
        worst = max(facts.series, key=lambda each: (each.steady_growth, each.total_growth), default=None)
        growing = None
        if worst and worst.steady_growth > facts.mb_per_step:
            growing = (
                f"The {worst.kind} of rank {worst.rank.rank} grows by {worst.steady_growth:,.0f} MB a step, "
                f"{worst.span}."
            )
        if steps < _FEWEST_UPDATES and any("cuda_graphs" in rank.traits for rank in facts.ranks):
            return not_measured(
                "The trainer replays its steps from a CUDA graph, where the probe cannot see."
            )
        if steps < _FEWEST_UPDATES:
            return not_applicable(f"{_too_short(steps)} {growing}" if growing else _too_short(steps))
        if worst is None:
            return not_measured(
                "The memory is read at each step of a torch optimizer, and too few were seen."
            )
        if growing:
            hint = "Is a tensor, or a loss with its graph, kept from each step?"
            return failed("memory_leak", f"{growing} {hint}", worst.rank)
        return passed(
            f"No rank's memory grows steadily by over {facts.mb_per_step:g} MB a step. "
            f"At most, {worst.kind} went {worst.span}."
        )


def _too_short(steps: int) -> str:
    return f"It takes {_FEWEST_UPDATES} updates to tell a leak from warming up, and the run made {steps}."


def _series_of(rank: Process) -> list[MemorySeries]:
    """Return the readings from the second half of the run, or from its last 20 updates if that is more."""
    records = rank.all(Update)
    kinds = {
        "host memory": [Reading(each.updates, each.host_mb) for each in records if each.host_mb is not None],
        "GPU memory": [Reading(each.updates, each.gpu_mb) for each in records if each.gpu_mb is not None],
    }
    since = min(rank.updates // 2, rank.updates - _FEWEST_UPDATES)
    return [
        MemorySeries(rank, kind, [each for each in readings[_WARM_UP_READINGS:] if each.updates >= since])
        for kind, readings in kinds.items()
    ]


def _slope(earlier: Reading, later: Reading) -> float:
    return (later.megabytes - earlier.megabytes) / (later.updates - earlier.updates)
