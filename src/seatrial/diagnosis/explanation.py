"""Why any job failed, from its logs alone. It gives no verdict, so it asks for no floor and no checkpoint."""

import math
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from seatrial.config.logs import Blame, LogFormat
from seatrial.diagnosis.diagnosis import Failure
from seatrial.diagnosis.ending import LAST, bad_exit, only_node, outside_end
from seatrial.diagnosis.evidence import Evidence
from seatrial.diagnosis.failures import NEARBY
from seatrial.diagnosis.launchers import Notice
from seatrial.diagnosis.reading import read_logs
from seatrial.diagnosis.recovery import FILE
from seatrial.diagnosis.root_cause import AT_START_UP, Reason, explain, first_failure, is_symptom, last_words
from seatrial.diagnosis.rule import explain_exit, explain_outside_end, not_finite, overrides, with_problem
from seatrial.diagnosis.silence import is_hang, silent_seconds
from seatrial.diagnosis.table import causes, describe
from seatrial.diagnosis.wording import SKIMMED, shown, summarise
from seatrial.errors import InputError
from seatrial.records import Frozen
from seatrial.runs.ending import Ending

_OUTSIDE_ENDS: Sequence[str] = ("node_failure", "preempted", "time_limit", "cancelled")
_LAST_LINES = 1536
"""A complaint of the kind that programs survive must be within so many bytes of the end."""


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
    if ending is None and not any(found.sizes.values()):
        names = ", ".join("standard input" if str(path) == "-" else str(path) for path in paths)
        raise InputError(
            *found.gaps or [f"There is nothing to read in {names}. Give a log that is not empty."]
        )
    notes: list[str] = []
    reason = _why_it_failed(found) or _death_before_training(found, notes)
    track = found.progress.track
    has_loss = math.isfinite(track.loss_min)
    explanation = Explanation(
        iters=found.progress.reader.iters,
        loss_min=track.loss_min if has_loss else None,
        loss_max=track.loss_max if has_loss else None,
        format=found.progress.reader.name,
        summary="No failure was found. That is not a PASS: `seatrial judge` gives verdicts.",
        notes=[*notes, *_notes(found, reason, survivors=not notes)],
    )
    if reason is None:
        return explanation
    cause = describe(reason.cause)
    return explanation.model_copy(
        update={
            "cause": reason.cause,
            "rank": reason.rank,
            "culprit": reason.culprit.rank if reason.culprit else None,
            "culprit_because": reason.culprit.why if reason.culprit else None,
            "blame": reason.blame or cause.blame,
            "evidence": [shown(line) for line in dict.fromkeys(reason.evidence or [reason.detail])],
            "remedy": reason.remedy or cause.remedy,
            "summary": summarise(reason),
        }
    )


def _why_it_failed(found: Evidence) -> Reason | None:
    track, row = found.progress.track, found.ending.job
    if lasting := track.bad_loss or track.doubtful:
        return not_finite(*lasting)
    one_node = row is None or only_node(row) is not None
    planned = found.stop is not None and found.stop.reason in ("evidence", "wall_clock")
    failures = [each for each in found.failures if not (planned and _follows_stop(each, found))]
    first = _first_in_all_logs(failures, found, one_node) if failures else None
    outside = with_problem(_outside_end(found, first, planned), found)
    if outside and (first is None or overrides(*outside, first)):
        return explain_outside_end(outside[1], failures, found, one_node)
    if first:
        return explain(first, found, one_node)
    if exited := bad_exit(found, row, found.ending.steps):
        return explain_exit(exited, found, by_signal=causes())
    hint = last_words(found, unexplained=True)
    return explain(hint, found, one_node) if hint and not planned and _ends_the_job(hint, found) else None


def _follows_stop(failure: Failure, found: Evidence) -> bool:
    elsewhere = failure.position // FILE != found.stop_position // FILE
    return failure.effect and (elsewhere or failure.position > found.stop_position)


def _first_in_all_logs(failures: Sequence[Failure], found: Evidence, one_node: bool) -> Failure:
    """Return the first failure. Lines in different logs have no order, so the most telling leads."""
    by_log = groupby(failures, key=lambda failure: failure.position // FILE)
    firsts = [first_failure(list(group), found, one_node) for _, group in by_log]
    firsts.sort(
        key=lambda each: (
            each.signature.cause == "cancelled",
            each.signature.id == "exit",
            is_symptom(each) and each.signature.id not in ("killed", "bus_error", "other_exit"),
            each.signature.id is not None,
        )
    )
    return first_failure(firsts, found, one_node)


def _outside_end(found: Evidence, first: Failure | None, planned: bool) -> tuple[int, Reason] | None:
    """Return what ended the job from outside, with its position relative to the first failure."""
    row = found.ending.job
    notices = {kind: notice for kind, notice in found.launchers.notices.items() if _is_final(notice, found)}
    out_of_time = not planned and ("time_limit" in notices or bool(row and row.kind == "time_limit"))
    if (found.stop and not out_of_time) or (row and row.kind != "time_limit"):
        known = outside_end(found, row, found.ending.steps)
        if known and known[1].cause != "no_evidence":
            return _placed(*known, first)
    ends = {*notices, "time_limit"} if out_of_time else notices.keys()
    kind = next((kind for kind in _OUTSIDE_ENDS if kind in ends), None)
    if planned or kind is None:
        return None
    evidence = [each.line for each in (notices.get(kind), row) if each]
    reason = Reason(kind, evidence[0], [*list(found.progress.step_tail)[-1:], *evidence])
    return _placed(min((each.position for each in notices.values()), default=LAST), reason, first)


def _placed(position: int, reason: Reason, first: Failure | None) -> tuple[int, Reason]:
    if first is None:
        return position, reason
    if position != LAST and position // FILE != first.position // FILE:
        only_its_effect = first.effect and reason.cause != "cancelled" and first.signature.id != "exit"
        return -1 if only_its_effect else LAST, reason
    # A launcher cancels the other ranks when one fails, and that can reach the log before the failure does.
    speaks_for_itself = first.python and first.signature.id is None and first.signature.cause != "exception"
    return LAST if reason.cause == "cancelled" and speaks_for_itself else position, reason


def _is_final(notice: Notice, found: Evidence) -> bool:
    recovery = found.recovery_at(notice.position)
    # When a script ends, Slurm cancels the helpers that it left running.
    tidying_up = "*** STEP" in notice.line and "DUE TO" not in notice.line and recovery.finished
    return not (tidying_up or recovery.restarted(notice.position))


def _ends_the_job(hint: Failure, found: Evidence) -> bool:
    """Tell whether a logged exception is the job's last word, although nothing shows a process dying."""
    signature, recovery = hint.signature, found.recovery_at(hint.position)
    if hint.routine or ((row := found.ending.job) and row.kind == "unfinished"):
        return False
    known = signature.cause != "exception" and signature.id is None
    finished = any(each.finished for each in found.recoveries.values())
    if found.is_undated(hint.position) and (finished or not known):
        return False
    if (recovery.finished and not (known or hint.place)) or (recovery.last_step or -1) > hint.position:
        return False
    after = found.sizes[hint.position // FILE] - hint.position % FILE - sum(map(len, hint.evidence))
    if hint.python:
        return after <= 2 * NEARBY
    return after <= (_LAST_LINES if signature.cause in AT_START_UP or not known else NEARBY)


def _death_before_training(found: Evidence, notes: list[str]) -> Reason | None:
    """Return a death that comes before all steps. The log may be an .err with the .out put behind it."""
    deaths = [
        failure
        for failure in found.overcome
        if failure.died
        and not failure.minor
        and failure.position < ((recovery := found.recovery_at(failure.position)).first_step or 0)
        and not recovery.finished
    ]
    if not deaths:
        return None
    notes.append(
        "Steps follow the failure in the log. If they are those of a later run, that run has not failed."
    )
    return explain(first_failure(deaths, found, one_node=True), found, one_node=True)


def _notes(found: Evidence, reason: Reason | None, survivors: bool) -> list[str]:
    notes, track, row = [f"{gap}." for gap in found.gaps], found.progress.track, found.ending.job
    if found.progress.reader.name is None:
        notes.append("No known log format fits, so steps and losses were not read.")
    if row and row.kind == "unfinished":
        notes.append(f"The job is still {row.state}.")
    if track.nonfinite and not (track.bad_loss or track.doubtful):
        what = "The loss was 0.0" if track.nonfinite[0].printed_zero else "The gradient norm was not finite"
        notes.append(f"{what} at iteration {track.nonfinite[0].step}, and training went on.")
    if reason and reason.cause == "time_limit" and track.last_stamp:
        silent = silent_seconds(found, row)
        if silent is not None and silent < math.inf and is_hang(silent, found.progress.series.step_seconds()):
            notes.append(
                f"By the stamps, nothing was logged for the last {silent / 60:.0f} minutes: it may have hung."
            )
    if survivors:
        others = [each for each in found.overcome if each.python or each.died] + (
            [] if reason else found.hints
        )
        others = [each for each in others if not (reason and each.effect)]
        headlines = list(dict.fromkeys(shown(each.headline, 160) for each in others))[:3]
        notes += [f"This does not seem to have ended the job: {headline}" for headline in headlines]
    return [*notes, SKIMMED] if found.skimmed else notes
