"""Resume trials: which checkpoint the trainer is started from again, and with which stop step.

The first trial is from a checkpoint that the run went past, if there is one, since the run's own later steps
can then be compared. A trainer that does not take that one up has a second chance from its newest, as
`retry --extend` would start it. One that has kept its place in the data is resumed once more, from what it
saved in the trial. The `resume` check judges the trials later, outside the allocation.
"""

import shutil
import time
from functools import partial
from pathlib import Path

from seatrial import owned
from seatrial.job.further_start import (
    HUNG_START_UP_FACTOR,
    FurtherResult,
    FurtherStart,
    make_start,
    seconds_needed,
)
from seatrial.job.output_copy import copy_checkpoint, copy_the_rest
from seatrial.job.progress import TrainerProgress
from seatrial.job.ranks import first_rank_of
from seatrial.job.training import RunTraining
from seatrial.plan.checks import STEPS_AFTER_RESUME
from seatrial.probe import schema
from seatrial.runs import checkpoints
from seatrial.runs.attempt import Attempt
from seatrial.runs.checkpoints import SavedCheckpoint
from seatrial.runs.output_folder import aside_folder
from seatrial.runs.trials import Trial, TrialKind

_ROOM_IN_CHECKPOINTS = 2.2
"""A trial needs a copy of the checkpoint, and may save one beside it."""


class ResumeTrials:
    def __init__(self, training: RunTraining) -> None:
        self.training, self.job, self.spec = training, training.job, training.job.spec
        self.progress, self.recorder = training.progress, training.recorder
        self.saved = self.recorder.record.checkpoints
        self.newest = checkpoints.newest(self.saved)
        self.first_rank = first_rank_of(self.job.attempt)
        """The probe's records of the run's own first rank, if it has any."""
        self.patience = self._patience()
        self.kept = training.early.result(self.newest[-1])
        self._made = 0
        self._left_out_a_file = False
        self._from_the_trial: list[SavedCheckpoint] = []
        self._trials_output = aside_folder(self.spec.output_dir) / "from-the-trial"
        """The first trial's output folder, as it was when it had saved `_from_the_trial`."""

    def _patience(self) -> float:
        rules, progress = self.spec.supervisor.watchdog, self.progress
        # A trainer may go through all of its data again to find its place.
        to_start = HUNG_START_UP_FACTOR * progress.start_up_seconds + time.monotonic() - progress.began
        seconds = min(rules.first_step, max(rules.at_least, to_start))
        if progress.step_seconds:
            seconds += (STEPS_AFTER_RESUME + 1) * self.training.rules.patience()
        return seconds

    def why_not_start(self) -> str | None:
        """Say why no trial is worth starting."""
        progress, size = self.progress, sum(part.size for part in self.newest)
        if not self.training.ended_well or progress.step < self.spec.run.floor:
            return "Too little time was left: the run used all of it."
        if not (self.spec.resumes or self.first_rank):
            return "The probe saw no training with torch, and the recipe has no `launch.resume`."
        if self.job.seconds_left() < (needed := self._seconds_needed()):
            return f"Too little time was left: a trial needs about {needed:.0f} s more. Raise `time`."
        if shutil.disk_usage(self.spec.output_dir).free < _ROOM_IN_CHECKPOINTS * size:
            return "`checkpoint_dir` has no room for a copy of the checkpoint."
        return None

    def _seconds_needed(self) -> float:
        return seconds_needed(self.progress, STEPS_AFTER_RESUME, sum(part.size for part in self.newest))

    def run(self) -> None:
        if early := self._early_checkpoint():
            self._try_from_early(early)
        else:
            self._try_from_newest()
        has_time = self.job.seconds_left() > self._seconds_needed()
        if self._from_the_trial and has_time and not self.job.is_signalled():
            self._trial("again", self._from_the_trial)
        if "resharded" in self.spec.trials and not self.job.is_signalled():
            self._trial("resharded", self.newest)

    def _early_checkpoint(self) -> list[SavedCheckpoint]:
        """Return the parts of the latest checkpoint that the run went past, by enough steps if possible."""
        if self.kept and self.kept.saved not in self.saved:
            return [self.kept.saved]
        last_step = self.progress.step
        before = min(last_step, self.newest[-1].step or 0)
        went_past = [each for each in self.saved if _is_trained(each) and (each.step or 0) < before]
        far_enough = [each for each in went_past if (each.step or 0) + STEPS_AFTER_RESUME <= last_step]
        return checkpoints.newest(far_enough or went_past)

    def _try_from_early(self, early: list[SavedCheckpoint]) -> None:
        result = self._trial("unchanged", early)
        if result.ending == "cut_short" or self._took_up_checkpoint("unchanged", result):
            return
        # A second trial helps only if the trainer is told to resume, or the first copy lacked a file.
        if self.spec.resumes or self._left_out_a_file:
            self._trial("extended", self.newest)

    def _try_from_newest(self) -> None:
        if self._went_past_its_last_save():
            self._trial("unchanged", self.newest)
            return
        result = self._trial("extended", self.newest)
        # Some trainers refuse to resume with another stop step.
        if result.ending == "crashed" and not self._took_up_checkpoint("extended", result):
            self._trial("unchanged", self.newest)

    def _went_past_its_last_save(self) -> bool:
        """Tell whether the trainer has steps left to make from its newest checkpoint, with no later stop."""
        was_stopped = self.recorder.record.stop_reason is not None
        if was_stopped and self.spec.stop_step and self.progress.step > self.spec.stop_step:
            return True
        save = self.first_rank and self.first_rank.last(schema.Save)
        return bool(self.first_rank and save and save.updates < self.first_rank.updates)

    def _took_up_checkpoint(self, kind: TrialKind, result: FurtherResult) -> bool:
        """Tell whether a trial trained, and its log went on from the checkpoint or its optimizer loaded one.

        In doubt the answer is no. That costs a second trial, and changes no verdict.
        """
        began = self.progress.first_step
        if began is not None and result.first_step is not None and result.first_step > began:
            return True
        rank = first_rank_of(Attempt(self.job.attempt.folder / _folder_name(kind)))
        return bool(rank and "loaded" in rank.traits and (rank.backwards or rank.updates))

    def _trial(self, kind: TrialKind, parts: list[SavedCheckpoint]) -> FurtherResult:
        began, may_go_again = time.monotonic(), kind == "unchanged" and "again" in self.spec.trials
        start = FurtherStart(
            name=_folder_name(kind),
            launch=self.spec.trials[kind],
            checkpoint=parts[0].path,
            probe=schema.Options(training=True, resumed=True, saves=may_go_again),
            fill_output=lambda folder: self._copy_output(parts, folder),
            is_done=self._has_made_enough_steps,
            aim=f"made {STEPS_AFTER_RESUME} steps",
            patience=self.patience,
            read_output=partial(self._keep_own_save, parts[0]) if may_go_again else None,
        )
        result = make_start(self.job, start)
        self._made += 1
        Trial(
            number=self._made,
            kind=kind,
            checkpoint=parts[0].path,
            step=parts[0].step,
            written_ns=max(part.written_ns for part in parts),
            ending=result.ending,
            detail=result.detail,
            first_step=result.first_step,
            last_step=result.last_step,
            gpus=start.launch.shape.gpus,
            seconds=round(time.monotonic() - began, 1),
        ).save(self.job.attempt.folder / start.name / "trial.json")
        self.recorder.save(further_starts=[*self.recorder.record.further_starts, start.name])
        return result

    def _copy_output(self, parts: list[SavedCheckpoint], target: Path) -> None:
        """Make `target` look as the output folder did when these parts were its newest checkpoint."""
        source = self.spec.output_dir
        if parts is self._from_the_trial:
            for entry in self._trials_output.iterdir():
                owned.move(entry, target / entry.name)
            return
        if self.kept and parts == [self.kept.saved]:
            owned.move(self.kept.folder / parts[0].path, target / parts[0].path)
            self.kept = None
        else:
            copy_checkpoint(parts, source, target)
        later = []
        if parts != self.newest:
            later = [
                each for each in self.saved if each not in parts and each.written_ns >= parts[-1].written_ns
            ]
        self._left_out_a_file = copy_the_rest(parts[0], later, self.spec.checkpoints, source, target)

    def _keep_own_save(self, source: SavedCheckpoint, folder: Path, result: FurtherResult) -> None:
        """Keep the first checkpoint that the first trial has saved and gone past, for a second resume."""
        if result.ending not in ("trained", "exited") or not self._kept_its_place():
            return
        saved = checkpoints.complete_checkpoints(folder, self.spec.checkpoints)
        own = [each for each in saved if source.step and each.step == source.step + 1]
        if not own or result.last_step <= (own[0].step or 0):
            return
        parts, target = checkpoints.newest(own), self._trials_output
        later = [each for each in saved if (each.step or 0) > (parts[0].step or 0)]
        try:
            target.mkdir()
            copy_the_rest(parts[0], later, self.spec.checkpoints, folder, target)
            copy_checkpoint(parts, folder, target)
        except OSError:  # with no room for the copy, the first trial stands alone
            owned.discard(target)
        else:
            self._from_the_trial = parts

    def _kept_its_place(self) -> bool:
        """Tell whether the first trial began with a batch or a loss of one of the run's later steps."""
        rank = first_rank_of(Attempt(self.job.attempt.folder / _folder_name("unchanged")))
        first = rank and rank.first(schema.Backward)
        if not (first and self.first_rank):
            return False
        later = [each for each in self.first_rank.all(schema.Backward) if each.updates >= STEPS_AFTER_RESUME]
        has_its_batch = any(set(first.batches) & set(each.batches) for each in later)
        return has_its_batch or (first.loss is not None and first.loss in [each.loss for each in later])

    def _has_made_enough_steps(self, trial: Attempt, progress: TrainerProgress) -> bool:
        if self.first_rank and (rank := first_rank_of(trial)):
            return rank.updates >= STEPS_AFTER_RESUME
        return (
            progress.first_step is not None and progress.step - progress.first_step + 1 >= STEPS_AFTER_RESUME
        )


def _is_trained(saved: SavedCheckpoint) -> bool:
    """A trainer that counts epochs from 0 gives that number to the checkpoint after its first."""
    return bool(saved.step) or (saved.step == 0 and not checkpoints.names_its_step(saved.path))


def _folder_name(kind: TrialKind) -> str:
    return f"resume/{kind}"
