"""The four outcomes of a check on a training. The caller adds the check's name."""

from collections.abc import Iterable

from seatrial.diagnosis.table import describe
from seatrial.runs.probe import Process
from seatrial.runs.verdict import CheckResult


def passed(detail: str) -> CheckResult:
    return CheckResult(name="", status="pass", detail=detail)


def noted(detail: str) -> CheckResult:
    """The check is in doubt, or has found something that does not make the training wrong."""
    return CheckResult(name="", status="note", detail=detail)


def not_measured(detail: str) -> CheckResult:
    return CheckResult(name="", status="not_measured", detail=detail)


def failed(cause: str, detail: str, at: Process | None = None) -> CheckResult:
    place = {"rank": at.rank, "node": at.node} if at else {}
    return CheckResult(name="", status="fail", detail=detail, cause=cause, **place)


def with_remedy(result: CheckResult) -> CheckResult:
    """Give a failure what a verdict shows of it."""
    if result.status != "fail":
        return result
    remedy = describe(result.cause or "").remedy
    return result.model_copy(update={"remedy": remedy, "blame": "release", "evidence": [result.detail]})


def some(names: Iterable[str]) -> str:
    """Name the first tensor, and count the rest."""
    first, *rest = names
    return first + (f" and {count(len(rest), 'more tensor')}" if rest else "")


def count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{('es' if thing.endswith(('ch', 'ss')) else 's') * (number != 1)}"
