"""The acceptance rule, on jobs that Seatrial did not run."""

import gzip
from datetime import datetime, timedelta

import pytest

from seatrial.errors import InputError
from tests.diagnosis.jobs import (
    COMPLETED,
    FAILED,
    OOM,
    PEER_GONE,
    SIGNAL,
    START,
    TIMEOUT,
    judge,
    judge_all,
    nfs_cleanup,
    notice,
    steps,
    traceback,
)


def test_healthy_run_passes_with_its_figures():
    out = steps().replace("Time: 10s", "Time: 95s", 1)
    result, series = judge_all((out, "", COMPLETED))
    assert (result.verdict, result.summary) == ("PASS", "COMPLETED 0:0 at iter 20.")
    assert (result.first_loss, result.loss_min, result.loss_max, result.step_seconds) == (1, 0.05, 1, 10)
    assert series.columns()["seconds"][:2] == [95, 10]


def test_compilation_is_left_out_of_even_two_steps():
    assert judge(steps(2).replace("Time: 10s", "Time: 95s", 1)).step_seconds == 10


def test_clean_early_end_says_where_it_stopped():
    result = judge(min_iters=21)
    assert result.cause == "too_few_iterations"
    assert "COMPLETED 0:0 at iter 20" in result.summary
    assert judge(min_iters=20).verdict == "PASS"


@pytest.mark.parametrize("tail", ["nan | Time: 1s", "-inf | Time: 1s", "1e999"])
def test_one_nonfinite_loss_fails_although_training_recovers(tail):
    result = judge(steps().replace("0.2000 | Time: 10s", tail))
    assert result.cause == "nonfinite_loss"
    assert "iteration 5" in result.summary
    assert "NaN," not in result.model_dump_json()


def test_unstable_loss_on_another_rank_fails():
    result = judge(steps() + "[RANK 5] Unstable loss nan at iteration 7\n")
    assert (result.cause, result.rank, result.iters) == ("nonfinite_loss", 5, 20)


@pytest.mark.parametrize(
    ("sacct", "cause"),
    [
        ("77|COMPLETED|0:9|00:05:00|n1", "exception"),
        ("77|TIMEOUT|1:0|00:05:00|n1", "exception"),
        (COMPLETED + "77.0|OUT_OF_MEMORY|0:125|00:04:00|n1", "host_oom"),
        (COMPLETED + "77.0|CANCELLED|0:9|00:04:00|n1", "cancelled"),
        (COMPLETED + "77.0|FAILED|1:0|00:04:00|n1", "exception"),
        (COMPLETED + "77.batch|COMPLETED|0:0|00:05:00|n1\n77.extern|CANCELLED|0:0|00:05:00|n1", None),
        (TIMEOUT + "77.batch|CANCELLED|0:15|00:05:00|n1\n77.0|FAILED|1:0|00:05:00|n1", None),
        ("77|NODE_FAIL|1:0|00:01:00|n2\n77.0|CANCELLED|0:15|00:01:00|n2\n" + COMPLETED, None),
        ("77+0|COMPLETED|0:0|00:05:00|n1\n77+1|FAILED|1:0|00:05:00|n2", "exception"),
        (COMPLETED + "77.0|OUT_OF_M", "no_evidence"),
        ("77|RUNNING|0:0|00:05:00|n1", "no_evidence"),
        ("77.0|COMPLETED|0:0|00:05:00|n1", "no_evidence"),
    ],
)
def test_job_and_step_rows_decide(sacct, cause):
    assert judge(sacct=sacct).cause == cause


@pytest.mark.parametrize(
    "gap", [{"out": None}, {"out": ""}, {"err": None}, {"sacct": None}, {"sacct": "JobID|State|ExitCode\n"}]
)
def test_no_evidence_no_pass(gap):
    assert judge(**gap, min_iters=0).cause == "no_evidence"


def test_lost_log_is_no_hang():
    assert judge(None, sacct="77|TIMEOUT|0:0|01:00:00|n1").cause == "no_evidence"


def test_empty_err_passes_only_for_a_foreign_job():
    assert judge(err="", foreign=False).cause == "no_evidence"


def test_compressed_logs_are_read_and_cut_ones_never_pass():
    packed = gzip.compress(steps().encode())
    assert judge(packed).verdict == "PASS"
    assert judge(packed[:-6]).cause == "no_evidence"


def test_only_the_signal_traceback_after_the_time_limit_is_excused():
    assert judge(err=notice() + traceback(SIGNAL), sacct=TIMEOUT).verdict == "PASS"
    for err in (
        traceback(SIGNAL) + notice(),
        notice() + traceback(SIGNAL.replace("15", "2")),
        notice() + traceback(PEER_GONE, 1),
        notice() + traceback(SIGNAL) + "OSError: bad\n",
        notice() + traceback(f"OSError: bad\n{SIGNAL}"),
        notice() + "Traceback (most recent call last):\n" + traceback(SIGNAL),
        notice()
        + traceback("KeyError: 1")
        + "\nDuring handling of the above exception\n\n"
        + traceback(SIGNAL),
    ):
        assert judge(err=err, sacct=TIMEOUT).verdict == "FAIL", err


def test_signal_traceback_that_sigkill_cut_short_is_excused():
    cut = traceback("", function="_terminate_process_handler")
    assert judge(err=notice() + cut, sacct=TIMEOUT).verdict == "PASS"


def timed_out(silent, seconds=10, start=START, offset=0):
    elapsed = 60 + 19 * seconds + silent
    kill = start + timedelta(seconds=19 * seconds + silent, hours=offset)
    sacct = f"77|TIMEOUT|0:0|{elapsed // 86400}-{datetime.min + timedelta(seconds=elapsed):%H:%M:%S}|n1"
    return judge(steps(seconds=seconds, start=start), notice(at=kill), sacct).cause


@pytest.mark.parametrize(("seconds", "limit"), [(10, 600), (60, 1200)])
def test_hang_needs_both_ten_minutes_and_twenty_steps(seconds, limit):
    assert (timed_out(limit, seconds), timed_out(limit + 1, seconds)) == (None, "hang")


@pytest.mark.parametrize(
    "start", [datetime(2026, 12, 31, 23, 56), datetime(2027, 2, 28, 23, 56), datetime(2028, 2, 29, 23, 56)]
)
def test_hang_rule_across_the_end_of_a_year_or_of_february(start):
    assert [timed_out(silent, start=start) for silent in (300, 900, 86500)] == [None, "hang", "hang"]


@pytest.mark.parametrize("offset", [-8, -1, 1, 5.5, 13])
def test_hang_rule_when_slurm_is_in_another_zone(offset):
    assert [timed_out(silent, offset=offset) for silent in (30, 900, 3000)] == [None, "hang", "hang"]


def test_hang_is_found_from_elapsed_when_slurms_notice_is_absent():
    assert judge(sacct="77|TIMEOUT|0:0|01:00:00|n1").cause == "hang"


def test_any_stamped_line_breaks_the_silence():
    out = steps() + "[03-05 10:55:00|INFO|a.py:1:f] Validating\n"
    assert judge(out, notice(at=START + timedelta(hours=1)), "77|TIMEOUT|0:0|01:01:00|n1").verdict == "PASS"


def test_harmless_traceback_fails_by_name_until_waived():
    failed, waived = judge(err=nfs_cleanup()), judge(err=nfs_cleanup(), waive=["nfs_cleanup"])
    assert failed.cause == "exception"
    assert "harmless failure (nfs_cleanup)" in failed.summary
    assert (waived.verdict, waived.waived, len(waived.notes)) == ("PASS", ["nfs_cleanup"], 1)


def test_waiver_covers_nothing_else():
    chained = traceback("KeyError: 1") + "\nDuring handling of the above exception\n\n" + nfs_cleanup()
    for err in (chained, nfs_cleanup() + traceback("KeyError: 1"), nfs_cleanup() + "OSError: bad\n"):
        assert judge(err=err, waive=["nfs_cleanup"]).verdict == "FAIL"
    with pytest.raises(InputError, match="cannot be waived"):
        judge(waive=["cuda_oom"])


def test_failure_keeps_the_tails_and_hides_tokens():
    token = "hf_" + "a" * 34
    result = judge(steps(50), "noise\n" * 200 + traceback(f"{OOM} {token}"), FAILED)
    assert (len(result.err_tail), len(result.step_tail), result.sacct.state) == (100, 30, "FAILED")
    assert "Iteration 50:" in result.step_tail[-1]
    assert token not in result.model_dump_json()


def test_resumed_run_counts_its_new_iterations():
    result = judge("Resuming from iteration 30\n" + steps(40, first=31))
    assert (result.verdict, result.iters, result.new_iters) == ("PASS", 40, 10)
