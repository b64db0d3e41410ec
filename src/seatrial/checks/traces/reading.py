"""Reading a trace from the files of a probe's folder, one rank at a time."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import count, takewhile
from pathlib import Path

from pydantic import TypeAdapter

from seatrial.checks.traces.trace import Step, Trace
from seatrial.files import refresh
from seatrial.probe.schema import Event, Header, TrainingBegan
from seatrial.probe.trace_schema import (
    SUFFIX,
    TracedForward,
    TracedGradients,
    TracedUpdate,
    TracedWeights,
)

_KINDS = {
    each.kind: each
    for each in (Header, TrainingBegan, TracedWeights, TracedForward, TracedGradients, TracedUpdate)
}
_EXACTLY, _ROUGHLY = 2e-5, 0.01
"""How near a clipped total norm is to its limit in float32, and in 16 bits, where it takes several steps."""
_MOST_STEPS = 3


@cache
def _validator(kind: str) -> TypeAdapter[Event]:
    return TypeAdapter(_KINDS[kind])


def _records(path: Path) -> Iterator[Event]:
    """A damaged line ends the file, as does one that a killed process left unfinished."""
    with path.open("rb") as file:
        for line in file:
            try:
                fields = json.loads(line)
                yield _validator(fields["event"]).validate_python(fields)
            except (ValueError, KeyError, TypeError):
                return


def _files_of_ranks(folder: Path) -> list[Path]:
    """Return the largest file of each rank, in order. A rank may have had short-lived other processes."""
    refresh(folder)
    found = {}
    for path in sorted(folder.glob(f"*{SUFFIX}"), key=lambda path: path.stat().st_size):
        rank, world = 0, 1
        for record in _records(path):
            if not isinstance(record, Header | TrainingBegan):
                break
            if record.rank is not None:
                rank, world = record.rank, record.world or 1
        found[world, rank] = path
    largest = max((world for world, _ in found), default=0)
    return [found[world, rank] for world, rank in sorted(found) if world == largest]


def _mark_clipped(steps: list[Step]) -> None:
    """Gradients that were scaled to a round total norm have been clipped. Another factor may be a mean's."""
    totals = [math.hypot(*(each.norm for each in step.gradients.values())) for step in steps]
    at_limit = [
        total for total in totals if total and math.isclose(total, float(f"{total:.1g}"), rel_tol=_ROUGHLY)
    ]
    is_steady = len(at_limit) > 1 and math.isclose(min(at_limit), max(at_limit), rel_tol=2 * _ROUGHLY)
    for step, total in zip(steps, totals, strict=True):
        is_round = total > 0 and math.isclose(total, float(f"{total:.2g}"), rel_tol=_EXACTLY)
        step.clipped = step.scaled_by != 1 and (is_round or (is_steady and total in at_limit))


def read_trace(folder: Path, after: int = 0) -> Trace | None:
    """Return the trace of the updates that follow `after` others, or None if there is none.

    Every training has one of its first three updates. With `Options.saves`, two updates are also traced after
    the first save, and after the last one that leaves a resume trial three to repeat.
    """
    if not (files := _files_of_ranks(folder)):
        return None
    from seatrial.checks.traces.steps_of_ranks import StepOfRanks  # it needs numpy

    updates: defaultdict[int, StepOfRanks] = defaultdict(StepOfRanks)
    for path in files:
        for record in _records(path):
            if isinstance(record, Header | TrainingBegan):
                continue
            assert isinstance(record, TracedWeights | TracedForward | TracedGradients | TracedUpdate)
            if record.update > after + _MOST_STEPS:
                break
            if record.update > after:
                updates[record.update].add(record, path)
    first, ranks = updates[after + 1], len(files)
    if not first.has(TracedWeights, ranks):
        return None
    candidates = (updates[number] for number in count(after + 1))
    whole = list(takewhile(lambda each: each.has(TracedForward, ranks), candidates))
    steps = [each.step(ranks) for each in whole]
    _mark_clipped(steps)
    return Trace(first.weights.wholes(), first.dtypes, first.buffers.wholes(), steps) if steps else None
