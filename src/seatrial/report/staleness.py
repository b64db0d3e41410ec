"""Whether the stored report is current: a digest of all that it was made from, and of its files."""

from contextlib import suppress
from pathlib import Path

from seatrial.checks.metric_values import RunMetrics
from seatrial.config.settings import BACKEND_KEYS
from seatrial.diagnosis.attempt import JudgedAttempt, evidence_key, rules_for
from seatrial.files import file_digest, source_digest, value_digest
from seatrial.records import Record
from seatrial.report.files import LOCK_FILE, REPORT_FILES
from seatrial.runs.state import RunState
from seatrial.validation.states import Validation

_STAMP = "inputs/report.json"
# These say where and how fast things run, or what is done with a report, and show nowhere in it.
_NOT_REPORTED = {
    "cache_dir",
    "results_dir",
    "checkpoint_dir",
    "release_dir",
    "release_url",
    "publish",
    "accept",
    *BACKEND_KEYS,
}


class _Stamp(Record):
    """What the report in the results folder was made from, and what its files then held."""

    format: int = 2
    key: str
    digests: dict[str, str]
    summary: str


def report_key(validation: Validation) -> str:
    """Return a digest of all that a report is made from, the code that makes it included."""
    inputs, plan, settings = validation.inputs, validation.plan, validation.plan.settings
    given = [settings.lock, plan.baseline_file]
    return value_digest(
        [
            source_digest("report", "charts"),
            settings.model_dump(mode="json", exclude=_NOT_REPORTED),
            plan.recipe.model_dump(mode="json", exclude={"embedded"}),
            [path and path.is_file() and file_digest(path) for path in given],
            list(map(plan.refs.commit, plan.refs.named)),
            [record.commit for record in inputs.assets.values()],
            list(map(_run_key, validation.planned + validation.further)),
        ]
    )


def _run_key(state: RunState) -> list[object]:
    """The verdict itself is part of the key, so that no report outlives it, whatever has changed it."""
    judgement, rules = state.judgement, rules_for(state.plan, state.run)
    return [
        state.identity and [state.identity.parts, state.inputs.release.label],
        state.action,
        state.rehearsal and state.rehearsal.line,
        judgement and [judgement.verdict, judgement.cause],
        judgement and RunMetrics(state, JudgedAttempt(state.attempts[-1], rules)).key,
        [[check.name, check.status, check.applies, check.detail] for check in state.checks],
        [[each.number, each.record().outcome, evidence_key(each, rules)] for each in state.attempts],
    ]


def current_summary(results: Path, key: str | None) -> str | None:
    """Return the stored report's terminal summary, if its files are unchanged and match `key` (if given)."""
    stamp = _Stamp.cached(results / _STAMP)
    with suppress(OSError):
        if stamp and key in (None, stamp.key) and stamp.digests == _digests(results):
            return stamp.summary
    return None


def mark_current(results: Path, key: str, summary: str) -> None:
    _Stamp(key=key, digests=_digests(results), summary=summary).save(results / _STAMP)


def _digests(results: Path) -> dict[str, str]:
    return {name: file_digest(results / name) for name in (*REPORT_FILES, LOCK_FILE)}
