"""Whether a run is trained again. Every command that submits a job asks here.

A verdict stands until the user asks for a new attempt, or a lost job is covered by `retries`. An attempt
that gave no verdict leaves its run due.
"""

from collections.abc import Callable
from dataclasses import replace

from seatrial.config.settings import Settings
from seatrial.errors import InputError
from seatrial.plan.variations import CANARY
from seatrial.runs.attempt import Attempt, RetryRequest
from seatrial.runs.ending import Ending
from seatrial.runs.state import RunState
from seatrial.runs.verdict import EVIDENCE_LOST, Judgement

LEFT_TO_THE_NEXT_COMMAND = "; the next `report` submits it again"

_LOST_JOB = ("node_failure", "preempted")
"""The causes, and kinds of ending, that `retries` covers."""
_NOT_ABOUT_THE_RELEASE = (
    "cancelled",
    "disk_full",
    "release_changed",
    "inputs_changed",
    "launcher_failed",
    EVIDENCE_LOST,
)
_TRIES_FOR_A_CONCLUSION = 3


def after_latest_attempt(state: RunState, judge: Callable[[RunState], Judgement]) -> RunState:
    """Return the state that a run's latest attempt leaves it in: submitted, due again, or done."""
    latest = state.attempts[-1]
    _require_record(latest)
    record, name = latest.record(), f"attempt {latest.number}"
    if record.outcome is None:
        return replace(state, action="wait", reason=f"{name} is submitted and not yet collected")
    if record.outcome != "trained":
        continues = latest.chain()[-2] if latest.spec.resume else None
        reason = f"{name} did not train to a verdict: {record.reason}"
        return replace(state, reason=reason, continues=continues, automatic=latest.spec.automatic)
    if request := RetryRequest.find(latest.retry_file):
        continues = latest if request.extend else None
        return replace(state, reason="`seatrial retry` asked for it", continues=continues)
    judgement = judge(state)
    if judgement.cause in _LOST_JOB and retries_left(state):
        reason = f"{name} ended with {judgement.cause}, and `retries` allows another"
        return replace(state, reason=reason, continues=latest, automatic=True)
    return replace(state, action="done", reason=judgement.summary, from_logs=judgement)


def _require_record(attempt: Attempt) -> None:
    """An attempt with no record counts as never started, which must not undo a verdict that it once had."""
    if not attempt.record_file.exists() and (attempt.folder / "verdict.json").exists():
        raise InputError(
            f"{attempt.record_file} is missing. Restore it, or move its folder away to train the run again."
        )


def retries_left(state: RunState) -> int:
    """Count the automatic retries that remain since the last attempt that the user asked for."""
    used = 0
    for attempt in reversed(state.attempts):
        if not attempt.spec.automatic:
            break
        if attempt.record().outcome in ("trained", None):
            used += 1
    return max(0, state.plan.settings.retries - used)


def why_not_resubmitted(state: RunState, watched: list[Attempt]) -> str | None:
    """Say why a due run is left to the next command, or return None if this one may submit it.

    `watched` are the run's attempts whose jobs this command has seen alive. If the last gave no verdict, only
    a fault of the cluster is tried again at once, as often as `retries` allows.
    """
    if not watched:
        return None
    last = max(watched, key=lambda attempt: attempt.number)
    record = last.record()
    may_retry = _was_lost(last) and len(watched) <= state.plan.settings.retries
    if last in state.attempts and (record.outcome == "trained" or may_retry):
        return None
    return (record.reason or f"its inputs changed while it ran ({state.reason})") + LEFT_TO_THE_NEXT_COMMAND


def _was_lost(attempt: Attempt) -> bool:
    ending = Ending.find(attempt.ending_file)
    if ending and ending.job and ending.job.kind in _LOST_JOB:
        return True
    return attempt.record().start_failure is not None


def request_retry(state: RunState, extend: bool = False) -> None:
    """Make a finished run due again; with `extend`, from its checkpoint. Hold the results lock."""
    RetryRequest(extend=extend).save(state.attempts[-1].retry_file)


def is_own_fault(state: RunState) -> bool:
    """Tell whether a run has failed because Seatrial's own code did."""
    return state.from_logs is not None and state.from_logs.blame == "seatrial"


def failed_by_own_fault(states: list[RunState]) -> list[RunState]:
    return [state for state in states if is_own_fault(state)]


def runs_to_retry(planned: list[RunState], further: list[RunState], even_passed: bool) -> list[RunState]:
    """Return the runs that `seatrial retry` trains again.

    A run that a check asks for may well fail, as a baseline can. It is retried only if that proves nothing.
    """
    finished = [
        state for state in planned if state.judgement and (even_passed or state.judgement.verdict == "FAIL")
    ]
    return finished + [state for state in further if is_inconclusive(state) and state.run.variant != CANARY]


def is_inconclusive(state: RunState) -> bool:
    """Tell whether a run has failed in a way that says nothing about the release."""
    judgement = state.judgement
    if judgement is None or state.passed:
        return False
    return is_own_fault(state) or judgement.blame == "cluster" or judgement.cause in _NOT_ABOUT_THE_RELEASE


def tries_for_a_conclusion(settings: Settings) -> int:
    """Return how often a bisect trains a commit whose results are inconclusive."""
    return max(_TRIES_FOR_A_CONCLUSION, settings.retries + 1)


def why_given_up(state: RunState) -> str | None:
    """Say why a bisect must not try a run again that the watcher has left untrained.

    That is when the user has cancelled it, or the config does not let it start.
    """
    if not state.pending:
        return None
    job_was_lost = (
        state.reason.endswith(LEFT_TO_THE_NEXT_COMMAND) and not state.attempts[-1].interrupt_file.exists()
    )
    return None if job_was_lost else plain_reason(state)


def plain_reason(state: RunState) -> str:
    """Return a run's reason without the promise that the next `report` submits it."""
    return state.reason.removesuffix(LEFT_TO_THE_NEXT_COMMAND)
