"""The files that the rules read and write in the results folder.

Each can be made again from the attempts and the pins. Those are never a rule's output, since Snakemake
deletes the outputs of a job that fails.
"""

from dataclasses import dataclass
from pathlib import Path

from seatrial.diagnosis.attempt import evidence_key, rules_for
from seatrial.records import Record
from seatrial.report.files import REPORT_FILES
from seatrial.runs.attempt import run_folder
from seatrial.runs.report import Report
from seatrial.runs.state import RunState
from seatrial.runs.verdict import Judgement

STAGING_STEPS = ("environment", "assets", "dataset")
RECEIPT_STEPS = ("provision", *STAGING_STEPS, "lock", "preflight", "gate", "publish")
"""The steps that leave only a receipt, and are in the DAG only when they have work to do."""


class Receipt(Record):
    """What a step did or found."""

    places: dict[str, str] = {}
    """Where it put things, by name."""
    warnings: list[str] = []


class TrainingOutcome(Record):
    withheld: dict[str, str] = {}
    """By run name, why a run that was due has no verdict."""


class LatestAttempt(Record):
    attempt: int = 0
    """The number of the attempt that counts, or 0 if the run has none to judge."""


class RunJudgement(LatestAttempt):
    key: str | None = None
    judgement: Judgement | None = None


class Verdicts(Record):
    key: str
    report: Report


def attempt_to_judge(state: RunState) -> int:
    """Return the number of the attempt that gives a run its verdict, or 0 if none does."""
    return state.attempts[-1].number if state.from_logs else 0


@dataclass(frozen=True)
class Outputs:
    results: Path

    @property
    def plan(self) -> Path:
        return self.results / "plan.json"

    def receipt(self, step: str) -> Path:
        return self.results / "steps" / f"{step}.json"

    @property
    def training(self) -> Path:
        return self.results / "training.json"

    def latest(self, run: str) -> Path:
        return run_folder(self.results, run) / "latest.json"

    def judgement(self, run: str) -> Path:
        return run_folder(self.results, run) / "judgement.json"

    @property
    def verdicts(self) -> Path:
        return self.results / "verdicts.json"

    @property
    def report(self) -> list[Path]:
        return [self.results / name for name in REPORT_FILES]

    def judgement_is_current(self, state: RunState) -> bool:
        stored, number = RunJudgement.cached(self.judgement(state.run.name)), attempt_to_judge(state)
        key = evidence_key(state.attempts[-1], rules_for(state.plan, state.run)) if number else None
        return stored is not None and (stored.attempt, stored.key) == (number, key)
