"""Making the further starts that an attempt's spec lists, each with a record of how it ended."""

import filecmp
import math
import shutil
import time
import traceback
from pathlib import Path

from seatrial import owned
from seatrial.checks.twins import is_called_for
from seatrial.job.further_start import HUNG_START_UP_FACTOR, FurtherStart, make_start, seconds_needed
from seatrial.job.output_copy import copy_checkpoint, copy_the_rest
from seatrial.job.progress import TrainerProgress
from seatrial.job.ranks import first_rank_of
from seatrial.job.training import RunTraining
from seatrial.plan.wanted_start import WantedStart
from seatrial.runs import checkpoints
from seatrial.runs.attempt import Attempt, now_utc
from seatrial.runs.further_starts import START_FILE, PlannedStart, StartRecord
from seatrial.runs.output_folder import original_of
from seatrial.runs.probe import read_ranks
from seatrial.text import counted

_ROOM_IN_CHECKPOINTS = 1.2
"""The free space that a copy of the checkpoint needs, as a multiple of its size."""
_READING_SECONDS = 0.3
"""The probe's records are read at most this often."""


class PlannedStarts:
    def __init__(self, training: RunTraining) -> None:
        self.training, self.job, self.spec = training, training.job, training.job.spec
        self.progress, self.recorder = training.progress, training.recorder
        self.newest = checkpoints.newest(self.recorder.record.checkpoints)
        self.training_ranks = sum(rank.updates > 0 for rank in read_ranks(self.job.attempt.probe))
        self._read_at = 0.0

    def run(self) -> None:
        for planned in self.spec.starts:
            if self.job.is_signalled():
                return
            try:
                if planned.wanted.if_one_differs and not is_called_for(planned.wanted, self.job.attempt):
                    continue
                reason = self._why_not_start(planned)
                record = StartRecord(ending="not_made", detail=reason) if reason else self._make(planned)
            except Exception as error:  # the training has its result, whatever happens here
                traceback.print_exc()
                record = StartRecord(ending="not_made", detail=f"Seatrial could not start it: {error}.")
            record.save(self.job.attempt.folder / planned.wanted.name / START_FILE)
            self.recorder.save(further_starts=[*self.recorder.record.further_starts, planned.wanted.name])

    def _why_not_start(self, planned: PlannedStart) -> str | None:
        wanted, progress = planned.wanted, self.progress
        if not self.training.ended_well or progress.step < self.spec.run.floor:
            return "Too little time was left: the run used all of it."
        if wanted.updates and not self.training_ranks:
            return "The probe saw no optimizer step of torch's."
        size = sum(part.size for part in self.newest) if wanted.from_checkpoint else 0
        needed = seconds_needed(progress, wanted.updates, size)
        if self.job.seconds_left() < needed:
            return f"Too little time was left: it needs about {math.ceil(needed)} s more. Raise `time`."
        if shutil.disk_usage(self.spec.output_dir).free < _ROOM_IN_CHECKPOINTS * size:
            return "`checkpoint_dir` has no room for a copy of the checkpoint."
        return None

    def _make(self, planned: PlannedStart) -> StartRecord:
        wanted, began = planned.wanted, time.monotonic()
        if not self.recorder.record.trained_at:
            self.recorder.save(trained_at=now_utc())
        if planned.batch_folder:
            owned.make_folder(planned.batch_folder.parent)
            planned.batch_folder.mkdir(exist_ok=True)
        start = FurtherStart(
            name=wanted.name,
            launch=planned.launch,
            checkpoint=self.newest[0].path if wanted.from_checkpoint else None,
            probe=planned.probe_options,
            fill_output=self._copy_output if wanted.from_checkpoint else lambda folder: None,
            is_done=lambda attempt, progress: self._has_made(wanted.updates, attempt, progress),
            aim=f"made {counted(wanted.updates, 'update')}" if wanted.updates else "ended",
            patience=self._patience(wanted),
            read_output=lambda folder, _: self._keep_output(wanted, folder),
            records_reads=not wanted.command,
        )
        result = make_start(self.job, start)
        return StartRecord(
            ending=result.ending,
            detail=result.detail,
            exit_code=result.exit_code,
            checkpoint=start.checkpoint,
            seconds=round(time.monotonic() - began, 1),
        )

    def _patience(self, wanted: WantedStart) -> float:
        if wanted.updates is None:
            return wanted.seconds or math.inf
        rules, progress = self.spec.supervisor.watchdog, self.progress
        like_the_run = max(rules.at_least, HUNG_START_UP_FACTOR * progress.start_up_seconds)
        # Other overrides may make it compile the model.
        to_start = rules.first_step if wanted.overrides else min(rules.first_step, like_the_run)
        return to_start + wanted.updates * (self.training.rules.patience() if progress.step_seconds else 0)

    def _copy_output(self, target: Path) -> None:
        copy_checkpoint(self.newest, self.spec.output_dir, target)
        copy_the_rest(self.newest[0], [], self.spec.checkpoints, self.spec.output_dir, target)

    def _keep_output(self, wanted: WantedStart, folder: Path) -> None:
        """Keep the files that the start was asked for, apart from its copies of the run's own."""
        original, kept = original_of(folder), self.job.attempt.folder / wanted.name / "output"
        for file in {file for pattern in wanted.keep for file in folder.glob(pattern) if file.is_file()}:
            name = file.relative_to(folder)
            if not ((original / name).is_file() and filecmp.cmp(file, original / name, shallow=False)):
                owned.copy(file, kept / name)

    def _has_made(self, updates: int | None, start: Attempt, progress: TrainerProgress) -> bool:
        """Tell whether every rank has begun the update after these, so that their records are whole."""
        now = time.monotonic()
        if updates is None or now - self._read_at < _READING_SECONDS:
            return False
        self._read_at = now
        first = first_rank_of(start)
        if first is None or first.updates <= updates:
            return False
        done = [rank for rank in read_ranks(start.probe) if rank.updates > updates]
        return len(done) >= self.training_ranks
