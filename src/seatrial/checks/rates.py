"""The learning rates of a rank's parameter groups, for the `settings` check."""

import math
from collections import defaultdict
from itertools import combinations

from seatrial.checks.outcomes import failed, noted
from seatrial.probe.schema import Group, Groups
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult
from seatrial.text import counted, some

_COLLAPSED = 1e-6
"""Of the highest rate. A schedule that ends at 0 gets below this only in its very last steps."""
_FEWEST_UPDATES = 3
_SHARE_OF_THE_RUN = 0.1
"""A rate has collapsed if it stays so low for this share of the updates, and for `_FEWEST_UPDATES`."""
_SAME_RATIO = 1e-3
_LISTED_GROUPS = 8


def _courses(rank: Process) -> dict[int, dict[int, float]]:
    """Return for each group its rate by the number of updates before."""
    courses: dict[int, dict[int, float]] = defaultdict(dict)
    for before, rates in rank.learning_rates.items():
        for group, rate in enumerate(rates):
            if rate is not None:
                courses[group][before] = rate
    return courses


def _tensors_by_group(rank: Process) -> dict[int, list[str]]:
    names = defaultdict(list)
    for tensor in rank.tensor_info.values():
        if tensor.group is not None:
            names[tensor.group].append(tensor.master_of or tensor.name)
    return dict(sorted(names.items()))


def _groups(rank: Process) -> dict[int, Group]:
    """Return those that train a tensor. A container of optimizers lists its members' groups once more."""
    record, used = rank.first(Groups), _tensors_by_group(rank)
    return {number: group for number, group in enumerate(record.groups if record else []) if number in used}


def _collapsed_from(course: dict[int, float], updates: int) -> int | None:
    """Return the number of updates after which a rate stays collapsed."""
    limit = _COLLAPSED * max(course.values())
    last_alive = max(before for before, rate in course.items() if rate >= limit)
    since = min((before for before in course if before > last_alive), default=updates)
    return since if updates - since >= max(_FEWEST_UPDATES, _SHARE_OF_THE_RUN * updates) else None


def collapse(rank: Process, extends_a_run: bool) -> CheckResult | None:
    used = _groups(rank)
    courses = {
        group: each for group, each in _courses(rank).items() if group in used and max(each.values()) > 0
    }
    since = {group: at for group, each in courses.items() if (at := _collapsed_from(each, rank.updates))}
    if not since:
        return None
    group = max(since, key=since.__getitem__)
    rates = list(courses[group].values())
    fall = (
        f"falls from {max(rates):.3g} to {rates[-1]:.3g}, and is under a millionth of its peak "
        f"from update {since[group] + 1} of {rank.updates} on."
    )
    if len(since) < len(courses):
        names = some(_tensors_by_group(rank)[group], 1, "tensor")
        return noted(f"The learning rate of {names} {fall} Others go on learning.")
    # A run that is extended may go past the end of its schedule.
    if extends_a_run:
        return noted(f"The learning rate {fall}")
    hint = "Is the schedule too short, stepped too often, or applied to the current rate?"
    return failed("no_update", f"The learning rate {fall} {hint}")


def lost_ratio(rank: Process) -> CheckResult | None:
    """Find two groups that were made with different rates, and keep another ratio throughout."""
    courses, names = _courses(rank), _tensors_by_group(rank)
    for (one, first), (other, second) in combinations(_groups(rank).items(), 2):
        if first.optimizer != second.optimizer or not (first.built_rate and second.built_rate):
            continue
        built, kept = second.built_rate / first.built_rate, _steady_ratio(courses[other], courses[one])
        # A warm-up may start all groups from one rate, and move only once in an epoch.
        is_scheduled = len(set(courses[one].values())) > 1 or first.built_rate in courses[one].values()
        if (
            kept
            and is_scheduled
            and not any(math.isclose(built, each, rel_tol=_SAME_RATIO) for each in (1, kept))
        ):
            return noted(
                f"The learning rate of {some(names[other], 1, 'tensor')} was set to {built:.3g} times "
                f"that of {some(names[one], 1, 'tensor')}, and is {kept:.3g} times that at every update. "
                "Does the schedule keep each group's own rate?"
            )
    return None


def _steady_ratio(course: dict[int, float], base: dict[int, float]) -> float | None:
    ratios = [rate / base[before] for before, rate in course.items() if base.get(before)]
    is_steady = len(ratios) >= _FEWEST_UPDATES and math.isclose(min(ratios), max(ratios), rel_tol=_SAME_RATIO)
    return ratios[0] if is_steady else None


def table(rank: Process) -> list[str]:
    """Return a sentence for each group, with its highest rate and its weight decay."""
    courses, names, rows = _courses(rank), _tensors_by_group(rank), []
    for number, group in _groups(rank).items():
        rate = f"rate up to {max(courses[number].values()):.3g}" if courses[number] else "no rate"
        decay = f"decay {group.decay:g}" if group.decay else "no decay"
        rows.append(f"Group {number} ({some(names[number], 2, 'tensor')}): {rate}, {decay}.")
    if len(rows) > _LISTED_GROUPS:
        return [*rows[:_LISTED_GROUPS], f"There are {counted(len(rows), 'group')} in all."]
    return rows
