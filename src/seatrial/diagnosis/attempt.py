"""The judgement on one of Seatrial's attempts. Judging writes nothing; `store` keeps the result."""

import json
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from seatrial import owned
from seatrial.config.logs import LogFormat
from seatrial.diagnosis.accounting import read_accounting
from seatrial.files import source_digest, value_digest
from seatrial.plan.matrix import Plan, Run
from seatrial.records import Frozen, Record
from seatrial.runs.attempt import Attempt
from seatrial.runs.ending import Ending
from seatrial.runs.verdict import Judgement

Columns = dict[str, list[Any]]
"""`step`, and for each step its `loss`, `grad_norm`, `seconds` and `lr`, or None where none was logged."""

JobFiles = tuple[Path, Path, Ending]
"""A job's standard output, its standard error, and how it ended."""


class Rules(Frozen):
    logs: LogFormat
    floor: int
    waive: list[str]


class StoredVerdict(Record):
    """verdict.json. It stands until its `key` differs from the attempt's `evidence_key`."""

    key: str
    rules: Rules
    judgement: Judgement
    log_bytes: list[int] = []
    """The largest size at which each log has been seen. A log that is now smaller has lost lines."""
    steps_bytes: int | None = None
    """The size of the steps.json that was written with this file."""


class StoredSteps(Record):
    columns: Columns


def rules_for(plan: Plan, run: Run) -> Rules:
    return Rules(logs=plan.recipe.logs, floor=run.floor, waive=plan.settings.waive)


def last_rules(attempt: Attempt) -> Rules:
    """Return the rules of the stored verdict, or else those at submission."""
    if stored := StoredVerdict.cached(attempt.folder / "verdict.json"):
        return stored.rules
    return Rules(logs=attempt.spec.logs, floor=attempt.spec.run.floor, waive=attempt.spec.waive)


def step_columns(attempt: Attempt) -> Columns:
    """Return an attempt's steps as they were stored, or else from its logs."""
    stored = StoredSteps.cached(attempt.folder / "steps.json")
    return stored.columns if stored else JudgedAttempt(attempt, last_rules(attempt)).columns


def jobs_of(attempt: Attempt) -> list[JobFiles]:
    """Return each job of the attempt's chain, and each restart inside one, oldest first."""
    jobs = []
    for link in attempt.chain():
        record = link.record()
        for number in range(1, record.restarts + 1):
            earlier = link.before_restart(number)
            jobs.append((earlier.out, earlier.err, Ending()))
        # Format 1 kept only sacct.txt, and could store rows in it that were not final.
        ending = Ending.find(link.ending_file) or read_accounting(link.sacct)
        if ending.job and ending.job.kind == "unfinished" and record.ended_at:
            ending = record.own_ending()
        jobs.append((link.out, link.err, ending))
    return jobs


def evidence_key(attempt: Attempt, rules: Rules) -> str:
    """Return a digest of all that the judgement depends on, the judge's own tables and code included."""
    endings = [path for link in attempt.chain() for path in (link.sacct, link.ending_file)]
    sizes = [_size(path) for path in [*_logs_of(attempt), *endings]]
    judge = source_digest("logs", "diagnosis", "probe", "runs", "backends", "config")
    return value_digest([judge, rules.model_dump(mode="json"), sizes])


def _logs_of(attempt: Attempt) -> list[Path]:
    """Return the paths of all logs that the attempt should have, whether or not they exist."""
    parts = []
    for link in attempt.chain():
        parts += [*map(link.before_restart, range(1, link.record().restarts + 1)), link]
    return [path for part in parts for path in (part.out, part.err)]


def _size(path: Path) -> int:
    """Return a file's size, or -1 if it is missing."""
    return path.stat().st_size if path.exists() else -1


class _Result(NamedTuple):
    judgement: Judgement
    columns: Columns


class JudgedAttempt:
    """An attempt under some rules. Its logs are read when first needed, unless a current result is stored."""

    def __init__(self, attempt: Attempt, rules: Rules) -> None:
        self.attempt, self.rules = attempt, rules

    @property
    def judgement(self) -> Judgement:
        return self._current.judgement if self._current else self._from_logs.judgement

    @cached_property
    def columns(self) -> Columns:
        stored = StoredSteps.cached(self._steps_file) if self._current else None
        return stored.columns if stored else self._from_logs.columns

    @property
    def log_format(self) -> LogFormat:
        """The rules' format, unless it takes steps from events that the job was not told to follow."""
        tag = self.rules.logs.tensorboard
        return (
            self.attempt.spec.logs if tag and tag != self.attempt.spec.logs.tensorboard else self.rules.logs
        )

    @cached_property
    def key(self) -> str:
        return evidence_key(self.attempt, self.rules)

    def store(self) -> None:
        """Write steps.json and verdict.json, unless both are current."""
        if self._current and self._current.steps_bytes == _size(self._steps_file):
            return
        judgement, columns = self._from_logs
        owned.write(self._steps_file, json.dumps({"format": 1, "columns": columns}))
        StoredVerdict(
            key=self.key,
            rules=self.rules,
            judgement=judgement,
            log_bytes=list(self._largest_sizes.values()),
            steps_bytes=_size(self._steps_file),
        ).save(self.attempt.folder / "verdict.json")

    @property
    def _steps_file(self) -> Path:
        return self.attempt.folder / "steps.json"

    @cached_property
    def _stored(self) -> StoredVerdict | None:
        return StoredVerdict.cached(self.attempt.folder / "verdict.json")

    @property
    def _current(self) -> StoredVerdict | None:
        return self._stored if self._stored and self._stored.key == self.key else None

    @cached_property
    def _largest_sizes(self) -> dict[Path, int]:
        logs = _logs_of(self.attempt)
        earlier = dict(zip(logs, self._stored.log_bytes if self._stored else [], strict=False))
        return {log: max(_size(log), earlier.get(log, -1)) for log in logs}

    @cached_property
    def _from_logs(self) -> _Result:
        # These are slow to import, and a rerun with nothing to do judges nothing.
        from seatrial.diagnosis.fork_crash import with_fork_crash_recognised
        from seatrial.diagnosis.job import judge_chain

        rules = self.rules
        cut = [log for log, size in self._largest_sizes.items() if _size(log) < size]
        judgement, series = judge_chain(
            jobs_of(self.attempt),
            format=self.log_format,
            min_iters=rules.floor,
            waive=rules.waive,
            cut_logs=cut,
        )
        if cut and self._stored and self._stored.judgement.verdict == "FAIL":
            judgement = self._stored.judgement  # the lines that showed the cause may be among those lost
        return _Result(with_fork_crash_recognised(judgement, self.attempt), series.columns())
