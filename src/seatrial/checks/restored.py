"""Comparing the state with which a trainer resumed with the state that the unbroken run saved."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from seatrial.checks.traces.wholes import Whole, distance, separation
from seatrial.checks.trainer_states import State, first_state, states_after, states_of
from seatrial.probe.schema import Save, TrainerState
from seatrial.runs.probe import Process
from seatrial.runs.trials import Trial

_FILE_TIME_SLACK, _CLOCK_SLACK = 0.02, 2
"""Seconds. A file's time may lag the process's clock by a kernel tick, and a file server's by more."""
_SAME, _SAME_RESHARDED = 2e-7, 2e-6
"""Shares of the norm, which allow for a fingerprint's rounding, and for one added up from other shards."""
_ROUNDED, _TINY_NORM = 0.01, 1e-6
"""How far a cast to 16 bits moves a tensor, as a share of its norm; and a norm that the cast loses."""
_NEARLY_RESTORED = 0.1
"""How far a restored weight may be from the saved one, as a share of its change since the start, and still
be only a note. A moving average of the weights is that close."""
_SAME_NORM = 1e-4
"""A share of the norm. Values that are only in other places keep it."""
_STATISTICS_KEPT = 0.6
"""A share of the saved batch count and means. Batch norms that begin afresh have far less after one pass."""


class Lost(NamedTuple):
    """A tensor that was not restored."""

    rank: Process
    """One on which it was not."""
    distance: float | None = None
    """From the saved one, as a share of the norm. None if it is not there at all."""
    is_misplaced: bool = False
    """Whether it has the saved norm, or another tensor's saved values."""


@dataclass
class Differences:
    weights: set[str] = field(default_factory=set)
    """The names of the weights that training had changed, and that were compared."""
    lost_weights: dict[str, Lost] = field(default_factory=dict)
    state: set[str] = field(default_factory=set)
    """The compared tensors of optimizer state, as in `exp_avg of head.weight`."""
    lost_state: dict[str, Lost] = field(default_factory=dict)
    rounded: set[str] = field(default_factory=set)
    """The tensors that came back in lower precision."""
    doubtful: set[str] = field(default_factory=set)
    """The weights that came back with other values, in a way that may be meant."""
    seen: set[str] = field(default_factory=set)
    """The weights that were read both at the save and as restored."""


class _Tensors(NamedTuple):
    """Fingerprints of one rank's pieces, or of whole tensors."""

    weights: dict[str, Whole]
    optimizer: dict[str, Whole]


def _are_same(one: Whole | None, other: Whole | None, share: float = _SAME) -> bool:
    return one is not None and other is not None and (one == other or distance(one, other) <= share)


def which_save(unbroken: Process, resumed: Process | None, trial: Trial, resumed_from: int) -> int | None:
    """Return after how many updates the trial's checkpoint was saved, or None if the probe missed it.

    The restored weights tell first, since a trainer may rename a file, or choose another of its checkpoints.
    """
    saves = [state for state in states_of(unbroken) if state.record.updates]
    expected = _save_that_wrote(unbroken, trial, resumed_from)
    trained = [name for name in unbroken.moved if unbroken.tensor_info[name].optimizer is not None]
    if resumed and trained and (restored := first_state(resumed)):
        for saved in sorted(saves, key=lambda state: state.record.updates != expected):
            compared = [name for name in trained if name in saved.weights]
            if compared and all(
                _are_same(restored.weights.get(name), saved.weights[name]) for name in compared
            ):
                return saved.record.updates
    return expected if any(state.record.updates == expected for state in saves) else None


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
    first_ranks = states_after(unbroken[0], updates)
    for rank in resumed:
        before, restored = by_rank.get(rank.rank), first_state(rank)
        if before is None or restored is None:
            continue
        # Under DDP one rank saves for all that hold the same tensors.
        if not (saves := states_after(before, updates) or first_ranks):
            continue
        saver = saves[0].rank
        names = restored.weights.keys() if saver is before else _copies_in_common(before, saver)
        initial = first_state(saver) or State(saver, saver.initial_weights)
        comparison = _Comparison(found, rank, _Tensors(restored.weights, restored.optimizer), restored.coarse)
        comparison.compare([_Tensors(each.weights, each.optimizer) for each in saves], initial.weights, names)
    return found


def compare_resharded(unbroken: list[Process], resumed: list[Process], updates: int) -> Differences:
    """Compare whole tensors, since the shards are cut differently."""
    restored = [state for rank in resumed if (state := first_state(rank))]
    saved = _added_up(each[-1] for rank in unbroken if (each := states_after(rank, updates)))
    initial, now = _added_up(filter(None, map(first_state, unbroken))), _added_up(restored)
    names = [name for name, whole in saved.weights.items() if whole.shape and name in now.weights]
    # A vocabulary may be padded to another size at another shape.
    names = [name for name in names if saved.weights[name].size == now.weights[name].size]
    found, coarse = Differences(), {name for state in restored for name in state.coarse}
    if restored:
        _Comparison(found, restored[0].rank, now, coarse, _SAME_RESHARDED).compare(
            [saved], initial.weights, set(names)
        )
    return found


def _added_up(states: Iterable[State]) -> _Tensors:
    records = [state.record for state in states if isinstance(state.record, TrainerState)]
    from seatrial.checks.traces.adding import add_up  # it needs numpy

    return _Tensors(add_up(each.weights for each in records), add_up(each.optimizer for each in records))


def _copies_in_common(rank: Process, saver: Process) -> set[str]:
    own, savers = rank.by_name(rank.initial_weights.sums), saver.by_name(saver.initial_weights.sums)
    alike = (name for name, checksum in savers.items() if own.get(name) == checksum)
    return {name for name in alike if not (saver.tensor_info[name].shard or saver.starts_constant(name))}


@dataclass(frozen=True)
class _Comparison:
    """Adds to `found` how the restored tensors differ from the saved ones."""

    found: Differences
    rank: Process
    restored: _Tensors
    coarse: set[str]
    share: float = _SAME
    """Of the norm, within which two tensors are the same."""

    def compare(self, saves: list[_Tensors], initial: dict[str, Whole], names: Collection[str]) -> None:
        """`saves` are the moments of one save, of which any may be what it wrote."""
        for name in saves[-1].weights:
            if name in names and name in self.restored.weights:
                self._compare_weight(name, [each.weights for each in saves], initial.get(name))
        for label, saved in saves[-1].optimizer.items():
            name = label.partition(" of ")[2]
            if name in names and name in self.restored.weights and saved.norm and self._is_held(name):
                self._compare_state(label, [each.optimizer for each in saves])

    def _is_held(self, name: str) -> bool:
        """ZeRO shows its optimizer one group at a time, so the others were not seen as restored."""
        info = self.rank.tensor_info.get(name)
        return info is None or info.optimizer is not None

    def _compare_weight(self, name: str, saves: list[dict[str, Whole]], initial: Whole | None) -> None:
        found, now, saved = self.found, self.restored.weights[name], saves[-1][name]
        found.seen.add(name)
        if _are_same(initial, saved, self.share):  # a weight that training left unchanged needs no restoring
            return
        found.weights.add(name)
        if any(_are_same(now, each.get(name), self.share) for each in saves):
            return
        is_nearly_saved = initial and separation(now, saved) <= _NEARLY_RESTORED * separation(initial, saved)
        info = self.rank.tensor_info.get(name)
        if _are_same(now, initial, self.share):
            found.lost_weights.setdefault(name, Lost(self.rank, distance(now, saved)))
        elif self._is_rounded(name, now, saved):
            found.rounded.add(name)
        # A frozen copy that follows the model, such as a target network, may be made afresh from it.
        elif is_nearly_saved or (info and info.frozen):
            found.doubtful.add(name)
        else:
            found.lost_weights.setdefault(name, self._lost(now, saved, saves[-1]))

    def _compare_state(self, label: str, saves: list[dict[str, Whole]]) -> None:
        found, now, saved = self.found, self.restored.optimizer.get(label), saves[-1][label]
        found.state.add(label)
        if now is None:
            found.lost_state.setdefault(label, Lost(self.rank))
        elif any(_are_same(now, each.get(label), self.share) for each in saves):
            return
        elif self._is_rounded(label, now, saved):
            found.rounded.add(label)
        elif label not in found.lost_state:
            found.lost_state[label] = self._lost(now, saved, saves[-1])

    def _is_rounded(self, name: str, now: Whole, saved: Whole) -> bool:
        """A single number is a count, which a cast leaves as it is."""
        is_near = separation(now, saved) <= max(_ROUNDED * saved.norm, _TINY_NORM)
        return is_near and name in self.coarse and now.size != 1

    def _lost(self, now: Whole, saved: Whole, all_saved: dict[str, Whole]) -> Lost:
        keeps_its_norm = math.isclose(now.norm, saved.norm, rel_tol=_SAME_NORM)
        is_anothers = now.norm > 0 and now.size != 1 and now in all_saved.values()
        return Lost(self.rank, distance(now, saved), keeps_its_norm or is_anothers)


def lost_statistics(unbroken: Process, resumed: Process, updates: int) -> bool:
    """Tell whether the batch norms' running statistics began afresh.

    The probe reads them after a forward pass has changed them, so they can be compared only roughly.
    """
    saves, restored = states_after(unbroken, updates), first_state(resumed)
    saved = saves[0].record.statistics if saves else None
    now = restored.record.statistics if restored else None
    if saved is None or now is None:
        return False
    return now.batches < _STATISTICS_KEPT * saved.batches and now.means < _STATISTICS_KEPT * saved.means
