"""What holds for every check: the gate, lost evidence, and our own faults."""

import json
import shutil
from itertools import product
from pathlib import Path

import pytest

from seatrial.checks.data import DataCheck
from seatrial.checks.outcomes import failed, passed
from seatrial.checks.registry import CHECKS
from seatrial.checks.stored import Findings, Measurement, last_checks
from seatrial.config.checks import CHECK_NAMES
from seatrial.probe.schema import Fault
from seatrial.report.checks import verdict_line
from seatrial.report.collect import collect
from seatrial.report.grade import gate_problems
from seatrial.runs.checkpoint_contents import Contents
from seatrial.runs.checkpoints import SavedCheckpoint
from tests.checks import records
from tests.checks.made_up_traces import write_trace
from tests.checks.test_resume import resumed_records, trial, unbroken_records
from tests.validation.results import Results

SAVED = SavedCheckpoint(path="iter_3", step=3, files={"iter_3": 10}, written_ns=0)
ANOTHER_TOLERANCE = {"memory": {"action": "warn", "mb_per_step": 5}}


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = Results()
    results.configure(checks={}, accept=["cpu", "subset"])
    return results


def train(results, bug=None):
    """Make up a run of one rank with all its evidence."""
    attempt = results.train(checkpoints=[SAVED], first_step=1, further_starts=["resume/unchanged"])
    damage = "it holds NaN." if bug == "checkpoint_corrupt" else None
    Contents(paths=["iter_3"], tensors=4, tensor_files=1, damage=damage).save(
        attempt.folder / "checkpoint.json"
    )
    records.write(attempt.probe, unbroken_records(cleared=bug == "no_update"))
    folder, restored = (
        attempt.folder / "resume/unchanged",
        {"moments": ()} if bug == "resume_mismatch" else {},
    )
    records.write(folder / "probe", resumed_records(restored=restored))
    trial().save(folder / "trial.json")
    return attempt


def judged(results):
    validation = results.validation()
    validation.store()
    return validation.planned[0].judgement


def gate(results):
    validation = results.validation()
    report = collect(validation)
    return verdict_line(report), gate_problems(report, validation.plan.settings)


def delete(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def cut(path):
    for file in [path] if path.is_file() else [each for each in path.rglob("*") if each.is_file()]:
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:4]))


def test_each_check_in_the_config_is_in_the_registry_in_the_same_order():
    assert [check.name for check in CHECKS] == [*CHECK_NAMES, "baseline", "canary"]


def test_checks_with_nothing_to_examine_deny_nothing_even_when_off(results):
    train(results)
    assert [each.name for each in results.state().checks if not each.applies] == [
        "replicas",
        "objective",
        "gradients",
        "twins",
        "start",
        "memory",
        "metrics",
    ]
    assert gate(results) == ("PASS", [])
    results.configure(checks=dict.fromkeys(["replicas", "gradients", "memory"], "off"))
    assert gate(results) == ("PASS", [])


@pytest.mark.parametrize(
    ("accept", "open_problems"),
    [([], 2), (["unmeasured:data"], 1), (["unmeasured:data", "unmeasured:loss"], 0), (["unmeasured"], 0)],
)
def test_a_check_that_is_off_shuts_the_gate_unless_it_is_accepted(results, accept, open_problems):
    train(results)
    results.configure(checks={"data": "off", "loss": "off"}, accept=["cpu", "subset", *accept])
    line, problems = gate(results)
    assert (line, len(problems)) == ("PASS (not measured: data, loss)", open_problems)
    assert "unmeasured" in [shortfall.id for shortfall in collect(results.validation()).shortfalls]


def test_a_crash_in_a_check_is_our_fault_and_shuts_the_gate(results, monkeypatch):
    train(results)
    monkeypatch.setattr(DataCheck, "decide", lambda _check, facts: facts.no_such_fact)
    line, (problem,) = gate(results)
    assert line == "PASS (not measured: data)"
    assert "crashed with AttributeError" in problem
    assert "Seatrial's fault" in problem
    judged(results)
    monkeypatch.setattr(DataCheck, "decide", lambda _check, _facts: passed("Fine."))
    assert gate(results) == ("PASS", [])


def test_a_probe_that_gave_up_is_our_fault(results):
    records.write(train(results).probe, [*unbroken_records(), Fault("KeyError")])
    blamed = {each.name: each.blame for each in results.state().checks if each.blame}
    assert blamed == dict.fromkeys(["updates", "data", "settings", "objective", "start"], "seatrial")


@pytest.mark.parametrize(
    ("bug", "evidence"),
    [("checkpoint_corrupt", "checkpoint.json"), ("no_update", "probe"), ("resume_mismatch", "resume")],
)
def test_no_loss_of_evidence_or_records_turns_a_failure_into_a_pass(results, bug, evidence):
    attempt = train(results, bug)
    assert judged(results).cause == bug
    whole = shutil.copytree(attempt.folder, Path("whole"))
    results.configure(checks=ANOTHER_TOLERANCE)
    documented = ["verdict.json", "steps.json", "findings.json", "checks.json"]
    for damage, records_lost in product((delete, cut), ([], documented)):
        for name in [evidence, *records_lost]:
            damage(attempt.folder / name)
        assert bug in [result.cause for result in last_checks(attempt)]
        assert [judged(results).cause for _ in range(2)] == [bug, bug]
        shutil.copytree(whole, attempt.folder, dirs_exist_ok=True)
    for name in [evidence, *documented, "findings.copy.json"]:
        delete(attempt.folder / name)
    assert [judged(results).cause for _ in range(2)] == ["evidence_lost"] * 2


def test_a_finding_outlasts_a_spell_of_being_turned_off_or_only_warned_of(results):
    attempt = train(results, "resume_mismatch")
    for action in ("warn", "off"):
        results.configure(checks={"resume": action})
        assert judged(results).verdict == "PASS"
    delete(attempt.folder / "resume")
    results.configure(checks=ANOTHER_TOLERANCE)
    assert judged(results).cause == "resume_mismatch"


def test_a_pass_whose_evidence_is_gone_stands_until_it_must_be_measured_again(results):
    attempt = train(results)
    judged(results)
    delete(attempt.folder / "resume")
    assert gate(results) == ("PASS", [])
    results.configure(checks=ANOTHER_TOLERANCE)
    assert gate(results)[0] == "PASS (not measured: resume)"


def test_a_failure_in_the_first_format_of_the_findings_is_kept(results):
    attempt = train(results)
    warned = {"name": "resume", "status": "note", "detail": "It was lost.", "cause": "resume_mismatch"}
    (attempt.folder / "findings.json").write_text(json.dumps({"format": 1, "key": "", "results": [warned]}))
    delete(attempt.folder / "resume")
    assert (judged(results).verdict, judged(results).summary) == ("FAIL", "It was lost.")


def train_two_shapes(results, factor=None):
    """The larger one's gradients are scaled by `factor`. Without one, neither has a trace."""
    results.configure(gpus=[1, 2], checks={"resume": "off", "checkpoint": "off", "data": "off"})
    one, two = results.train("E1-1gpu"), results.train("E1-2gpu")
    for attempt, rank, world in ((one, 0, 1), (two, 0, 2), (two, 1, 2)):
        training = records.training(rank=rank, world=world, tensors=records.alike(**records.DDP))
        records.write(attempt.probe, training)
        if factor:
            write_trace(attempt.probe, rank, world, factor if world > 1 else 1)
    return one, two


@pytest.mark.parametrize(
    "earlier", [passed("They agree."), failed("gradient_mismatch", "They differ."), None]
)
def test_runs_from_before_traces_keep_what_was_found_of_their_gradients(results, earlier):
    _, two = train_two_shapes(results)
    Findings(measurements={"gradients": Measurement(result=earlier)} if earlier else {}).store(two)
    (shown,) = (each for each in results.state("E1-2gpu").checks if each.name == "gradients")
    assert shown.status == (earlier.status if earlier else "not_measured")
    assert (earlier.detail if earlier else "seatrial retry") in shown.detail


def test_a_mismatch_between_shapes_outlasts_the_smaller_shapes_records(results):
    one, _ = train_two_shapes(results, factor=2)
    judged(results)
    for lost in (*one.probe.glob("*.trace"), one.probe, one.folder):
        delete(lost)
        results.configure(checks=results.config["checks"] | ANOTHER_TOLERANCE)
        assert results.state("E1-2gpu").judgement.cause == "gradient_mismatch"
    results.configure(gpus=[2, 4])
    assert results.state("E1-2gpu").passed


def test_the_logged_learning_rate_reaches_the_report(results):
    results.train(out="".join(f"step {step} loss {4 - step}.0 lr {step}e-4\n" for step in (1, 2, 3)))
    assert collect(results.validation()).runs[0].lr_curve == {1: 1e-4, 2: 2e-4, 3: 3e-4}
