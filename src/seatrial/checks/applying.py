"""Applying a check to a run. Caching, `warn`, `off`, lost evidence and crashes are handled here for all.

A failure is withdrawn only by a new measurement of intact evidence, or by the user's `warn` or `off`.
"""

import traceback
from pathlib import Path
from typing import Any, NamedTuple

from seatrial.checks.base import Check, FinishedRun
from seatrial.checks.evidence import AttemptEvidence, LostEvidenceError, NoEvidenceError, ProbeFailedError
from seatrial.checks.outcomes import RUN_FAILED, TURNED_OFF, as_warning, not_applicable, not_measured
from seatrial.checks.stored import Measurement
from seatrial.config.checks import CHECK_NAMES
from seatrial.diagnosis.table import describe
from seatrial.errors import InputError
from seatrial.files import source_digest, value_digest
from seatrial.plan.checks import resumes
from seatrial.plan.matrix import Plan
from seatrial.runs.state import RunState
from seatrial.runs.verdict import EVIDENCE_LOST, CheckResult

_OUR_FAULT = "seatrial_failed"
_NOT_THE_RELEASE = "That is Seatrial's fault, not the release's."


class Applied(NamedTuple):
    shown: CheckResult
    measurement: Measurement | None = None
    """What is to be kept in place of the check's earlier measurement."""


def shared_key(plan: Plan) -> str:
    """Return a digest of what every check's measurement depends on: our code and the checks' settings."""
    tolerances = plan.settings.checks.model_dump(exclude={name: {"action"} for name in CHECK_NAMES})
    code = source_digest("checks", "probe")
    return value_digest([code, tolerances, plan.recipe.training.model_dump(), resumes(plan)])


def apply(check: Check[Any], run: FinishedRun, shared: str) -> Applied:
    """Return a check's result on a run. `shared` is the plan's `shared_key`."""
    if check.action == "off":
        applied = Applied(not_measured(TURNED_OFF))
    elif check.needs_passing_logs and run.judged.judgement.verdict != "PASS":
        applied = Applied(not_measured(RUN_FAILED))
    else:
        applied = _measured(check, run, shared)
    return applied._replace(shown=_for_the_verdict(check, run, applied.shown))


def _measured(check: Check[Any], run: FinishedRun, shared: str) -> Applied:
    earlier = run.evidence.findings.measurements.get(check.name)
    failure = earlier if earlier and earlier.result.status == "fail" else None
    key = value_digest([shared, run.judged.key, check.depends_on(run)]) if check.cached else None
    if earlier and key and earlier.key == key:
        return Applied(earlier.result)
    try:
        result = check.conclude(check.gather(run))
        if failure and result.status != "fail":
            _require_same_evidence(run, failure)
    except InputError:
        raise
    except Exception as error:  # a fault in one check must cost neither the other checks nor the verdict
        result = _without_evidence(check.name, error, was_measured=earlier is not None)
        if failure:
            note = f"The earlier `{check.name}` finding stands, since it cannot be measured again."
            return Applied(failure.result.model_copy(update={"notes": [f"{note} {result.detail}"]}))
        # Neither result is cached: the files may be restored, and a crash may not happen again.
        if isinstance(error, LostEvidenceError) or not isinstance(error, NoEvidenceError):
            return Applied(result)
    compared_with = [_identify(each) for each in run.further if each.from_logs]
    return Applied(result, Measurement(result=result, key=key, compared_with=compared_with))


def _require_same_evidence(run: FinishedRun, failure: Measurement) -> None:
    """Raise LostEvidenceError if a failure may have gone only because something that it rested on has."""
    run.evidence.require_intact_probe()
    for other in run.further:
        if other.from_logs:
            AttemptEvidence(other.attempts[-1]).require_intact_probe()
        elif _identify(other) in failure.compared_with:
            raise LostEvidenceError(f"{other.run.name}, with which it was compared, has no result any more.")


def _identify(state: RunState) -> str:
    return value_digest([state.run.name, state.identity and state.identity.parts])


def _without_evidence(name: str, error: Exception, was_measured: bool) -> CheckResult:
    if isinstance(error, LostEvidenceError) and not was_measured:
        return _not_measured_with_cause(
            EVIDENCE_LOST, f"The `{name}` check has lost both its evidence and its result. {error}"
        )
    if isinstance(error, ProbeFailedError):
        return _not_measured_with_cause(_OUR_FAULT, f"{error} {_NOT_THE_RELEASE}")
    if isinstance(error, NoEvidenceError):
        return not_measured(str(error))
    place = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{Path(place.filename).name}, line {place.lineno}"
    detail = f"The `{name}` check crashed with {error!r} in {where}. {_NOT_THE_RELEASE}"
    return _not_measured_with_cause(_OUR_FAULT, detail).model_copy(update={"notes": [detail]})


def _not_measured_with_cause(cause: str, detail: str) -> CheckResult:
    known = describe(cause)
    changes = {"cause": cause, "blame": known.blame, "remedy": known.remedy, "evidence": [detail]}
    return not_measured(detail).model_copy(update=changes)


def _for_the_verdict(check: Check[Any], run: FinishedRun, result: CheckResult) -> CheckResult:
    unmeasured = result.status == "not_measured" and result.applies
    if unmeasured and (reason := check.why_not_applicable(run)):
        result = not_applicable(reason)
    elif unmeasured and result.cause == EVIDENCE_LOST and check.action == "warn":
        result = not_measured(result.detail)
    elif result.status == "fail" and check.action == "warn":
        result = as_warning(result)
    elif result.status == "fail" and check.name in CHECK_NAMES and run.judged.attempt.spec.checks is None:
        note = (
            f"An earlier Seatrial, which had no `{check.name}` check, let this run pass. "
            "Its stored evidence was judged again."
        )
        result = result.model_copy(update={"notes": [*result.notes, note]})
    return result.model_copy(update={"name": check.name})
