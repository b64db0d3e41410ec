"""Judging a stored attempt: what is written, and what lost files can and cannot change."""

import json
import shutil
from pathlib import Path

import pytest

from seatrial import owned
from seatrial.diagnosis.attempt import JudgedAttempt, last_rules, step_columns
from seatrial.runs.attempt import Attempt
from tests.diagnosis.test_probe_crash import CUDA_ABORT, WORKER_LOST

STORED = Path(__file__).parents[1] / "stored/format1/results/runs/E1-1gpu/001"


@pytest.fixture
def attempt(tmp_path):
    owned.make_folder(tmp_path / "runs")
    return Attempt(shutil.copytree(STORED, tmp_path / "runs/001"))


def judged(attempt):
    return JudgedAttempt(attempt, last_rules(attempt))


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_ino) for path in folder.rglob("*")}


def test_judging_writes_nothing_and_storing_writes_once(attempt):
    before = snapshot(attempt.folder)
    result = judged(attempt)
    assert (result.judgement.verdict, result.columns["step"][0]) == ("PASS", 1)
    assert snapshot(attempt.folder) == before
    result.store()
    stored = snapshot(attempt.folder)
    judged(attempt).store()
    assert before != stored == snapshot(attempt.folder)


@pytest.mark.parametrize("name", ["steps.json", "verdict.json"])
@pytest.mark.parametrize("content", [None, "", '{"format": 1, "col', "[]"])
def test_a_damaged_result_is_made_again(attempt, name, content):
    whole = judged(attempt)
    whole.store()
    file = attempt.folder / name
    original = file.read_text()
    file.unlink()
    if content is not None:
        file.write_text(content)
    again = judged(attempt)
    assert (again.judgement, again.columns) == (whole.judgement, whole.columns)
    assert step_columns(attempt) == whole.columns
    again.store()
    assert file.read_text() == original


def test_losing_the_line_that_failed_a_run_does_not_make_it_pass(attempt):
    healthy = attempt.out.read_text()
    attempt.out.write_text(healthy + "Unstable loss nan at iteration 3\n")
    judged(attempt).store()
    attempt.out.write_text(healthy)
    for _ in range(2):
        assert judged(attempt).judgement.cause == "nonfinite_loss"
        judged(attempt).store()


def test_a_pass_whose_log_was_cut_stands_again_once_the_log_is_restored(attempt):
    whole = attempt.out.read_text() + "Done\n"
    for text, cause in [(whole, None), (whole.removesuffix("Done\n"), "no_evidence"), (whole, None)]:
        attempt.out.write_text(text)
        assert judged(attempt).judgement.cause == cause
        judged(attempt).store()


@pytest.mark.parametrize(
    ("format", "updated", "cause"),
    [(1, True, "seatrial_failed"), (1, False, "native_crash"), (2, True, "native_crash")],
)
def test_an_abort_after_a_fork_is_ours_if_the_unsafe_probe_had_seen_an_update(
    attempt, format, updated, cause
):
    start, rest = attempt.err.read_text().lstrip().split("\n", 1)
    attempt.err.write_text(f"{start}\n{CUDA_ABORT.splitlines()[0]}\n{CUDA_ABORT}{WORKER_LOST}{rest}")
    records = [{"event": "process", "format": format}]
    if updated:
        records.append({"event": "update", "updates": 0, "backwards": 1, "rates": [0.1]})
    attempt.probe.mkdir()
    (attempt.probe / "7.jsonl").write_text("".join(json.dumps(each | {"time": 1}) + "\n" for each in records))
    assert judged(attempt).judgement.cause == cause
