"""The results that a check can give. `checks/applying.py` adds the check's name."""

from collections.abc import Iterable

from seatrial.diagnosis.table import describe
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult
from seatrial.text import some

TURNED_OFF = "It is turned off in the config."
RUN_FAILED = "The run failed before this could be judged."


def passed(detail: str) -> CheckResult:
    return CheckResult(name="", status="pass", detail=detail)


def noted(detail: str) -> CheckResult:
    """The check is in doubt, or has found something that does not make the training wrong."""
    return CheckResult(name="", status="note", detail=detail)


def not_measured(detail: str) -> CheckResult:
    """There is something to examine, and the check could not. That denies release grade."""
    return CheckResult(name="", status="not_measured", detail=detail)


def not_applicable(detail: str) -> CheckResult:
    """There is nothing to examine."""
    return CheckResult(name="", status="not_measured", applies=False, detail=detail)


def failed(cause: str, detail: str, at: Process | None = None) -> CheckResult:
    """The release has a fault. `cause` is a key of causes.yaml, and `at` the rank that is to blame."""
    return CheckResult(
        name="",
        status="fail",
        detail=detail,
        cause=cause,
        blame="release",
        remedy=describe(cause).remedy,
        evidence=[detail],
        rank=at.rank if at else None,
        node=at.node if at else None,
    )


def as_warning(result: CheckResult) -> CheckResult:
    """Turn a failure into a note that the verdict shows."""
    return result.model_copy(update={"status": "note", "notes": [f"Warning: {result.detail}"]})


def name_tensors(names: Iterable[str]) -> str:
    """Name the first tensor, and count the rest."""
    return some(names, 1, "tensor")
