"""`seatrial cancel`: end this results folder's jobs, from any shell."""

import time
from contextlib import suppress
from typing import Annotated

import typer

from seatrial import owned
from seatrial.backends import backend_for
from seatrial.backends.polling import PolledJob, poll_attempts
from seatrial.cli.options import ConfigFiles, ConfigValues, Profile, settings_for_results
from seatrial.config.settings import Settings
from seatrial.errors import InputError
from seatrial.plan.matrix import Plan
from seatrial.runs.attempt import Attempt, Job
from seatrial.runs.results_folder import ResultsInUseError, holding_results, reserve_results, results_holder
from seatrial.runs.spec import Spec
from seatrial.text import counted
from seatrial.workflow.invocation import Invocation
from seatrial.workflow.jobs import every_attempt, name_of, named, readable_record, unsettled
from seatrial.workflow.outputs import Outputs
from seatrial.workflow.settle import settle_left_behind
from seatrial.workflow.watcher import CANCEL_SECONDS

_LONGEST_PAUSE_SECONDS = 2


def cancel(
    run: Annotated[str | None, typer.Argument(help="A run or an experiment. By default, everything.")] = None,
    configfile: ConfigFiles = None,
    config: ConfigValues = None,
    profile: Profile = None,
) -> None:
    """Cancel queued and running jobs. They count as not run, and the next `report` submits them again."""
    settings = settings_for_results(configfile, config, profile)
    results = settings.results_dir
    attempts = unsettled(named(every_attempt(results), run))
    # A job that has done its work is left to exit, since its result would be lost.
    polled = _poll([each for each in attempts if readable_record(each).ended_at is None], settings)
    alive = {attempt: job for attempt, job in polled.items() if job.state}
    for attempt in alive:
        _note_who_cancels(attempt, settings)
    command = results_holder(results)
    if run is None:
        Invocation(results).interrupt()
        if command:
            print(f"The command ({command}) will submit nothing more.")
    problems = [problem for attempt, job in polled.items() for problem in _cancel(attempt, job)]
    if not (polled or (command and run is None)):
        print("No job is queued or running.")
    if alive:
        _collect(list(alive), settings)
    if problems:
        raise InputError(*dict.fromkeys(problems))


def _poll(attempts: list[Attempt], settings: Settings) -> dict[Attempt, PolledJob]:
    readable = [attempt for attempt in attempts if Spec.cached(attempt.spec_file)]
    polled = poll_attempts(readable, settings)
    return {attempt: polled.get(attempt) or _poll_without_spec(attempt, settings) for attempt in attempts}


def _poll_without_spec(attempt: Attempt, settings: Settings) -> PolledJob:
    """The spec names an attempt's back end. If that file is damaged, the last command's is asked."""
    job, plan = Job.cached(attempt.job_file), Plan.cached(Outputs(settings.results_dir).plan)
    name = plan.backend if plan else settings.intended_backend
    backend = backend_for("local" if job and job.born else name, settings)
    try:
        return PolledJob(backend, job, backend.poll([job]).get(job.id) if job else None)
    except InputError as error:
        return PolledJob(backend, job, None, error)


def _note_who_cancels(attempt: Attempt, settings: Settings) -> None:
    """A running command may hold the results lock, so this alone is written without it."""
    with suppress(InputError, OSError):  # a full disk must not keep a job running
        reserve_results(settings.results_dir)
        attempt.interrupt_file.touch()
        owned.write(attempt.interrupt_file, "`seatrial cancel`")


def _cancel(attempt: Attempt, polled: PolledJob) -> tuple[str, ...]:
    """Cancel an attempt's job if it is alive. Return what kept that from being done."""
    if polled.error:
        return polled.error.problems
    if not (polled.job and polled.state):
        print(f"{name_of(attempt)} has no job that this machine can see. `seatrial status` tells more.")
        return ()
    try:
        polled.backend.cancel(polled.job)
    except InputError as error:
        return error.problems
    print(f"{name_of(attempt)}: cancelled job {polled.job.id}.", flush=True)
    return ()


def _collect(attempts: list[Attempt], settings: Settings) -> None:
    """Wait for the jobs to end, and settle them unless a running command will."""
    deadline = time.monotonic() + CANCEL_SECONDS
    while left := [job for job in _poll(attempts, settings).values() if not job.has_ended]:
        if time.monotonic() > deadline:
            print(f"{counted(len(left), 'job')} did not end in time. The next command collects what is left.")
            return
        time.sleep(min(left[0].backend.poll_seconds, _LONGEST_PAUSE_SECONDS))
    try:
        with holding_results(settings.results_dir):
            settle_left_behind(unsettled(attempts), settings)
    except ResultsInUseError:
        return
    except InputError as error:
        print(f"warning: the jobs have ended, but are not collected: {error}")
