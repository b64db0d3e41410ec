"""The attempts in a results folder, found by name and without the plan. No damaged record stops this."""

from pathlib import Path

from seatrial.config.base import nearest
from seatrial.errors import InputError
from seatrial.runs.attempt import Attempt, RunRecord, all_attempts
from seatrial.validation.states import is_settled


def every_attempt(results: Path) -> list[Attempt]:
    """Return the attempts of every commit, and those of the canaries, oldest first."""
    attempts = [each for folder in (results, *results.glob("canary/*/")) for each in all_attempts(folder)]
    return sorted(attempts, key=_created_ns)


def _created_ns(attempt: Attempt) -> int:
    return (attempt.spec_file if attempt.spec_file.exists() else attempt.folder).stat().st_mtime_ns


def name_of(attempt: Attempt) -> str:
    return f"{attempt.folder.parent.name}/{attempt.folder.name}"


def named(attempts: list[Attempt], name: str | None) -> list[Attempt]:
    """Return those of a run (E1-8gpu), an experiment (E1) or one attempt (E1-8gpu/002)."""
    if name is None:
        return attempts
    run, _, number = name.strip().strip("/").lower().partition("/")
    found = [each for each in attempts if _run_name(each) == run]
    found = found or [each for each in attempts if _run_name(each).startswith(f"{run}-")]
    if not found:
        known = sorted({each.folder.parent.name for each in attempts})
        hint = f" {nearest(run, known)}" if known else ""
        raise InputError(f"No run named {name!r} has been submitted.{hint}")
    numbered = [each for each in found if not number or each.folder.name == number.zfill(3)]
    if not numbered:
        raise InputError(f"There is no attempt {name}. The latest is {name_of(found[-1])}.")
    return numbered


def _run_name(attempt: Attempt) -> str:
    return attempt.folder.parent.name.lower()


def unsettled(attempts: list[Attempt]) -> list[Attempt]:
    return [attempt for attempt in attempts if not is_settled(attempt)]


def readable_record(attempt: Attempt) -> RunRecord:
    """Return an attempt's record, or an empty one if it is damaged. No verdict may rest on this."""
    return RunRecord.cached(attempt.record_file) or RunRecord()
