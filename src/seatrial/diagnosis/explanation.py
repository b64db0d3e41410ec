"""Why any job failed, from its logs alone. It gives no verdict, so it asks for no floor and no checkpoint."""

import math
from collections.abc import Sequence
from pathlib import Path

from seatrial.config.logs import Blame, LogFormat
from seatrial.diagnosis.engine import diagnose
from seatrial.diagnosis.evidence import Evidence
from seatrial.diagnosis.failure import Failure
from seatrial.diagnosis.position import NEARBY
from seatrial.diagnosis.reading import read_logs
from seatrial.diagnosis.reason import Reason
from seatrial.diagnosis.root_cause import first_failure, last_error, reason_for
from seatrial.diagnosis.silence import is_hang, silent_seconds
from seatrial.diagnosis.table import has_trait
from seatrial.diagnosis.wording import shown, summarise
from seatrial.errors import InputError
from seatrial.logs.blocks import STANDARD_INPUT
from seatrial.records import Frozen
from seatrial.runs.ending import Ending

# How many bytes may follow a logged error that is to count as the job's last word.
_AFTER_TRACEBACK = 2 * NEARBY
_AFTER_KNOWN_ERROR = NEARBY
_AFTER_SURVIVABLE_ERROR = 1536
_MOST_SURVIVED_NOTES, _NOTE_WIDTH = 3, 160


class Explanation(Frozen):
    cause: str | None = None
    """None when no failure was found, which is not a PASS."""
    iters: int = 0
    rank: int | None = None
    """The first to report the failure."""
    culprit: int | None = None
    """The one rank that is at fault, if the logs show one."""
    blame: Blame | None = None
    evidence: list[str] = []
    remedy: str | None = None
    loss_min: float | None = None
    loss_max: float | None = None
    format: str | None = None
    """The known format of the step lines, or None if none fits."""
    summary: str = ""
    culprit_because: str | None = None
    notes: list[str] = []


def explain_logs(paths: Sequence[Path], ending: Ending | None = None) -> Explanation:
    """Explain the logs of one job, with the scheduler's word on how it ended if there is any."""
    found = read_logs(paths, ending or Ending(), LogFormat())
    if ending is None and not any(found.log_sizes.values()):
        names = ", ".join("standard input" if path == STANDARD_INPUT else str(path) for path in paths)
        raise InputError(
            *found.gaps or [f"There is nothing to read in {names}. Give a log that is not empty."]
        )
    reason = diagnose(found) or _last_word(found)
    if reason is None and (reason := _death_before_training(found)):
        caveat = (
            "Steps follow the failure in the log. If they are those of a later run, that run has not failed."
        )
        notes = [caveat, *_notes(found, reason)]
    else:
        notes = [*_notes(found, reason), *_survived_notes(found, reason)]
    steps = found.progress.steps
    has_loss = math.isfinite(steps.loss_min)
    explanation = Explanation(
        iters=found.progress.reader.iters,
        loss_min=steps.loss_min if has_loss else None,
        loss_max=steps.loss_max if has_loss else None,
        format=found.progress.reader.name,
        summary="No failure was found. That is not a PASS: `seatrial judge` gives verdicts.",
        notes=notes,
    )
    return _with_reason(explanation, reason.completed()) if reason else explanation


def _with_reason(explanation: Explanation, reason: Reason) -> Explanation:
    return explanation.model_copy(
        update={
            "cause": reason.cause,
            "rank": reason.rank,
            "culprit": reason.culprit.rank if reason.culprit else None,
            "culprit_because": reason.culprit.why if reason.culprit else None,
            "blame": reason.blame,
            "evidence": [shown(line) for line in dict.fromkeys(reason.evidence)],
            "remedy": reason.remedy,
            "summary": summarise(reason),
        }
    )


def _last_word(found: Evidence) -> Reason | None:
    """Return an error with which the logs end, although nothing shows a process dying."""
    hint = last_error(found, unexplained=True)
    still_running = found.row is not None and found.row.kind == "unfinished"
    if hint is None or found.stopped_as_planned or still_running:
        return None
    if _may_have_been_survived(hint, found) or not _is_near_end(hint, found):
        return None
    return reason_for(hint, found)


def _may_have_been_survived(hint: Failure, found: Evidence) -> bool:
    recovery, specific = found.recovery_at(hint.position), hint.signature.is_specific
    if hint.routine or (recovery.last_step_at and recovery.last_step_at > hint.position):
        return True
    if found.steps_are_elsewhere(hint.position):
        finished = any(each.finished for each in found.recoveries.values())
        if finished or not specific:
            return True
    return recovery.finished and not (specific or hint.place)


def _is_near_end(hint: Failure, found: Evidence) -> bool:
    bytes_after = found.log_sizes[hint.position.log] - hint.end_offset
    if hint.is_traceback:
        return bytes_after <= _AFTER_TRACEBACK
    if hint.signature.is_specific and not has_trait(hint.signature.cause, "at_start_up"):
        return bytes_after <= _AFTER_KNOWN_ERROR
    return bytes_after <= _AFTER_SURVIVABLE_ERROR


def _death_before_training(found: Evidence) -> Reason | None:
    """Return a death that comes before all steps. The log may be an .err with the .out put behind it."""
    deaths = []
    for failure in found.overcome:
        recovery = found.recovery_at(failure.position)
        before_steps = recovery.first_step_at and failure.position < recovery.first_step_at
        if failure.died and before_steps and not recovery.finished:
            deaths.append(failure)
    first = first_failure(deaths, found)
    return reason_for(first, found) if first else None


def _notes(found: Evidence, reason: Reason | None) -> list[str]:
    notes, steps = [f"{gap}." for gap in found.gaps], found.progress.steps
    cause = reason.cause if reason else None
    if found.progress.reader.name is None:
        notes.append("No known log format fits, so steps and losses were not read.")
    if found.progress.reader.rounding_note:
        notes.append(found.progress.reader.rounding_note)
    if found.row and found.row.kind == "unfinished":
        notes.append(f"The job is still {found.row.state}.")
    if cause != "nonfinite_loss" and (overflow := steps.divergence.note()):
        notes.append(overflow)
    silent = silent_seconds(found) if cause == "time_limit" and steps.last_stamp else None
    if silent is not None and math.isfinite(silent) and is_hang(silent, steps.series.step_seconds()):
        minutes = f"{silent / 60:.0f} minutes"
        notes.append(f"By the stamps, nothing was logged for the last {minutes}: it may have hung.")
    return notes


def _survived_notes(found: Evidence, reason: Reason | None) -> list[str]:
    survived = [failure for failure in found.overcome if failure.is_traceback or failure.died]
    if reason:
        survived = [failure for failure in survived if not failure.follows_sigterm]
    else:
        survived += found.hints
    headlines = list(dict.fromkeys(shown(failure.headline, _NOTE_WIDTH) for failure in survived))
    return [f"This does not seem to have ended the job: {line}" for line in headlines[:_MOST_SURVIVED_NOTES]]
