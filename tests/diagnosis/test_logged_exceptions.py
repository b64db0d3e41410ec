"""Exceptions that were logged or survived, and who is blamed for one that has no known cause."""

import json

import pytest

from tests.diagnosis.jobs import (
    COMPLETED,
    FAILED,
    OOM,
    SIGNAL,
    explain,
    judge,
    nfs_cleanup,
    notice,
    steps,
    torchrun_saw,
    traceback,
    uncaught,
    watchdog,
)
from tests.diagnosis.test_signatures import LOOK_ALIKES

LOGGED = f"2026-03-05 10:04:00 ERROR rank=3 the step failed: {OOM}\n"
LATER = steps(30, first=21)


@pytest.mark.parametrize("where", ["out", "err"])
def test_a_logged_exception_names_a_failure_but_makes_none(where):
    def cause(ending="", **options):
        out, err = (steps() + LOGGED, ending) if where == "out" else (steps(), LOGGED + ending)
        result = judge(out, err, **options)
        return result.cause, result.rank

    assert cause() == (None, None)
    assert cause(sacct=FAILED) == cause(torchrun_saw(1, 3), sacct=FAILED) == ("cuda_oom", 3)
    assert cause(min_iters=50) == ("cuda_oom", 3)


def test_a_traceback_in_the_out_names_the_timeouts_and_the_hang_that_follow():
    out = steps() + uncaught(OOM, 1)
    assert judge(out, watchdog(0), FAILED).cause == "cuda_oom"
    assert judge(out, sacct="77|TIMEOUT|0:0|04:00:00|n1").cause == "cuda_oom"


def test_what_training_survived_names_nothing():
    assert judge(steps() + LOGGED + traceback(OOM) + LATER, torchrun_saw(1, 0), FAILED).cause == "exception"
    optional = "ModuleNotFoundError: No module named 'apex'\n"
    assert judge(err=optional + watchdog(0), sacct=FAILED).cause == "nccl_timeout"
    assert judge(err=optional, min_iters=50).cause == "too_few_iterations"


def test_a_save_that_failed_is_why_there_is_no_checkpoint():
    failed = "ERROR Failed to save checkpoint: [Errno 13] Permission denied\n"
    assert (
        judge(steps(save=False) + failed + steps(30, 21, save=False), sacct=COMPLETED).cause
        == "checkpoint_write"
    )


SURVIVED = [
    *LOOK_ALIKES,
    LOGGED,
    traceback("OSError: cannot identify the file"),
    uncaught("ImportError: no apex", file="/env/site-packages/lib/__init__.py"),
    "Exception ignored in: <function __del__>\n" + uncaught("AssertionError"),
    "Exception in thread Sender:\n" + traceback("BrokenPipeError", file="/env/site-packages/tracker.py"),
    "--- Logging error ---\n" + traceback("TypeError: not all arguments converted") + "Call stack:\n",
    "ERROR: ld.so: object 'a.so' cannot be preloaded (cannot open shared object file): ignored.\n",
    '  File "/src/train.py", line 3, in <module>\n    show_stack()\n',
    'print("ValueError: a line of source")\nMeanSquaredError: 0.25\n',
]


@pytest.mark.parametrize("text", SURVIVED)
def test_a_log_that_trains_on_is_no_failure(text):
    assert explain(text + steps() + text + LATER).cause is None


@pytest.mark.parametrize("text", [nfs_cleanup(), *LOOK_ALIKES, *SURVIVED[-6:]])
def test_noise_at_the_exit_is_no_failure(text):
    assert explain(steps() + text).cause is None


def test_what_was_survived_is_noted():
    assert "cannot identify" in explain(steps() + traceback("OSError: cannot identify") + LATER).notes[0]


def test_an_exception_in_a_log_without_steps_is_no_failure_unless_its_cause_is_known():
    assert explain(steps(), traceback("KeyError: 1")).cause is None
    assert explain(steps(), traceback(OOM)).cause == "cuda_oom"
    assert explain(steps(), uncaught("KeyError: 1")).cause == "exception"


def test_an_exception_that_is_logged_all_through_a_run_is_not_its_end():
    skipped = traceback("ValueError: bad sample")
    assert explain(steps() + skipped + LATER + skipped).cause is None
    assert explain(steps() + skipped * 300 + "KeyError: 'other'\n").cause is None


@pytest.mark.parametrize(
    ("last_words", "cause"),
    [
        (LOGGED, "cuda_oom"),
        ("Training failed: RuntimeError('CUDA error: device-side assert triggered')\n", "cuda_error"),
        ("KeyError: 'labels'\n", "exception"),
        ("ERROR ValueError: no class of that name\n", "exception"),
        (json.dumps({"level": "error", "exc_info": uncaught("ValueError: size mismatch")}), "shape_mismatch"),
        ('  File "train.py", line 3\n    x =\n       ^\nSyntaxError: invalid syntax\n', "exception"),
        (
            "n1:5:9 [0] net_ib.cc:9 NCCL WARN NET/IB : Got completion with error 12, opcode 0\n",
            "nccl_network",
        ),
        ("train.py: error: argument --lr: expected one argument\n", "config_error"),
    ],
)
def test_last_words_are_enough_for_explain(last_words, cause):
    assert explain(steps() + last_words).cause == cause


def printed(first, last):
    return "".join(f"step {n} loss 0.5 lr 0.0001 tokens 65536\n" for n in range(first, last + 1))


def test_steps_that_were_buffered_until_the_crash_do_not_hide_it():
    assert explain(uncaught(OOM) + printed(1, 100)).cause == "cuda_oom"
    assert explain(printed(1, 200) + uncaught(OOM) + printed(201, 300)).cause == "cuda_oom"


def test_a_restart_that_gets_further_leaves_a_note_and_its_own_failure_is_the_cause():
    restarted = (
        steps() + uncaught(OOM, 1) + torchrun_saw(1, 1) + notice(" DUE TO JOB REQUEUE") + steps(30, 11)
    )
    assert explain(restarted).cause is None
    assert "out of memory" in explain(restarted).notes[0]
    assert explain(restarted + torchrun_saw(-9, 1)).cause == "host_oom"


def test_a_trainer_that_ignores_sigterm_for_a_while_has_still_run_out_of_time():
    assert explain(steps() + notice() + LATER).cause == "time_limit"


def test_logs_that_were_joined_in_any_order_keep_the_failure():
    assert explain(uncaught(OOM) + steps()).cause == "cuda_oom"
    assert explain(steps() + uncaught(OOM, 0) + steps() + uncaught(SIGNAL)).cause == "cuda_oom"


LIBRARY_FRAME = '  File "/env/site-packages/lib/core.py", line 7, in run\n    fail()\n'


@pytest.mark.parametrize(
    ("log", "blame"),
    [
        (uncaught("KeyError: 'x'"), "release"),
        (uncaught(LIBRARY_FRAME + "AttributeError: no such name"), None),
        (uncaught("OSError: [Errno 22] Invalid argument"), None),
        (uncaught("KeyError: 'LOCAL_RANK'"), "setup"),
        (torchrun_saw(1, 0), None),
        ("", None),
    ],
)
def test_the_release_is_blamed_only_for_what_its_own_code_raised(log, blame):
    result = judge(err=log, sacct=FAILED)
    assert (result.cause, result.blame) == ("exception", blame)


def test_the_deepest_frame_in_the_users_code_is_shown():
    found = explain(traceback(LIBRARY_FRAME * 5 + "TypeError: bad", 0))
    assert found.summary.endswith("TypeError: bad, at /src/train.py:3 in step.")
    assert '  File "/src/train.py", line 3, in step' in found.evidence


def test_an_interrupt_that_only_ends_the_wait_after_a_logged_exception_is_not_the_cause():
    caught, interrupt = traceback("KeyError: 'x'"), uncaught("KeyboardInterrupt")
    assert explain(caught + interrupt).cause == "exception"
    assert explain(caught + "preparing the next shard\n" * 20 + interrupt).cause == "cancelled"


def test_the_exception_of_a_notebooks_cell_is_the_cause():
    wrapper = uncaught(
        "nbclient.exceptions.CellExecutionError: An error occurred while executing the following cell:"
    )
    cell = f"train()\n\nOutOfMemoryError   Traceback (most recent call last)\nCell In[3], line 1\n\n{OOM}\n"
    assert explain(wrapper + cell).cause == "cuda_oom"
