"""When to stop a training that has not failed: its evidence is complete, its time is up, or it hangs."""

from dataclasses import dataclass

from seatrial.job.progress import Decision, TrainerProgress
from seatrial.plan.checks import STEPS_AFTER_RESUME

_LATER_STEPS_GRACE_SECONDS = 5
_MOST_OF_THE_TIME_LEFT = 0.25
"""The wait for an exit takes at most this share of the time that is left for the further starts."""


@dataclass
class SaveStatus:
    """What the trainer's checkpoints mean for stopping it."""

    complete: int = 0
    """How many checkpoints of trained state were seen whole."""
    in_progress: bool = False
    parts_to_come: bool = False
    """Whether another rank's part of the newest is still being written."""
    last_is_done: bool = True
    """Whether the save at the trainer's last step is done."""
    lacks_later_steps: bool = False
    """Whether the resume trial needs more steps after the first save, to compare its own with."""


class StopRules:
    """Times are seconds on the monotonic clock."""

    def __init__(self, progress: TrainerProgress, deadline: float) -> None:
        self.progress, self.spec, self.deadline = progress, progress.spec, deadline
        self.saves = SaveStatus()
        self._evidence_at: float | None = None

    @property
    def has_evidence(self) -> bool:
        """Whether the floor is reached and a checkpoint is complete."""
        return self.progress.at_floor and self.saves.complete > 0

    def decide(self, now: float) -> Decision | None:
        step, silence = self.progress.step, now - self.progress.progressed_at
        if self.has_evidence and self._may_stop_with_evidence(now):
            return Decision("evidence", f"{step} iterations and a complete checkpoint")
        if now >= self.deadline:
            return Decision("wall_clock", "the time limit is near")
        if (self.spec.supervisor.watchdog.enabled or self.has_evidence) and silence > self.patience():
            return Decision("hang", f"no new step for {silence:.0f} s after step {step}")
        return None

    def patience(self) -> float:
        """Return the seconds without a new step that make a hang."""
        rules, progress = self.spec.supervisor.watchdog, self.progress
        if progress.step_seconds is None:
            return rules.first_step
        # A trainer may begin to log less often, so allow for the recipe's longest silence too.
        longest_silence = 2 * self.spec.silent_steps * progress.step_seconds
        seconds = max(rules.at_least, rules.factor * progress.longest_pause, longest_silence)
        # A run that saves only at its stop step has shown no pause for a checkpoint yet.
        if self.saves.in_progress or (progress.at_floor and not self.saves.complete):
            seconds += rules.checkpoint
        return seconds

    def _may_stop_with_evidence(self, now: float) -> bool:
        """Tell whether to stop now, or wait for a last save, a recovery from an overflow or a clean exit."""
        progress, saves = self.progress, self.saves
        goes_past_the_floor = progress.step > (progress.step_at_floor or progress.step)
        if saves.parts_to_come or not (saves.last_is_done or goes_past_the_floor):
            return False
        if progress.diagnosis.overflow_pending:
            return False
        self._evidence_at = self._evidence_at or now
        waited = now - self._evidence_at
        if progress.step == self.spec.stop_step:
            return waited >= self._seconds_to_exit(self.deadline - self._evidence_at)
        if saves.lacks_later_steps:
            return waited >= _LATER_STEPS_GRACE_SECONDS + (STEPS_AFTER_RESUME + 1) * (
                progress.step_seconds or 0
            )
        return True

    def _seconds_to_exit(self, seconds_left: float) -> float:
        """Return the time that a trainer which has saved its last step gets to end by itself."""
        seconds = min(self.spec.supervisor.exit_seconds, _MOST_OF_THE_TIME_LEFT * seconds_left)
        return seconds + self.spec.profiler_seconds
