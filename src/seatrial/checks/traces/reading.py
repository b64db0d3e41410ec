"""Reading a trace from the files of a probe's folder, one rank at a time."""

import json
import math
import statistics
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import count, takewhile
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from seatrial.checks.traces.trace import Activation, Call, Step, Trace
from seatrial.checks.traces.wholes import Adder, Whole, numbers_in, short
from seatrial.files import refresh
from seatrial.probe.schema import Event, Header, TrainingBegan
from seatrial.probe.trace_schema import (
    PRECISIONS,
    PROJECTIONS,
    SUFFIX,
    BatchField,
    Fingerprints,
    Mixing,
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


def _digest(digests: Iterable[int]) -> int:
    """Ranks that drew the same numbers for the same samples count as one."""
    different = sorted(set(digests) - {0})
    return zlib.crc32(repr(different).encode()) if different else 0


class _Tensors:
    """What optimizers hold comes before what is only in the model."""

    def __init__(self) -> None:
        self._trained, self._others = Adder(), Adder()

    def add(self, record: TracedWeights | TracedGradients) -> None:
        self._trained.add(record.trained)
        self._others.add(record.others)

    def wholes(self) -> dict[str, Whole]:
        trained = self._trained.wholes()
        return trained | {name: each for name, each in self._others.wholes().items() if name not in trained}


class _Activations:
    def __init__(self) -> None:
        self._places: dict[str, int] = {}
        self._forms: list[tuple[str, int]] = []
        self._sums = np.zeros((0, PROJECTIONS + 2))
        """A row for each name: the projections, the sum of the squares, and the number of vectors."""

    def add(self, record: Fingerprints) -> None:
        places = [self._places.setdefault(name, len(self._places)) for name in record.names]
        for place, form in zip(places, zip(record.shapes, record.positions, strict=True), strict=True):
            if place == len(self._forms):
                self._forms.append(form)
            elif (known := self._forms[place]) != form:
                self._forms[place] = (form[0] if form[0] == known[0] else "", 0)
        rows = np.column_stack([numbers_in(record), record.sizes]).astype(float)
        rows[:, PROJECTIONS] **= 2
        self._sums = np.pad(self._sums, ((0, len(self._places) - len(self._sums)), (0, 0)))
        with np.errstate(invalid="ignore"):
            self._sums[places] += rows

    def by_name(self) -> dict[str, Activation]:
        found = {}
        for name, form, (*projections, squares, vectors) in zip(
            self._places, self._forms, self._sums.tolist(), strict=True
        ):
            found[name] = Activation(short(projections), short([math.sqrt(squares)])[0], int(vectors), *form)
        return found


def _add_fields(total: dict[str, BatchField], fields: dict[str, BatchField]) -> None:
    for name, new in fields.items():
        old = total.get(name, BatchField())
        total[name] = replace(
            new,
            total=old.total + new.total,
            rows=old.rows + new.rows,
            order=zlib.crc32(repr((old.order, new.order)).encode()),
            groups=old.groups + new.groups,
            varies=old.varies or new.varies or old.total * new.rows != new.total * old.rows,
            shapes=old.shapes + [each for each in new.shapes if each not in old.shapes],
        )


class _StepOfRanks:
    """One update's records, as far as the ranks have been read."""

    def __init__(self) -> None:
        self.ranks_by_kind: defaultdict[type[Event], set[Path]] = defaultdict(set)
        self.weights, self.buffers = _Tensors(), Adder()
        self.dtypes: dict[str, str] = {}
        self._step = Step(precision=PRECISIONS[0])
        self._gradients, self._changes = _Tensors(), Adder()
        self._inputs, self._outputs = _Activations(), _Activations()
        self._output_gradients, self._directions = _Activations(), _Activations()
        self._call_lists: dict[tuple[str, ...], None] = {}
        self._mixing: dict[str, Mixing] = {}
        self._draws: defaultdict[str, set[int]] = defaultdict(set)
        self._draws_outside: list[tuple[int, int]] = []
        self._losses: list[float] = []
        self._scalings: list[float | None] = []
        """Of the gradients that were first seen at the step."""

    def add(self, record: TracedWeights | TracedForward | TracedGradients | TracedUpdate, rank: Path) -> None:
        self.ranks_by_kind[type(record)].add(rank)
        if isinstance(record, TracedWeights):
            self.weights.add(record)
            self.dtypes |= record.dtypes
        elif isinstance(record, TracedForward):
            self._add_forward(record)
        elif isinstance(record, TracedGradients):
            self._gradients.add(record)
            self._scalings += [] if record.before_clipping else [record.scaled_by]
        else:
            self._changes.add(record.changes)
            self._step.elementwise &= record.elementwise

    def _add_forward(self, record: TracedForward) -> None:
        step, calls = self._step, record.calls
        self.buffers.add(record.buffers)
        _add_fields(step.loaded, record.loaded)
        _add_fields(step.fed, record.fed)
        self._inputs.add(calls.inputs)
        self._outputs.add(calls.outputs)
        self._output_gradients.add(record.output_gradients)
        self._directions.add(record.directions)
        self._call_lists[tuple(calls.names)] = None
        self._mixing |= calls.mixing
        for name, digest in calls.draws.items():
            self._draws[name].add(digest)
        self._draws_outside.append((record.draws_before, record.draws_after))
        self._losses += [] if record.loss is None else [record.loss]
        step.passes = max(step.passes, record.passes)
        step.precision = max(step.precision, record.precision, key=PRECISIONS.index)
        step.compiled |= record.compiled
        step.cut_short |= record.cut_short
        step.batch_norm |= record.batch_norm

    def has(self, kind: type[Event], ranks: int) -> bool:
        return len(self.ranks_by_kind[kind]) == ranks

    @property
    def _scaled_by(self) -> float | None:
        if factors := [each for each in self._scalings if each]:
            return statistics.median(factors)
        return None if self._scalings else 1

    def step(self, ranks: int) -> Step:
        return replace(
            self._step,
            gradients=self._gradients.wholes(),
            scaled_by=self._scaled_by,
            loss_ranks=len(self._losses),
            changes=self._changes.wholes() if self.has(TracedUpdate, ranks) else None,
            calls=self._calls(),
            output_gradients=self._output_gradients.by_name(),
            directions=self._directions.by_name(),
            draws_before=_digest(before for before, _ in self._draws_outside),
            draws_after=_digest(after for _, after in self._draws_outside),
            loss=statistics.fmean(self._losses)
            if self._losses and math.isfinite(sum(self._losses))
            else None,
        )

    def _calls(self) -> dict[str, Call]:
        inputs, outputs = self._inputs.by_name(), self._outputs.by_name()
        names = dict.fromkeys(name for names in self._call_lists for name in names)
        if len({names[:1] for names in self._call_lists}) > 1:
            # Each stage of a pipeline has the model's name, and passes on other values.
            inputs.pop("", None)
            outputs.pop("", None)
        return {
            name: Call(
                inputs.get(name),
                outputs.get(name),
                self._mixing.get(name, "unknown"),
                _digest(self._draws[name]),
            )
            for name in names
        }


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
    files = _files_of_ranks(folder)
    updates: defaultdict[int, _StepOfRanks] = defaultdict(_StepOfRanks)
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
    if not (files and first.has(TracedWeights, ranks)):
        return None
    candidates = (updates[number] for number in count(after + 1))
    whole = list(takewhile(lambda each: each.has(TracedForward, ranks), candidates))
    steps = [each.step(ranks) for each in whole]
    _mark_clipped(steps)
    return Trace(first.weights.wholes(), first.dtypes, first.buffers.wholes(), steps) if steps else None
