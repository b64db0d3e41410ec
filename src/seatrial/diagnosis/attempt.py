"""The judgement on one of our attempts, kept beside its logs until they, the rules or the judge change."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from seatrial.config.logs import LogFormat
from seatrial.diagnosis.accounting import read_accounting
from seatrial.files import source_digest, value_digest, write_atomic
from seatrial.plan.matrix import Plan, Run
from seatrial.records import Frozen, Record
from seatrial.runs.attempt import Attempt
from seatrial.runs.ending import Ending
from seatrial.runs.verdict import CheckResult, Judgement

Columns = dict[str, list[Any]]


class Rules(Frozen):
    logs: LogFormat
    floor: int
    waive: list[str]


class StoredVerdict(Record):
    key: str
    rules: Rules
    judgement: Judgement


class StoredChecks(Record):
    checks: list[CheckResult] = []


def rules_for(plan: Plan, run: Run) -> Rules:
    return Rules(logs=plan.recipe.logs, floor=run.floor, waive=plan.settings.waive)


def last_rules(attempt: Attempt) -> Rules:
    """Return the rules of the latest judging, or else those at submission."""
    if stored := StoredVerdict.cached(attempt.folder / "verdict.json"):
        return stored.rules
    return Rules(logs=attempt.spec.logs, floor=attempt.spec.run.floor, waive=attempt.spec.waive)


def last_checks(attempt: Attempt) -> list[CheckResult]:
    return (StoredChecks.cached(attempt.folder / "checks.json") or StoredChecks()).checks


def store_checks(attempt: Attempt, checks: list[CheckResult]) -> None:
    if checks != last_checks(attempt):
        StoredChecks(checks=checks).save(attempt.folder / "checks.json")


def jobs_of(attempt: Attempt) -> list[tuple[Path, Path, Ending]]:
    """Return the logs and the ending of each job of the attempt's chain, and of each restart inside one."""
    jobs = []
    for link in attempt.chain():
        record = link.record()
        earlier = map(link.before_restart, range(1, record.restarts + 1))
        jobs += [(part.out, part.err, Ending()) for part in earlier]
        # Format 1 kept only sacct.txt, and could store rows in it that were not final.
        ending = Ending.find(link.ending_file) or read_accounting(link.sacct)
        stale = ending.job and ending.job.kind == "unfinished" and record.ended_at
        jobs.append((link.out, link.err, record.own_ending() if stale else ending))
    return jobs


def evidence_key(attempt: Attempt, rules: Rules) -> str:
    """Return a digest of all that the judgement depends on, the judge's own tables and code included."""
    files = [path for link in attempt.chain() for path in (link.out, link.err, link.sacct, link.ending_file)]
    sizes = [path.stat().st_size if path.exists() else None for path in files]
    judge = source_digest("logs", "diagnosis", "checks", "runs", "backends", "config")
    return value_digest([judge, rules.model_dump(mode="json"), sizes])


@dataclass(frozen=True)
class JudgedAttempt:
    """An attempt under some rules. It is judged when first asked, unless a current judgement is stored."""

    attempt: Attempt
    rules: Rules
    store: bool = True

    @property
    def judgement(self) -> Judgement:
        return self._result[0]

    @property
    def columns(self) -> Columns:
        """Each logged step, with its loss, grad_norm and seconds."""
        return self._result[1] or step_columns(self.attempt)

    @cached_property
    def key(self) -> str:
        return evidence_key(self.attempt, self.rules)

    @cached_property
    def _result(self) -> tuple[Judgement, Columns | None]:
        folder, rules, key = self.attempt.folder, self.rules, self.key
        stored = StoredVerdict.cached(folder / "verdict.json")
        if stored and stored.key == key and (folder / "steps.json").exists():
            return stored.judgement, None
        from seatrial.diagnosis.job import judge_chain  # a rerun with nothing to do judges nothing

        judgement, series = judge_chain(
            jobs_of(self.attempt), format=rules.logs, min_iters=rules.floor, waive=rules.waive
        )
        if not self.store:
            return judgement, series.columns()
        write_atomic(folder / "steps.json", json.dumps({"format": 1, "columns": series.columns()}))
        StoredVerdict(key=key, rules=rules, judgement=judgement).save(folder / "verdict.json")
        return judgement, None


def step_columns(attempt: Attempt) -> Columns:
    """Return the steps that the latest judging stored."""
    columns: Columns = json.loads((attempt.folder / "steps.json").read_bytes())["columns"]
    return columns
