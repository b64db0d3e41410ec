"""The attempts in a results folder and their jobs, found without the plan: by name, and while they live."""

from pathlib import Path

from seatrial.backends import backend_for
from seatrial.config.base import nearest
from seatrial.config.settings import Settings
from seatrial.errors import InputError
from seatrial.runs.attempt import Attempt, Job, all_attempts
from seatrial.workflow.settle import find_job


def every_attempt(results: Path) -> list[Attempt]:
    """Return the attempts of every commit, and those of the canaries, oldest first."""
    attempts = [each for folder in (results, *results.glob("canary/*/")) for each in all_attempts(folder)]
    return sorted(attempts, key=lambda attempt: attempt.spec_file.stat().st_mtime_ns)


def name_of(attempt: Attempt) -> str:
    return f"{attempt.folder.parent.name}/{attempt.folder.name}"


def named(attempts: list[Attempt], name: str | None) -> list[Attempt]:
    """Return those of a run (E1-8gpu), an experiment (E1) or one attempt (E1-8gpu/002)."""
    if name is None:
        return attempts
    run, _, number = name.strip().strip("/").lower().partition("/")
    found = [each for each in attempts if each.folder.parent.name.lower() == run]
    found = found or [each for each in attempts if each.folder.parent.name.lower().startswith(f"{run}-")]
    if not found:
        known = sorted({each.folder.parent.name for each in attempts})
        raise InputError(
            f"No run named {name!r} has been submitted. {nearest(run, known) if known else ''}".strip()
        )
    numbered = [each for each in found if not number or each.folder.name == number.zfill(3)]
    if not numbered:
        raise InputError(f"There is no attempt {name}. The latest is {name_of(found[-1])}.")
    return numbered


def unsettled(attempts: list[Attempt]) -> list[Attempt]:
    return [attempt for attempt in attempts if attempt.record().outcome is None]


def live_jobs(attempts: list[Attempt], settings: Settings) -> dict[Attempt, Job]:
    """Return the jobs that are queued or running. Raises NoAnswerError."""
    live, open_attempts = dict[Attempt, Job](), unsettled(attempts)
    for name in {attempt.spec.backend for attempt in open_attempts}:
        backend = backend_for(name, settings)
        jobs = {
            each: job
            for each in open_attempts
            if each.spec.backend == name and (job := find_job(each, backend))
        }
        alive = backend.poll(list(jobs.values())) if jobs else {}
        live |= {attempt: job for attempt, job in jobs.items() if job.id in alive}
    return live
