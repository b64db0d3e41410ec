"""Making a recipe's `prepare_once`, in the first job of an experiment that finds it missing."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seatrial import owned
from seatrial.checks.further_starts import judge_start
from seatrial.files import refresh
from seatrial.job.context import JobContext
from seatrial.job.further_start import FurtherResult, FurtherStart, make_start
from seatrial.locks import try_lock
from seatrial.probe import schema
from seatrial.runs.attempt import Attempt
from seatrial.runs.markers import Problem
from seatrial.runs.prepared import STEP, Preparation, PreparedFiles, is_whole

_TITLE = "the recipe's `prepare_once`"


class NotPreparedError(Exception):
    """The training cannot start. `is_a_result` tells a failure of the step from a job that was cut short."""

    def __init__(self, problem: Problem, *, is_a_result: bool) -> None:
        super().__init__(problem.message)
        self.problem, self.is_a_result = problem, is_a_result


def prepare_once(job: JobContext, step: Preparation) -> None:
    """Return once the step's folder is whole, whichever job has made it."""
    owned.make_folder(step.folder.parent)
    with _in_turn(job, step.folder.with_name(f".{step.folder.name}.lock")):
        refresh(step.folder.parent)
        if is_whole(step.folder):
            return
        start = FurtherStart(
            name=STEP,
            launch=step.launch,
            checkpoint=None,
            probe=schema.Options(training=False),
            fill_output=lambda folder: None,
            is_done=lambda attempt, progress: False,
            aim="ended",
            patience=math.inf,
            read_output=lambda folder, result: _keep(folder, result, step.folder),
        )
        result = make_start(job, start)
    if result.ending != "exited":
        raise _failure(result, Attempt(job.attempt.folder / STEP))


@contextmanager
def _in_turn(job: JobContext, lock_file: Path) -> Iterator[None]:
    """Wait while another job makes the step. Where files cannot be locked, each job makes its own."""
    lock = None
    try:
        while (lock := try_lock(lock_file)) is None:
            if job.must_give_up():
                message = f"the job ended while it waited for another to finish {_TITLE}"
                raise NotPreparedError(Problem(cause="launcher_failed", message=message), is_a_result=False)
            time.sleep(0.2)
    except (OSError, NotImplementedError):
        pass
    try:
        yield
    finally:
        if lock:
            lock.release()


def _keep(output: Path, result: FurtherResult, target: Path) -> None:
    """Put a finished step's folder in place by one rename. One that is whole is never replaced."""
    if result.ending != "exited" or is_whole(target):
        return
    PreparedFiles.of(output).store(output)
    if target.exists():
        owned.remove(target)
    try:
        owned.move(output, target)
    except OSError:
        if not is_whole(target):
            raise


def _failure(result: FurtherResult, start: Attempt) -> NotPreparedError:
    if result.problem:
        is_a_result = result.problem.cause not in ("node_unfit", "launcher_failed")
        return NotPreparedError(result.problem, is_a_result=is_a_result)
    if result.ending == "cut_short":
        message = f"{_TITLE} did not finish: {result.detail}"
        return NotPreparedError(Problem(cause="launcher_failed", message=message), is_a_result=False)
    judgement = judge_start(start)
    what = judgement.summary.partition(": ")[2] or judgement.summary
    message = f"in {_TITLE}, whose log is {STEP}/job.err: {what}"
    return NotPreparedError(Problem(cause=judgement.cause or "exception", message=message), is_a_result=True)
