"""What the probe's records show of the ranks themselves: who was absent, who stopped, and who was slow."""

import statistics
import time
from itertools import pairwise

from seatrial.job.stopping import Watch
from seatrial.runs.markers import Problem
from seatrial.runs.probe import Process, training_ranks
from seatrial.runs.spec import Spec

_STRAGGLER = 0.25
"""The share of a step by which a rank must be behind its peers."""
_OWN_TIMES = {"loading": "waits for its batch", "own": "takes", "own_gpu": "takes on its GPU"}


def rank_problem(spec: Spec, processes: list[Process], watch: Watch) -> Problem | None:
    """Find a rank that did not train to the end, although the log shows that the run did."""
    ranks, world = training_ranks(processes), spec.run.shape.gpus
    # A driver's workers form groups of their own, and not every one of them trains.
    if spec.kind == "driver" or world == 1:
        return None
    if ranks and ranks[0].world != world and "several_devices" not in ranks[0].traits:
        return _absent(
            f"the trainer ran with a world of {ranks[0].world}, not {world}",
            ranks[0].world if ranks[0].world < world else None,
        )
    started: dict[int, list[Process]] = {}
    for process in (each for each in processes if each.events["start"]):
        started.setdefault(process.rank, []).append(process)
    present = {*started, *(rank.rank for rank in ranks)}
    if (
        started
        and not (ranks and "several_devices" in ranks[0].traits)
        and (absent := set(range(world)) - present)
    ):
        return _absent(
            f"only {world - len(absent)} of {world} ranks started; the first absent is rank {min(absent)}",
            min(absent),
        )
    if ranks and not any(rank.traits & {"uneven_inputs", "cuda_graphs"} for rank in ranks):
        return _fell_behind(ranks) or _left_early(
            {number: each for number, each in started.items() if number not in {rank.rank for rank in ranks}},
            started,
            watch,
            untrained=True,
        )
    return None if ranks else _left_early(started, started, watch, untrained=False)


def _absent(message: str, rank: int | None) -> Problem:
    return Problem(cause="wrong_world_size", message=message, rank=rank)


def _progress(rank: Process) -> int:
    return rank.updates or rank.backwards


def _fell_behind(ranks: list[Process]) -> Problem | None:
    if any(rank.updates for rank in ranks) != all(rank.updates for rank in ranks):
        return None  # the updates check speaks of a rank that never steps
    slowest, leader = min(ranks, key=_progress), max(ranks, key=_progress)
    done, most = _progress(slowest), _progress(leader)
    last = max(events[-1]["time"] for kind, events in slowest.events.items() if events and kind != "exit")
    stopped = bool(slowest.events["exit"]) or time.time() - last > 3
    # Late in a long run the counts are written only once a second.
    if (
        not stopped
        or most - done < max(2, 0.1 * most * (most > 200))
        or slowest.backwards >= leader.backwards
    ):
        return None
    how = "exited" if slowest.events["exit"] else "stopped"
    message = f"rank {slowest.rank} {how} after step {done}, while rank {leader.rank} went on to step {most}"
    return Problem(cause="rank_exited", message=message, rank=slowest.rank, node=slowest.node)


def _lifetime(processes: list[Process]) -> tuple[float, float]:
    """Return when the last of a rank's processes exited, and for how long the rank had run by then."""
    end = max(each.events["exit"][0]["time"] if each.events["exit"] else time.time() for each in processes)
    return end, end - min(each.events["start"][0]["time"] for each in processes)


def _left_early(
    candidates: dict[int, list[Process]], every: dict[int, list[Process]], watch: Watch, untrained: bool
) -> Problem | None:
    """Find a rank that exited with much of the run to come. Ranks that are not in step differ a little."""
    longest = max((_lifetime(each)[1] for each in every.values()), default=0)
    for rank, processes in sorted(candidates.items()):
        ended, lasted = _lifetime(processes)
        if not all(each.events["exit"] for each in processes):
            continue
        reached, first = watch.step_at(ended + 0.15), watch.spec.resumed_from
        early = watch.step - reached >= max(2, (watch.step - first) / 4) and lasted < min(
            0.7 * longest, longest - 0.4
        )
        if (
            untrained
            and (early or any(each.events["optimizer"] for each in processes) or lasted < 0.7 * longest)
        ) or (early and reached <= first):
            return _absent(f"rank {rank} exited before it made a step", rank)
        if early:
            message = (
                f"rank {rank} exited at about step {reached}, while the run went on to step {watch.step}"
            )
            return Problem(cause="rank_exited", message=message, rank=rank, node=processes[0].node)
    return None


def steps_problem(spec: Spec, processes: list[Process], watch: Watch) -> Problem | None:
    """Find a step counter that has reached the floor with too few steps behind it."""
    claimed = watch.step - spec.resumed_from
    needed = min(claimed, spec.run.floor - spec.resumed_from)
    if ranks := training_ranks(processes):
        made = max(max(rank.backwards, rank.updates) for rank in ranks)
        if made + 1 >= 0.9 * needed or any("cuda_graphs" in rank.traits for rank in ranks):
            return None
        message = f"the log counts {claimed} steps, but the trainer made only {made} backward passes"
    elif (jump := watch.jump) and claimed - (jump[1] - jump[0] - 1) < needed:
        message = (
            f"the step counter jumped from {jump[0]} to {jump[1]}, with no sign of the steps between; "
            "if the trainer logs that rarely, raise `launch.silent_steps` in the recipe"
        )
    else:
        return None
    return Problem(cause="too_few_iterations", message=message)


def straggler(processes: list[Process]) -> str | None:
    """Name a rank that its peers wait for at nearly every step, in a sentence."""
    ranks = training_ranks(processes)
    if (
        len(ranks) < 2
        or len(ranks[0].events["update"]) < 6
        or any(set(rank.tensors) != set(ranks[0].tensors) for rank in ranks)
    ):
        return None
    stamps = [each["time"] for each in ranks[0].events["update"][:200]]
    step = statistics.median(later - earlier for earlier, later in pairwise(stamps[1:]))
    for kind, verb in _OWN_TIMES.items():
        times = [
            {each["updates"]: each[kind] for each in rank.events["update"][2:] if kind in each}
            for rank in ranks
        ]
        if len(shared := set.intersection(*map(set, times))) < 4:
            continue
        slow = max(range(len(ranks)), key=lambda index: statistics.median(times[index].values()))
        leads = [
            times[slow][n] - statistics.median(each[n] for each in times if each is not times[slow])
            for n in shared
        ]
        if sum(lead > max(_STRAGGLER * step, 0.02) for lead in leads) >= 0.8 * len(leads):
            rank = ranks[slow]
            return (
                f"Straggler: rank {rank.rank} on {rank.node} {verb} {statistics.median(leads):.2g} s "
                "longer than its peers "
                f"in a step of {step:.2g} s. Unless that rank has more work, the cluster is to blame: "
                "check that node."
            )
    return None
