"""The probe in real ranks, and the checks on what it wrote."""

import pytest

from seatrial.runs.probe import ProbeOptions, read_ranks
from tests.support.planted.cases import expected

pytestmark = pytest.mark.slow

# The supervisor finds these, and has tests of its own.
BY_THE_SUPERVISOR = (
    "truncated",
    "empty_shard",
    "no_ddp+rank_leaves",
    "counter_jumps",
    "saves_first+never_again",
)
CASES = {case: cause for case, cause in expected("plain").items() if case not in BY_THE_SUPERVISOR}
BUGS = {case: cause for case, cause in CASES.items() if cause}


@pytest.mark.parametrize(("case", "cause"), BUGS.items())
def test_a_planted_bug_fails_with_its_cause(bench, case, cause):
    shapes = (1, 2) if cause == "gradient_mismatch" else (2,)
    results = bench.checks(case, shapes, resume=cause == "resume_mismatch")
    assert next((each.cause for each in results.values() if each.status == "fail"), None) == cause, results


@pytest.mark.parametrize("case", [case for case in CASES if case not in BUGS])
def test_a_healthy_variant_raises_no_alarm_and_is_measured(bench, case):
    results = bench.checks(case)
    assert not [each for each in results.values() if each.status == "fail"]
    assert {results[name].status for name in ("checkpoint", "updates", "data")} <= {"pass", "note"}


@pytest.mark.parametrize(
    "case", ["dropout+noise+validation", "fsdp2+autocast", "compile+dropout", "scaler+stream"]
)
def test_the_probe_changes_no_bit_of_the_training(bench, case):
    for name, options in (("off", None), ("on", ProbeOptions(training=True, stop=10, saves=True))):
        words = [f"case={case}+all_digits", f"out={bench.folder / name}"]
        assert bench.run(bench.folder / name, 2, words, options) == [0, 0]
    logs = [(bench.folder / name / "job.out").read_text() for name in ("off", "on")]
    assert (logs[0], logs[0].count("loss")) == (logs[1], 10)
    assert [
        bool(rank.moved) and not rank.events["fault"] for rank in read_ranks(bench.folder / "on/probe")
    ] == [True] * 2
