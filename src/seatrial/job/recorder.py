"""The supervisor's writes to run.json and job.err, which outlast a short spell of a full disk."""

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from seatrial.files import is_disk_full
from seatrial.job.logs import Logs
from seatrial.runs.attempt import Attempt, RunRecord, now_utc
from seatrial.runs.markers import End, Marker, Problem

_FULL_DISK_WAIT_SECONDS = 30
"""How long to wait for room. The nodes are paid for meanwhile, and the trainer cannot log."""
_RETRY_SECONDS = 0.2


class Recorder:
    def __init__(self, attempt: Attempt, logs: Logs, job_id: str) -> None:
        self.attempt, self._logs = attempt, logs
        self.record = RunRecord(job_id=job_id, started_at=now_utc(), trainer_started=False)
        self.disk_full_at: float | None = None
        """When a write last failed for want of room, on the monotonic clock."""

    def save(self, **changes: Any) -> None:
        self.record = self.record.model_copy(update=changes)
        self.write(lambda: self.record.save(self.attempt.record_file))

    def note(self, sentence: str) -> None:
        self.save(notes=[*self.record.notes, sentence])

    def mark(self, marker: Marker) -> None:
        self.write(lambda: self._logs.mark(marker))

    def end_early(self, problem: Problem, exit_code: int | None = None, **changes: Any) -> None:
        self.mark(problem)
        self.mark(End(exit_code=exit_code))
        self.save(ended_at=now_utc(), trainer_exit_code=exit_code, **changes)

    def write(self, action: Callable[[], object]) -> None:
        """Do something that writes to the attempt's folder, and repeat it while the disk is full."""
        deadline = time.monotonic() + _FULL_DISK_WAIT_SECONDS
        while True:
            try:
                action()
                return
            except OSError as error:
                if not is_disk_full(error):
                    raise
                self.disk_full_at = time.monotonic()
                # An empty file needs no room, and tells the cause even if nothing else can be written.
                with suppress(OSError):
                    self.attempt.disk_full_file.open("x").close()
                if self.disk_full_at > deadline:
                    raise
            time.sleep(_RETRY_SECONDS)
