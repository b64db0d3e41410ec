"""The verdict on one of our own attempts, kept beside its logs until the rules or the logs change."""

import json
from pathlib import Path
from typing import Any

from seatrial import __version__
from seatrial.config.logs import LogFormat
from seatrial.errors import InputError
from seatrial.files import value_digest, write_atomic
from seatrial.judge.verdict import Judgement
from seatrial.launch.attempt import Attempt
from seatrial.plan.matrix import Plan, Run
from seatrial.records import Frozen, Record

Files = tuple[Path, Path, Path]


class Rules(Frozen):
    logs: LogFormat
    floor: int
    waive: list[str]


class StoredVerdict(Record):
    key: str
    rules: Rules
    judgement: Judgement


def rules_for(plan: Plan, run: Run) -> Rules:
    return Rules(logs=plan.recipe.logs, floor=run.floor, waive=plan.settings.waive)


def _files(attempt: Attempt) -> list[Files]:
    return [(link.out, link.err, link.sacct) for link in attempt.chain()]


def evidence_key(attempt: Attempt, rules: Rules) -> str:
    sizes = [path.stat().st_size if path.exists() else None for files in _files(attempt) for path in files]
    return value_digest([__version__, rules.model_dump(mode="json"), sizes])


def _stored(folder: Path) -> StoredVerdict | None:
    try:
        return StoredVerdict.find(folder / "verdict.json")
    except InputError:
        return None  # it is made again from the logs


def judge_attempt(attempt: Attempt, rules: Rules) -> Judgement:
    key, stored = evidence_key(attempt, rules), _stored(attempt.folder)
    if stored and stored.key == key and (attempt.folder / "steps.json").exists():
        return stored.judgement
    # Imported here: a rerun with nothing to do judges nothing.
    from seatrial.judge.job import judge_chain

    judgement, series = judge_chain(
        _files(attempt), format=rules.logs, min_iters=rules.floor, waive=rules.waive
    )
    write_atomic(attempt.folder / "steps.json", json.dumps({"format": 1, "columns": series.columns()}))
    StoredVerdict(key=key, rules=rules, judgement=judgement).save(attempt.folder / "verdict.json")
    return judgement


def step_columns(attempt: Attempt) -> dict[str, list[Any]]:
    """Of an attempt that has been judged: step, loss, grad_norm and seconds."""
    columns: dict[str, list[Any]] = json.loads((attempt.folder / "steps.json").read_bytes())["columns"]
    return columns


def last_rules(attempt: Attempt) -> Rules:
    """Those of the latest judging, or else those at submission."""
    if stored := _stored(attempt.folder):
        return stored.rules
    return Rules(logs=attempt.spec.logs, floor=attempt.spec.run.floor, waive=attempt.spec.waive)


def rules_beside(folder: Path) -> tuple[list[Files], LogFormat, int, list[str]] | None:
    """How the report judges the attempt in `folder`; None if that spec.json is not one of ours."""
    attempt = Attempt(folder.absolute())
    try:
        rules = last_rules(attempt)
        return _files(attempt), rules.logs, rules.floor, rules.waive
    except InputError:
        return None
