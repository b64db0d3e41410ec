"""The same-batch steps of two shapes, and whether they really trained on one batch."""

import math
from itertools import pairwise

from seatrial.checks.evidence import AttemptEvidence, NoEvidenceError
from seatrial.checks.further_starts import recorded_start
from seatrial.checks.traces.recorded import require_trace
from seatrial.plan.matrix import Plan
from seatrial.plan.same_batch import same_batch_step
from seatrial.probe.schema import SameBatch, Update
from seatrial.runs.probe import Process

_SAME_LOSS = 1e-4
"""The share within which two ranks that do the same sums get the same loss."""


def same_batch_pair(
    plan: Plan, base: AttemptEvidence, larger: AttemptEvidence
) -> tuple[AttemptEvidence, AttemptEvidence]:
    """Return the evidence of two runs' same-batch steps. Raises NoEvidenceError if they cannot be compared.

    Only their first updates mean anything. The step changes what the trainer reads, so its crash is no fault.
    """
    pair = _step_of(plan, base), _step_of(plan, larger)
    given = [_given(rank) for step in pair for rank in step.ranks]
    if len({frozenset(each.digest for each in batches) for batches in given if batches}) > 1:
        raise NoEvidenceError(
            "The same-batch steps got different batches: the ranks' loaders give different fields, or the "
            f"recipe changed between the two runs. {base.how_to_measure}"
        )
    if reason := _why_unfit(*pair):
        raise NoEvidenceError(f"One batch cannot serve both shapes: {reason}.")
    return pair


def _step_of(plan: Plan, run: AttemptEvidence) -> AttemptEvidence:
    name = run.attempt.spec.run.name
    try:
        start = recorded_start(run, same_batch_step(plan, run.attempt.spec.run))
    except NoEvidenceError as error:
        raise type(error)(f"{name}: {error}") from None
    if start.record.ending in ("crashed", "hung"):
        raise NoEvidenceError(
            f"The same-batch step of {name} {start.record.ending}: see {start.attempt.err}."
        )
    step = start.evidence
    records = [record for rank in step.require_ranks() for record in rank.all(SameBatch)]
    if problem := next((record.problem for record in records if record.problem), None):
        raise NoEvidenceError(f"The ranks of {name} could not be given one batch: {problem}.")
    if not any(map(_given, step.ranks)):
        raise NoEvidenceError("The same-batch step needs a trainer that takes its batches from a DataLoader.")
    if _differ_by_rank(step):
        raise NoEvidenceError(
            f"On one batch, the data-parallel ranks of {name} still have losses of their own. They take "
            "data or random numbers from elsewhere than a DataLoader and the default generators."
        )
    return step


def _differ_by_rank(step: AttemptEvidence) -> bool:
    """Only ranks that split a sample may differ. The comparison itself allows for torch's random draws."""
    shape, losses = step.attempt.spec.run.shape, sorted(rank.losses[0] for rank in step.ranks if rank.losses)
    different = 1 + sum(not math.isclose(a, b, rel_tol=_SAME_LOSS) for a, b in pairwise(losses))
    if different <= shape.gpus // shape.dp:
        return False
    return not any(call.draws for call in require_trace(step).steps[0].calls.values())


def _given(rank: Process) -> list[SameBatch]:
    """Return the batches that a rank was given before its first update."""
    update = rank.first(Update)
    return [record for record in rank.all(SameBatch) if update is None or record.time <= update.time]


def _own_sizes(step: AttemptEvidence) -> dict[tuple[int, int], int]:
    """Map each tensor and dimension of the ranks' own first batches to its size, where all ranks agree."""
    sizes: dict[tuple[int, int], set[int]] = {}
    for batches in filter(None, map(_given, step.ranks)):
        for tensor, shape in enumerate(batches[-1].own_shapes):
            for dimension, size in enumerate(shape):
                sizes.setdefault((tensor, dimension), set()).add(size)
    return {place: min(found) for place, found in sizes.items() if len(found) == 1 and min(found)}


def _why_unfit(base: AttemptEvidence, larger: AttemptEvidence) -> str | None:
    """Tell whether the loader itself divides a batch by the shape. The trainer would rely on that."""
    sizes, larger_sizes = _own_sizes(base), _own_sizes(larger)
    cp, larger_cp = (step.attempt.spec.run.shape.cp for step in (base, larger))
    for place in sorted(sizes.keys() & larger_sizes.keys()):
        size, larger_size = sizes[place], larger_sizes[place]
        if size == larger_size:
            continue
        if size * cp == larger_size * larger_cp:
            return "the loader splits each sample for context parallelism"
        if place == (0, 0) and max(size, larger_size) % min(size, larger_size) == 0:
            return f"a rank's batch has {size} samples at one and {larger_size} at the other"
    return None
