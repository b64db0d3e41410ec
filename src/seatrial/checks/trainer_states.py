"""A rank's whole state at one moment, from the probe's records of any format."""

from dataclasses import dataclass
from functools import cached_property

from seatrial.checks.precision import rounded
from seatrial.checks.traces.wholes import Whole
from seatrial.probe.schema import Fingerprints, Summary, TrainerState, Weights
from seatrial.runs.probe import Process


def _pieces(record: Fingerprints) -> dict[str, Whole]:
    from seatrial.checks.traces.adding import numbers_in  # it needs numpy

    rows = zip(record.names, numbers_in(record).tolist(), record.sizes, record.shapes, strict=True)
    return {name: Whole(tuple(numbers[:-1]), numbers[-1], size, shape) for name, numbers, size, shape in rows}


@dataclass(frozen=True)
class State:
    """Each fingerprint is that of the rank's own piece.

    Runs from before there were fingerprints have `Weights`. Their samples stand in for the projections.
    """

    rank: Process
    record: TrainerState | Weights

    @cached_property
    def weights(self) -> dict[str, Whole]:
        record = self.record
        return _pieces(record.weights) if isinstance(record, TrainerState) else self._from_samples(record)

    @cached_property
    def optimizer(self) -> dict[str, Whole]:
        """By labels such as `exp_avg of head.weight`."""
        if isinstance(self.record, TrainerState):
            return _pieces(self.record.optimizer)
        return {
            f"{key} of {name}": piece
            for key, summary in (self.record.state or {}).items()
            for name, piece in self._from_samples(summary).items()
        }

    @cached_property
    def coarse(self) -> set[str]:
        """The tensors whose values could be held in 16 bits."""
        if isinstance(self.record, TrainerState):
            return set(self.record.coarse)
        pieces = (self.weights | self.optimizer).items()
        return {name for name, piece in pieces if all(map(_fits_16_bits, piece.projections))}

    def _from_samples(self, summary: Summary) -> dict[str, Whole]:
        norms, samples = self.rank.by_name(summary.norms), self.rank.by_name(summary.samples)
        return {name: Whole(tuple(values), norms[name], 0, "") for name, values in samples.items()}


def _fits_16_bits(value: float) -> bool:
    return any(rounded(value, dtype) == rounded(value, "float32") for dtype in ("bfloat16", "float16"))


def states_of(rank: Process) -> list[State]:
    old = [State(rank, record) for record in rank.all(Weights) if record.state is not None]
    return [State(rank, record) for record in rank.all(TrainerState)] or old


def states_after(rank: Process, updates: int) -> list[State]:
    """Return the state at a save and, if the run went on, just before its next update."""
    return [state for state in states_of(rank) if state.record.updates == updates]


def first_state(rank: Process) -> State | None:
    """Return the state before the first update. In a resumed trainer, that is what it has restored."""
    return next(iter(states_after(rank, 0)), None)
