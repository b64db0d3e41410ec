"""The `memory` check: no rank's memory grows with every step."""

from itertools import pairwise

from seatrial.checks.outcomes import count, failed, not_measured, noted, passed
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult

LEAST_STEPS = 20
_KINDS = {"host_mb": "host memory", "gpu_mb": "GPU memory"}


def _growth(points: list[tuple[int, float]]) -> float:
    """Return the megabytes a step by which every quarter of the readings grows, or 0 if it levels off."""
    last = len(points) - 1
    marks = [points[round(last * quarter / 4)] for quarter in range(5)]
    slopes = [(later - earlier) / (end - start) for (start, earlier), (end, later) in pairwise(marks)]
    typical = sorted(slopes)[1]
    # A cache that has just filled shows in the last steps alone.
    (start, earlier), (end, later) = points[-3], points[-1]
    latest = (later - earlier) / (end - start)
    return (
        typical
        if min(slopes) > 0.5 * typical and slopes[-1] > 0.6 * slopes[0] and latest > 0.25 * typical
        else 0
    )


def check_memory(ranks: list[Process], limit: float) -> CheckResult:
    found = []
    for rank in ranks:
        for kind, words in _KINDS.items():
            points = [(each["updates"], each[kind]) for each in rank.events["update"] if kind in each]
            # The optimizer's state and compiled code come in the first steps.
            points = [
                point
                for point in points[2:]
                if point[0] >= min(rank.updates // 2, rank.updates - LEAST_STEPS)
            ]
            if len(points) >= 5:
                found.append((_growth(points), rank, words, points))
    if not found:
        return not_measured(
            f"It needs 7 updates for a note, and {LEAST_STEPS} to fail a run. Raise the floor."
        )
    growth, rank, words, points = max(found, key=lambda each: (each[0], each[3][-1][1] - each[3][0][1]))
    span = (
        f"from {points[0][1]:,.0f} MB to {points[-1][1]:,.0f} MB in "
        f"{count(points[-1][0] - points[0][0], 'update')}"
    )
    if growth <= limit:
        return passed(
            f"No rank's memory grows steadily by over {limit:g} MB a step. At most, {words} went {span}."
        )
    detail = f"The {words} of rank {rank.rank} grows by {growth:,.0f} MB a step, {span}."
    if rank.updates < LEAST_STEPS:
        return noted(f"{detail} A floor of {LEAST_STEPS} would tell a leak from warming up.")
    return failed(
        "memory_leak", f"{detail} Is a tensor, or a loss with its graph, kept from each step?", rank
    )
