"""One update's records, added up over the ranks."""

import math
import statistics
import zlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from seatrial.checks.traces.adding import Adder, numbers_in, short
from seatrial.checks.traces.trace import Activation, Call, Step
from seatrial.checks.traces.wholes import Whole
from seatrial.probe.schema import Event
from seatrial.probe.trace_schema import (
    PRECISIONS,
    PROJECTIONS,
    BatchField,
    Fingerprints,
    Mixing,
    TracedForward,
    TracedGradients,
    TracedUpdate,
    TracedWeights,
)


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


class StepOfRanks:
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
