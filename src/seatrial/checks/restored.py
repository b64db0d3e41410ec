"""Comparing the state with which a trainer resumed with the state that the unbroken run saved."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from seatrial.checks.precision import rounded
from seatrial.runs.probe import Event, Process
from seatrial.runs.trials import Trial

_CLOCK_SLACK = 2


class Value(NamedTuple):
    checksum: int
    norm: float
    samples: list[float]


def values_in(rank: Process, summary: Event) -> dict[str, Value]:
    columns: list[dict[str, Any]] = [rank.by_name(summary.get(key)) for key in ("sums", "norms", "samples")]
    return {name: Value(*(column[name] for column in columns)) for name in columns[2]}


def restored_state(rank: Process) -> Event | None:
    return next((each for each in rank.events["weights"] if "state" in each and not each["updates"]), None)


def saved_states(rank: Process, updates: int) -> list[Event]:
    """Return the state at the save and, if the run went on, just before its next update."""
    return [each for each in rank.events["weights"] if "state" in each and each["updates"] == updates]


def which_save(unbroken: Process, resumed: Process | None, trial: Trial, resumed_from: int) -> int | None:
    """Return after how many updates the trial's checkpoint was saved, or None if the probe missed it."""
    seen = sorted({each["updates"] for each in unbroken.events["weights"] if "state" in each} - {0})
    saves = [each for each in unbroken.events["save"] if each["updates"]]
    before = [each["updates"] for each in saves if each["time"] <= trial.written_ns / 1e9 + 0.02]
    named = (trial.step or 0) - resumed_from
    near = [each["updates"] for each in saves if abs(each["time"] - trial.written_ns / 1e9) < _CLOCK_SLACK]
    expected = named if named in near or named in before[-1:] else next(iter(before[-1:] or near), None)
    # A trainer may choose another of its own checkpoints.
    restored = resumed and restored_state(resumed)
    if resumed and restored:
        mine = resumed.by_name(restored["sums"])
        for updates in sorted(seen, key=lambda updates: updates != expected):
            for theirs in (unbroken.by_name(each["sums"]) for each in saved_states(unbroken, updates)):
                trained = [name for name in unbroken.moved if "optimizer" in unbroken.tensors[name]]
                if trained and all(mine.get(name) == theirs.get(name) for name in trained):
                    return int(updates)
    return expected if expected in seen else None


@dataclass
class Differences:
    compared: set[str] = field(default_factory=set)
    lost: dict[str, Process] = field(default_factory=dict)
    """Weights that were not restored, each with a rank on which it was not."""
    state_compared: set[str] = field(default_factory=set)
    state_lost: dict[str, Process] = field(default_factory=dict)
    rounded: set[str] = field(default_factory=set)
    doubtful: set[str] = field(default_factory=set)


def _distance(one: Value, other: Value) -> float:
    return math.dist([one.norm, *one.samples], [other.norm, *other.samples])


def _is_rounded(now: Value, saved: Value) -> bool:
    pairs = list(zip(now.samples, saved.samples, strict=True))
    kinds = ("bfloat16", "float16")
    close = math.isclose(now.norm, saved.norm, rel_tol=0.01, abs_tol=1e-6)
    return close and any(all(rounded(a, "float32") == rounded(b, kind) for a, b in pairs) for kind in kinds)


def _same(now: Value | None, saved: Value) -> bool:
    return (
        now is not None
        and now.checksum == saved.checksum
        and math.isclose(now.norm, saved.norm, rel_tol=1e-3)
    )


def compare_states(unbroken: list[Process], resumed: list[Process], updates: int) -> Differences:
    found, by_rank = Differences(), {rank.rank: rank for rank in unbroken}
    for rank in resumed:
        before, restored = by_rank.get(rank.rank), restored_state(rank)
        if before is None or restored is None:
            continue
        # Under DDP one rank saves for all that hold the same tensors.
        saver = before if saved_states(before, updates) else unbroken[0]
        mine, theirs = before.by_name(before.start.get("sums")), saver.by_name(saver.start.get("sums"))
        shared = {
            name
            for name in saver.tensors
            if saver is before
            or (
                mine.get(name, 0) == theirs.get(name, 1)
                and not (saver.tensors[name].get("shard") or saver.starts_constant(name))
            )
        }
        _compare_weights(found, rank, restored, saver, saved_states(saver, updates), shared)
        # ZeRO-3 shows its optimizer one group at a time, so the others were not seen as restored.
        seen = shared & set(rank.by_name(restored["sums"]))
        held = {name for name in seen if "optimizer" in rank.tensors[name]}
        _compare_optimizer(found, rank, restored, saver, saved_states(saver, updates), held)
    return found


def _compare_weights(
    found: Differences, rank: Process, restored: Event, saver: Process, saves: list[Event], names: set[str]
) -> None:
    now, start = values_in(rank, restored), values_in(saver, next(iter(saved_states(saver, 0)), saver.start))
    saved = [values_in(saver, each) for each in saves]
    for name, value in saved[-1].items() if saved else ():
        if name not in names or name not in now or name not in saver.moved:
            continue
        found.compared.add(name)
        if any(name in each and _same(now[name], each[name]) for each in saved):
            continue
        first = start.get(name)
        if first and _same(now[name], first) and not _same(value, first):
            found.lost.setdefault(name, rank)
        elif _is_rounded(now[name], value):
            found.rounded.add(name)
        # A copy that follows the model, such as a target network, may be made afresh from it.
        elif saver.tensors[name].get("frozen") or (
            first and _distance(now[name], value) <= 0.1 * _distance(first, value)
        ):
            found.doubtful.add(name)
        else:
            found.lost.setdefault(name, rank)


def _compare_optimizer(
    found: Differences, rank: Process, restored: Event, saver: Process, saves: list[Event], names: set[str]
) -> None:
    for kind, summary in saves[-1]["state"].items() if saves else ():
        now = values_in(rank, restored["state"].get(kind, {}))
        saved = [values_in(saver, each["state"].get(kind, {})) for each in saves]
        for name, value in values_in(saver, summary).items():
            if name not in names or not value.norm:
                continue
            found.state_compared.add(f"{kind} of {name}")
            if any(name in each and _same(now.get(name), each[name]) for each in saved):
                continue
            if name in now and _is_rounded(now[name], value):
                found.rounded.add(f"{kind} of {name}")
            else:
                found.state_lost.setdefault(f"{kind} of {name}", rank)


def lost_statistics(unbroken: Process, resumed: Process, updates: int) -> bool:
    """Tell whether the batch norms began afresh. They are seen after a pass, so no value is as saved."""
    saved = next(iter(saved_states(unbroken, updates)), {}).get("statistics")
    now = (restored_state(resumed) or {}).get("statistics")
    return bool(saved and now and all(now[key] < 0.6 * saved[key] for key in ("batches", "means")))


def compare_resharded(unbroken: list[Process], resumed: list[Process], updates: int) -> Differences:
    """Compare each tensor's norm over all ranks, since the shards themselves are cut differently."""
    saved = _whole_norms([(rank, each[-1]) for rank in unbroken if (each := saved_states(rank, updates))])
    now = _whole_norms([(rank, state) for rank in resumed if (state := restored_state(rank))])
    start = _whole_norms([(rank, each[-1]) for rank in unbroken if (each := saved_states(rank, 0))])
    found = Differences()
    for (kind, name), norm in saved.items():
        if ("", name) not in now or not norm or not any(name in rank.moved for rank in unbroken):
            continue
        other = now.get((kind, name), 0)
        if kind:
            found.state_compared.add(f"{kind} of {name}")
            if not math.isclose(other, norm, rel_tol=0.01):
                found.state_lost[f"{kind} of {name}"] = resumed[0]
        elif abs(change := norm - start.get((kind, name), 0)) > 1e-4 * norm:
            found.compared.add(name)
            if abs(other - norm) > 0.5 * abs(change):
                found.lost[name] = resumed[0]
    return found


def _whole_norms(states: list[tuple[Process, Event]]) -> dict[tuple[str, str], float]:
    parts: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)
    for rank, state in states:
        for kind, summary in {"": state, **state["state"]}.items():
            for name, value in values_in(rank, summary).items():
                if "root" in rank.tensors[name]:
                    layout = None if kind == "step" else rank.tensors[name].get("copies")
                    parts[kind, name][value.checksum if layout is None else layout] = value.norm
    return {key: math.hypot(*norms.values()) for key, norms in parts.items()}
