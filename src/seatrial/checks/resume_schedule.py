"""Whether a resumed trainer goes on with its schedule of learning rates."""

import math

from seatrial.checks.precision import overflowed
from seatrial.checks.resume_trial import LearningRates, ResumeTrial
from seatrial.checks.trainer_states import first_state, states_after
from seatrial.plan.checks import STEPS_AFTER_RESUME
from seatrial.probe.schema import Gradients

_SAME_VALUE = 1e-4
"""A share of a learning rate, which allows for a formula evaluated in another way."""
_LIKE_THE_START, _LIKE_THE_SAVE = 0.3, 0.35
"""Shares of the learning rate. A later stop step stretches a schedule, so only its rough place compares."""
_DECAYED = 1e-3
"""A share of the highest learning rate. A schedule that has come down to this is at its end."""
_SHOWN_GROUPS = 8


def ran_past_its_schedule(resumed: ResumeTrial) -> bool:
    """Tell whether we asked for steps beyond the end of a schedule of fixed length, such as OneCycleLR."""
    restored = first_state(resumed.ranks[0])
    if resumed.has_same_schedule or restored is None or not restored.record.schedulers:
        return False
    if restored.record.schedule_ended is not None:
        return restored.record.schedule_ended
    rates = [max(filter(None, groups), default=0) for groups in resumed.unbroken[0].learning_rates.values()]
    return bool(rates) and rates[-1] < _DECAYED * max(rates)


def _are_close(one: LearningRates, other: LearningRates, share: float) -> bool:
    known = [(a, b) for a, b in zip(one, other, strict=False) if a is not None and b is not None]
    return all(math.isclose(a, b, rel_tol=share, abs_tol=1e-15) for a, b in known)


def _shown(rates: LearningRates) -> str:
    return ", ".join(dict.fromkeys(f"{rate:.4g}" for rate in rates[:_SHOWN_GROUPS] if rate is not None))


def wrong_learning_rate(resumed: ResumeTrial) -> str | None:
    # A loss scale that starts again skips other steps than the unbroken run did.
    if any(map(overflowed, resumed.ranks[0].all(Gradients))):
        return None
    for update, mine, theirs in resumed.next_learning_rates:
        groups = zip(mine, theirs, strict=False)
        if unlike := [(a, b) for a, b in groups if not _are_close([a], [b], _SAME_VALUE)]:
            found = f"the learning rate of update {update} is {_shown([a for a, _ in unlike])}"
            return f"{found}, where the unbroken run had {_shown([b for _, b in unlike])}"
    return None


def schedule_restarts(resumed: ResumeTrial) -> str | None:
    """With a later stop step the schedule is another one, but it must not begin again."""
    if resumed.next_learning_rates or resumed.run_resumed_from is not None:
        return None
    at, restored = resumed.saved_after, first_state(resumed.ranks[0])
    mine, theirs = resumed.ranks[0].learning_rates, resumed.unbroken[0].learning_rates
    saves = states_after(resumed.unbroken[0], at)
    scheduler_steps = saves[-1].record.schedulers if saves else []
    at_save = theirs.get(at - 1)
    if not at_save or (scheduler_steps and restored and scheduler_steps == restored.record.schedulers):
        return None
    # The run's last two updates before the save are too near it to stand for its start.
    early = [
        (mine[n], theirs[n]) for n in range(min(STEPS_AFTER_RESUME, at - 2)) if n in mine and n in theirs
    ]
    as_at_start = [new for new, old in early if _are_close(new, old, _LIKE_THE_START)]
    went_back = [rates for rates in as_at_start if not _are_close(rates, at_save, _LIKE_THE_SAVE)]
    # A scheduler that has lost its step count is proof. Without a scheduler, the learning rate must also
    # rise or fall as it did at the run's start.
    repeats_the_start = len(as_at_start) == len(early) and _move_alike(early)
    if went_back and (scheduler_steps or repeats_the_start):
        found = f"the learning rate is {_shown(went_back[0])}, as at the run's start"
        return f"{found}, although it had come to {_shown(at_save)}"
    return None


def _move_alike(pairs: list[tuple[LearningRates, LearningRates]]) -> bool:
    """Tell whether both first groups' learning rates rise from one update to the next, or both fall."""
    if len(pairs) < 2:
        return False
    (resumed_first, unbroken_first), (resumed_second, unbroken_second) = pairs[:2]
    resumed_change = (resumed_second[0] or 0) - (resumed_first[0] or 0)
    unbroken_change = (unbroken_second[0] or 0) - (unbroken_first[0] or 0)
    return resumed_change * unbroken_change > 0
