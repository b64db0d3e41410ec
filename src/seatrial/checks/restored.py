"""Comparing the state with which a trainer resumed with the state that the unbroken run saved."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from seatrial.checks.precision import rounded
from seatrial.probe.schema import Save, Summary, Weights
from seatrial.runs.probe import Process
from seatrial.runs.trials import Trial

_FILE_TIME_SLACK, _CLOCK_SLACK = 0.02, 2
"""Seconds. A file's time may lag the process's clock by a kernel tick, and a file server's by more."""
_SAME_NORM, _ROUNDED_NORM, _TINY_NORM = 1e-3, 0.01, 1e-6
"""Shares of a norm, for sums in another order and for a cast to 16 bits; and a norm that the cast loses."""
_NEARLY_RESTORED = 0.1
"""How far a restored weight may be from the saved one, as a share of its change since the start, and still
be only a note. A moving average of the weights is that close."""
_STATISTICS_KEPT = 0.6
"""A share of the saved batch count and means. Batch norms that begin afresh have far less after one pass."""
_VISIBLE_CHANGE, _LOST_CHANGE = 1e-4, 0.5
"""Across shapes, only norms can be compared. A weight is compared if training changed its norm by the first
share, and counts as lost if its restored norm is off by the second share of that change."""


class TensorValue(NamedTuple):
    """What the probe records of one tensor."""

    checksum: int
    norm: float
    samples: list[float]

    def equals(self, other: "TensorValue | None") -> bool:
        if other is None or self.checksum != other.checksum:
            return False
        return math.isclose(self.norm, other.norm, rel_tol=_SAME_NORM)

    def is_rounding_of(self, saved: "TensorValue") -> bool:
        if not math.isclose(self.norm, saved.norm, rel_tol=_ROUNDED_NORM, abs_tol=_TINY_NORM):
            return False
        own = [rounded(sample, "float32") for sample in self.samples]
        return any(
            own == [rounded(each, dtype) for each in saved.samples] for dtype in ("bfloat16", "float16")
        )

    def distance(self, other: "TensorValue") -> float:
        return math.dist([self.norm, *self.samples], [other.norm, *other.samples])


@dataclass
class Differences:
    weights: set[str] = field(default_factory=set)
    """The names of the weights that training had changed, and that were compared."""
    lost_weights: dict[str, Process] = field(default_factory=dict)
    """Maps each weight that was not restored to a rank on which it was not."""
    state: set[str] = field(default_factory=set)
    """The compared tensors of optimizer state, as in `exp_avg of head.weight`."""
    lost_state: dict[str, Process] = field(default_factory=dict)
    rounded: set[str] = field(default_factory=set)
    """The tensors that came back in lower precision."""
    doubtful: set[str] = field(default_factory=set)
    """The weights that came back with other values, in a way that may be meant."""
    seen: set[str] = field(default_factory=set)
    """The weights that were read both at the save and as restored."""


def values_in(rank: Process, summary: Summary | None) -> dict[str, TensorValue]:
    if summary is None:
        return {}
    checksums, norms = rank.by_name(summary.sums), rank.by_name(summary.norms)
    return {
        name: TensorValue(checksums[name], norms[name], samples)
        for name, samples in rank.by_name(summary.samples).items()
    }


def states_after(rank: Process, updates: int) -> list[Weights]:
    """Return the whole state at a save and, if the run went on, just before its next update."""
    return [record for record in rank.all(Weights) if record.state is not None and record.updates == updates]


def restored_state(rank: Process) -> Weights | None:
    return next(iter(states_after(rank, 0)), None)


def which_save(unbroken: Process, resumed: Process | None, trial: Trial, resumed_from: int) -> int | None:
    """Return after how many updates the trial's checkpoint was saved, or None if the probe missed it."""
    recorded = sorted({each.updates for each in unbroken.all(Weights) if each.state is not None} - {0})
    expected = _save_that_wrote(unbroken, trial, resumed_from)
    trained = [name for name in unbroken.moved if unbroken.tensor_info[name].optimizer is not None]
    # A trainer may choose another of its own checkpoints.
    if resumed and trained and (restored := restored_state(resumed)):
        now = resumed.by_name(restored.sums)
        for updates in sorted(recorded, key=lambda updates: updates != expected):
            for saved in (unbroken.by_name(state.sums) for state in states_after(unbroken, updates)):
                if all(now.get(name) == saved.get(name) for name in trained):
                    return updates
    return expected if expected in recorded else None


def _save_that_wrote(unbroken: Process, trial: Trial, resumed_from: int) -> int | None:
    """Find the save by the step in the checkpoint's name if the times allow it, and otherwise by time."""
    written, saves = trial.written_ns / 1e9, [save for save in unbroken.all(Save) if save.updates]
    before = [save.updates for save in saves if save.time <= written + _FILE_TIME_SLACK]
    near = [save.updates for save in saves if abs(save.time - written) < _CLOCK_SLACK]
    candidates = [before[-1], *near] if before else near
    named = (trial.step or 0) - resumed_from
    if named in candidates:
        return named
    return candidates[0] if candidates else None


def compare_states(unbroken: list[Process], resumed: list[Process], updates: int) -> Differences:
    """Compare each resumed rank with the same rank of the unbroken run."""
    found, by_rank = Differences(), {rank.rank: rank for rank in unbroken}
    for rank in resumed:
        before, restored = by_rank.get(rank.rank), restored_state(rank)
        if before is None or restored is None:
            continue
        # Under DDP one rank saves for all that hold the same tensors.
        saver = before if states_after(before, updates) else unbroken[0]
        if saves := states_after(saver, updates):
            names = set(saver.tensor_info) if saver is before else _copies_in_common(before, saver)
            _compare_weights(found, rank, restored, saver, saves, names)
            _compare_optimizer(found, rank, restored, saver, saves, names)
    return found


def _copies_in_common(rank: Process, saver: Process) -> set[str]:
    own, savers = rank.by_name(rank.initial_weights.sums), saver.by_name(saver.initial_weights.sums)
    alike = (name for name, checksum in savers.items() if own.get(name) == checksum)
    return {name for name in alike if not (saver.tensor_info[name].shard or saver.starts_constant(name))}


def _compare_weights(
    found: Differences,
    rank: Process,
    restored: Weights,
    saver: Process,
    saves: list[Weights],
    names: set[str],
) -> None:
    now, initial = values_in(rank, restored), values_in(saver, restored_state(saver) or saver.initial_weights)
    saved = [values_in(saver, state) for state in saves]
    for name, value in saved[-1].items():
        if name not in names or name not in now or name not in saver.moved:
            continue
        found.weights.add(name)
        found.seen.add(name)
        if any(now[name].equals(each.get(name)) for each in saved):
            continue
        first = initial.get(name)
        is_nearly_saved = first and now[name].distance(value) <= _NEARLY_RESTORED * first.distance(value)
        if now[name].equals(first) and not value.equals(first):
            found.lost_weights.setdefault(name, rank)
        elif now[name].is_rounding_of(value):
            found.rounded.add(name)
        # A frozen copy that follows the model, such as a target network, may be made afresh from it.
        elif is_nearly_saved or saver.tensor_info[name].frozen:
            found.doubtful.add(name)
        else:
            found.lost_weights.setdefault(name, rank)


def _compare_optimizer(
    found: Differences,
    rank: Process,
    restored: Weights,
    saver: Process,
    saves: list[Weights],
    names: set[str],
) -> None:
    # ZeRO-3 shows its optimizer one group at a time, so the others were not seen as restored.
    seen = names & rank.by_name(restored.sums).keys()
    held = {name for name in seen if rank.tensor_info[name].optimizer is not None}
    for key, summary in (saves[-1].state or {}).items():
        now = values_in(rank, (restored.state or {}).get(key))
        saved = [values_in(saver, (each.state or {}).get(key)) for each in saves]
        for name, value in values_in(saver, summary).items():
            if name not in held or not value.norm:
                continue
            label = f"{key} of {name}"
            found.state.add(label)
            if name not in now:
                found.lost_state.setdefault(label, rank)
            elif any(now[name].equals(each.get(name)) for each in saved):
                continue
            elif now[name].is_rounding_of(value):
                found.rounded.add(label)
            else:
                found.lost_state.setdefault(label, rank)


def lost_statistics(unbroken: Process, resumed: Process, updates: int) -> bool:
    """Tell whether the batch norms' running statistics began afresh.

    The probe reads them after a forward pass has changed them, so they can be compared only roughly.
    """
    saves, restored = states_after(unbroken, updates), restored_state(resumed)
    saved, now = saves[0].statistics if saves else None, restored.statistics if restored else None
    if saved is None or now is None:
        return False
    return now.batches < _STATISTICS_KEPT * saved.batches and now.means < _STATISTICS_KEPT * saved.means


def compare_resharded(unbroken: list[Process], resumed: list[Process], updates: int) -> Differences:
    """Compare each tensor's norm over all ranks, since the shards themselves are cut differently."""
    saved = _whole_norms([(rank, each[-1]) for rank in unbroken if (each := states_after(rank, updates))])
    initial = _whole_norms([(rank, each[-1]) for rank in unbroken if (each := states_after(rank, 0))])
    now = _whole_norms([(rank, state) for rank in resumed if (state := restored_state(rank))])
    found, moved = Differences(), {name for rank in unbroken for name in rank.moved}
    for (key, name), norm in saved.items():
        if (None, name) not in now or not norm or name not in moved:
            continue
        found.seen.add(name)
        restored = now.get((key, name), 0)
        if key:
            found.state.add(f"{key} of {name}")
            if not math.isclose(restored, norm, rel_tol=_ROUNDED_NORM):
                found.lost_state[f"{key} of {name}"] = resumed[0]
        elif (change := abs(norm - initial.get((key, name), 0))) > _VISIBLE_CHANGE * norm:
            found.weights.add(name)
            if abs(restored - norm) > _LOST_CHANGE * change:
                found.lost_weights[name] = resumed[0]
    return found


def _whole_norms(states: list[tuple[Process, Weights]]) -> dict[tuple[str | None, str], float]:
    """Return norms over all shards, by the optimizer state's key (None for the weight itself) and tensor."""
    shards: dict[tuple[str | None, str], dict[int, float]] = defaultdict(dict)
    for rank, record in states:
        summaries: list[tuple[str | None, Summary]] = [(None, record), *(record.state or {}).items()]
        for key, summary in summaries:
            for name, value in values_in(rank, summary).items():
                tensor = rank.tensor_info[name]
                if tensor.root is not None:
                    # torch keeps a step count whole on every rank, however its tensor is sharded.
                    shard = value.checksum if tensor.copies is None or key == "step" else tensor.copies
                    shards[key, name][shard] = value.norm
    return {key: math.hypot(*norms.values()) for key, norms in shards.items()}
