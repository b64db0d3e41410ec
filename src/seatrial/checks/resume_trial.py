"""One resume trial, beside the training from whose checkpoint it started."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from seatrial.checks.restored import Differences, compare_resharded, compare_states, which_save
from seatrial.checks.traces.comparison import TraceComparison
from seatrial.plan.checks import STEPS_AFTER_RESUME
from seatrial.probe.schema import Weights
from seatrial.runs.probe import Process
from seatrial.runs.trials import Trial
from seatrial.runs.verdict import Judgement
from seatrial.text import counted

LearningRates = list[float | None]
"""The learning rate of each parameter group."""

UNBROKEN = "the unbroken run"


class LearningRatePair(NamedTuple):
    update: int
    resumed: LearningRates
    unbroken: LearningRates


@dataclass(frozen=True)
class ResumeTrial:
    """One resume trial, beside the unbroken run. For a second resume, the first trial stands for that run."""

    trial: Trial
    ranks: list[Process]
    unbroken: list[Process]
    first_step_of_run: int | None = None
    run_resumed_from: int | None = None
    """The step from which the run itself was extended, if it was."""
    crash: Judgement | None = None
    """The diagnosis of the trial's logs, if it crashed or hung."""
    comparison: TraceComparison | None = None
    """Of its first updates with those that the unbroken run made after the save, if both were traced."""

    @cached_property
    def saved_after(self) -> int:
        """The updates that the unbroken run had made at the save, or 0 if the probe missed that save."""
        if not self.unbroken:
            return 0
        first = next(iter(self.ranks), None)
        return which_save(self.unbroken[0], first, self.trial, self.run_resumed_from or 0) or 0

    @property
    def _finished_loading(self) -> bool:
        """A trainer that died before its first step may not have come to restoring anything."""
        return self.trial.ending == "exited" or any(rank.backwards or rank.updates for rank in self.ranks)

    @cached_property
    def differences(self) -> Differences:
        if not (self.saved_after and self._finished_loading):
            return Differences()
        compare = compare_resharded if self.trial.kind == "resharded" else compare_states
        return compare(self.unbroken, self.ranks, self.saved_after)

    @property
    def loaded_optimizer(self) -> bool:
        return any("loaded" in rank.traits for rank in self.ranks)

    @property
    def counts_afresh(self) -> bool:
        """Tell whether its log begins where the run's did, although the checkpoint is from later."""
        began, logged = self.first_step_of_run, self.trial.first_step
        if began is None or logged is None:
            return False
        # A progress bar is first drawn at 0, and then jumps to where the trainer goes on.
        made = self.ranks[0].updates if self.ranks else None
        if made is not None and self.trial.last_step > max(self.saved_after, began + made):
            return False
        return logged <= began < max(self.saved_after, self.trial.step or 0)

    @property
    def ignored_checkpoint(self) -> bool:
        """Tell whether most weights are lost, with no other sign that the checkpoint was read."""
        found = self.differences
        if not found.weights:
            return self.counts_afresh
        kept_most_state = len(found.lost_state) < len(found.state) / 2
        counts_on = self.trial.first_step is not None and not self.counts_afresh and self.saved_after > 1
        if self.loaded_optimizer or kept_most_state or counts_on:
            return False
        return len(found.lost_weights) >= len(found.weights) / 2

    @property
    def reached_training(self) -> bool:
        """Tell whether the trainer came as far as training, with no sign that it ignored the checkpoint."""
        probed = self._finished_loading and any(rank.backwards or rank.all(Weights) for rank in self.ranks)
        return (probed or self.trial.first_step is not None) and not self.ignored_checkpoint

    @property
    def logs_later_steps(self) -> bool:
        began, logged = self.first_step_of_run, self.trial.first_step
        return began is not None and logged is not None and logged > began

    @property
    def went_on(self) -> bool:
        """Tell whether its state or its log shows that the trainer took up the checkpoint."""
        return self.reached_training and (bool(self.differences.weights) or self.logs_later_steps)

    @property
    def opening(self) -> str:
        """The words with which a message about this trial begins."""
        on = f" on {counted(self.trial.gpus, 'GPU')}" if self.trial.kind == "resharded" else ""
        again = " a second time," if self.trial.kind == "again" else ""
        return f"Resumed{again} from {self.trial.checkpoint}{on}"

    @property
    def has_same_schedule(self) -> bool:
        """Tell whether it has the run's own stop step and shape, so that it should make the same steps."""
        return self.trial.kind in ("unchanged", "again")

    @cached_property
    def next_learning_rates(self) -> list[LearningRatePair]:
        """The learning rates of the updates that both made after the save, under the same schedule."""
        if not (self.has_same_schedule and self.saved_after and self.ranks):
            return []
        mine, theirs, at = self.ranks[0].learning_rates, self.unbroken[0].learning_rates, self.saved_after
        both = [later for later in range(STEPS_AFTER_RESUME) if later in mine and at + later in theirs]
        return [LearningRatePair(at + later + 1, mine[later], theirs[at + later]) for later in both]
