"""`seatrial cancel`: end this results folder's jobs, from any shell."""

import time
from typing import Annotated

import typer

from seatrial.backends import backend_for
from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, settings_for_results
from seatrial.config.settings import Settings
from seatrial.files import write_atomic
from seatrial.locks import is_held, try_lock
from seatrial.runs.attempt import Attempt
from seatrial.workflow.invocation import Invocation
from seatrial.workflow.jobs import every_attempt, live_jobs, name_of, named, unsettled
from seatrial.workflow.settle import settle_left_behind
from seatrial.workflow.watcher import CANCEL_SECONDS


def cancel(
    run: Annotated[str | None, typer.Argument(help="A run or an experiment. By default, everything.")] = None,
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
) -> None:
    """Cancel queued and running jobs. They count as not run, and the next `report` submits them again."""
    settings = settings_for_results(configfile, config, profile)
    invocation, attempts = Invocation(settings.results_dir), named(every_attempt(settings.results_dir), run)
    # A job that has done its work is left to exit, since its result would be lost.
    unfinished = [each for each in unsettled(attempts) if each.record().ended_at is None]
    jobs, stops_command = live_jobs(unfinished, settings), run is None and is_held(invocation.lock_file)
    for attempt in jobs:
        write_atomic(attempt.interrupt_file, "`seatrial cancel`")
    if run is None:
        invocation.interrupt()
    if stops_command:
        print(f"The command ({invocation.lock_file.read_text().strip()}) will submit nothing more.")
    for attempt, job in jobs.items():
        backend_for(attempt.spec.backend, settings).cancel(job)
        print(f"{name_of(attempt)}: cancelled job {job.id}.", flush=True)
    for attempt in (each for each in unfinished if each not in jobs):
        print(f"{name_of(attempt)} has no job that this machine can see. `seatrial status` tells more.")
    if not (unfinished or stops_command):
        print("No job is queued or running.")
    if jobs:
        _collect(list(jobs), settings)


def _collect(attempts: list[Attempt], settings: Settings) -> None:
    """Wait for the jobs to end, and settle them unless a running command will."""
    deadline = time.monotonic() + CANCEL_SECONDS
    while (left := live_jobs(attempts, settings)) and time.monotonic() < deadline:
        time.sleep(min(backend_for(attempts[0].spec.backend, settings).poll_seconds, 2))
    if left:
        print(f"{len(left)} of the jobs have yet to end. The next command collects them.")
    elif lock := try_lock(Invocation(settings.results_dir).lock_file):
        settle_left_behind(unsettled(attempts), settings)
        lock.release()
