"""Whether every rank trained as far as the log says, by the probe's records."""

import time
from collections import defaultdict

from seatrial.job.progress import TrainerProgress
from seatrial.probe import schema
from seatrial.runs.attempt import Attempt
from seatrial.runs.markers import Problem
from seatrial.runs.probe import Process, read_ranks, training_ranks

_SILENT_SECONDS = 3
"""A rank that has written no record for this long has stopped. A busy one writes at least once a second."""
_LEAST_STEPS_BEHIND = 2
"""Our own stop can come between two ranks' records of the same step."""

# Beyond this many steps the counts are written only once a second, so they may lag by this share.
_EXACTLY_COUNTED_STEPS = 200
_COUNT_LAG_SHARE = 0.1

# Ranks that do not communicate end at slightly different times. So a rank exited early only if it missed this
# share of the steps, and its lifetime was both under this share of the longest and this much shorter.
_MISSED_STEPS_SHARE = 0.25
_SHORT_LIFE_SHARE = 0.7
_SHORTER_LIFE_SECONDS = 0.4
_LOG_DELAY_SECONDS = 0.15
"""How long after a step its line may be read."""

ProcessesByRank = dict[int, list[Process]]


def first_rank_of(attempt: Attempt) -> Process | None:
    """Return the probe's records of the first rank that trains, if there are any yet."""
    return next(iter(read_ranks(attempt.probe, first_only=True)), None)


def rank_problem(processes: list[Process], progress: TrainerProgress) -> Problem | None:
    """Find a rank that did not train to the end, although the log shows that the run did."""
    spec, trained = progress.spec, training_ranks(processes)
    # A driver's workers form groups of their own, and not every one of them trains.
    if spec.kind == "driver" or spec.run.shape.gpus == 1:
        return None
    started: ProcessesByRank = defaultdict(list)
    for process in processes:
        if process.all(schema.RankStarted):
            started[process.rank].append(process)
    if problem := _wrong_world(spec.run.shape.gpus, trained, started):
        return problem
    if any(rank.traits & {"uneven_inputs", "cuda_graphs"} for rank in trained):
        return None
    return _fell_behind(trained) or _exited_early(trained, started, progress)


def _wrong_world(world: int, trained: list[Process], started: ProcessesByRank) -> Problem | None:
    if trained and "several_devices" in trained[0].traits:
        return None
    if trained and (found := trained[0].world) != world:
        first_absent = found if found < world else None
        return _wrong_world_size(f"the trainer ran with a world of {found}, not {world}", first_absent)
    absent = set(range(world)) - {*started, *(rank.rank for rank in trained)}
    if started and absent:
        message = (
            f"only {world - len(absent)} of {world} ranks started; the first absent is rank {min(absent)}"
        )
        return _wrong_world_size(message, min(absent))
    return None


def _wrong_world_size(message: str, rank: int | None) -> Problem:
    return Problem(cause="wrong_world_size", message=message, rank=rank)


def _steps_of(rank: Process) -> int:
    return rank.updates or rank.backwards


def _fell_behind(trained: list[Process]) -> Problem | None:
    """Find a rank that the probe saw training, and that stopped while another went on."""
    if len({bool(rank.updates) for rank in trained}) != 1:
        return None  # the updates check reports a rank that never steps
    slowest, leader = min(trained, key=_steps_of), max(trained, key=_steps_of)
    done, most = _steps_of(slowest), _steps_of(leader)
    has_exited = bool(slowest.all(schema.Exited))
    if not has_exited and time.time() - slowest.last_active <= _SILENT_SECONDS:
        return None
    least_behind = _COUNT_LAG_SHARE * most if most > _EXACTLY_COUNTED_STEPS else _LEAST_STEPS_BEHIND
    if most - done < least_behind or slowest.backwards >= leader.backwards:
        return None
    how = "exited" if has_exited else "stopped"
    message = f"rank {slowest.rank} {how} after step {done}, while rank {leader.rank} went on to step {most}"
    return Problem(cause="rank_exited", message=message, rank=slowest.rank, node=slowest.node)


def _end_of(processes: list[Process]) -> float:
    """Return when the last of a rank's processes exited, or the present time if one has not."""
    return max(ended.time if (ended := each.first(schema.Exited)) else time.time() for each in processes)


def _lifetime(processes: list[Process]) -> float:
    return _end_of(processes) - min(
        start.time for each in processes for start in each.all(schema.RankStarted)
    )


def _exited_early(
    trained: list[Process], started: ProcessesByRank, progress: TrainerProgress
) -> Problem | None:
    """Find a rank that the probe did not see training, and that exited with much of the run to come."""
    longest = max(map(_lifetime, started.values()), default=0)
    first_step = progress.spec.resumed_from
    least_missed = max(_LEAST_STEPS_BEHIND, _MISSED_STEPS_SHARE * (progress.step - first_step))
    for rank in sorted(started.keys() - {each.rank for each in trained}):
        processes = started[rank]
        if not all(each.all(schema.Exited) for each in processes):
            continue
        reached, lifetime = progress.step_at(_end_of(processes) + _LOG_DELAY_SECONDS), _lifetime(processes)
        is_short_lived = lifetime < _SHORT_LIFE_SHARE * longest
        is_early = (
            is_short_lived
            and lifetime < longest - _SHORTER_LIFE_SECONDS
            and progress.step - reached >= least_missed
        )
        # Where its peers were seen to train, a rank that made an optimizer was meant to train too.
        never_trained = trained and (
            is_short_lived or any(each.all(schema.OptimizerMade) for each in processes)
        )
        if never_trained or (is_early and reached <= first_step):
            return _wrong_world_size(f"rank {rank} exited before it made a step", rank)
        if is_early:
            message = (
                f"rank {rank} exited at about step {reached}, while the run went on to step {progress.step}"
            )
            return Problem(cause="rank_exited", message=message, rank=rank, node=processes[0].node)
    return None


def steps_problem(processes: list[Process], progress: TrainerProgress) -> Problem | None:
    """Find a step counter that has reached the floor with too few steps behind it."""
    spec = progress.spec
    claimed = progress.step - spec.resumed_from
    needed = min(claimed, spec.run.floor - spec.resumed_from)
    if trained := training_ranks(processes):
        made = max(max(rank.backwards, rank.updates) for rank in trained)
        is_enough = made + 1 >= (1 - _COUNT_LAG_SHARE) * needed
        if is_enough or any("cuda_graphs" in rank.traits for rank in trained):
            return None
        message = f"the log counts {claimed} steps, but the trainer made only {made} backward passes"
        return Problem(cause="too_few_iterations", message=message)
    if jump := progress.counter_jump():
        before, after = jump
        if claimed - (after - before - 1) < needed:
            message = (
                f"the step counter jumped from {before} to {after}, with no sign of the steps between; "
                "if the trainer logs that rarely, raise `launch.silent_steps` in the recipe"
            )
            return Problem(cause="too_few_iterations", message=message)
    return None
