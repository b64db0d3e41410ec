"""Launchers, prefixes and tangled lines, in `judge` and `explain` alike."""

import pytest

from tests.diagnosis.jobs import (
    FAILED,
    OOM,
    SIGNAL,
    TIMEOUT,
    explain,
    judge,
    notice,
    prefixed,
    steps,
    torchrun_saw,
    traceback,
    uncaught,
)

ACCELERATE = "/env/site-packages/accelerate/commands/launch.py"
COMMAND = "subprocess.CalledProcessError: Command '['/env/bin/python', 'train.py']' "
SPAWN = "torch.multiprocessing.spawn."


def both(log):
    """Return the cause and the rank, on which the two commands must agree."""
    judged, explained = judge(err=log, sacct=FAILED), explain(steps() + log)
    assert (judged.cause, judged.rank) == (explained.cause, explained.rank)
    return explained.cause, explained.rank


def deepspeed_saw(code):
    return f"[ERROR] [launch.py:3:h] ['python', '--local_rank=3', 'INFO'] exits with return code = {code}\n"


@pytest.mark.parametrize(
    ("log", "cause", "rank"),
    [
        (deepspeed_saw(-9), "host_oom", None),
        (deepspeed_saw(-11), "native_crash", None),
        (deepspeed_saw(-7), "shared_memory", None),
        (deepspeed_saw(-15), "cancelled", None),
        (deepspeed_saw(1), "exception", None),
        (uncaught(OOM) + deepspeed_saw(1), "cuda_oom", None),
        (
            uncaught(COMMAND + "died with <Signals.SIGKILL: 9>.", file=ACCELERATE + "/__main__.py"),
            "host_oom",
            None,
        ),
        (traceback(COMMAND + "returned non-zero exit status 245.", file=ACCELERATE), "native_crash", None),
        (uncaught(OOM) + uncaught(COMMAND + "returned non-zero exit status 1."), "cuda_oom", None),
        (
            uncaught("CalledProcessError: Command '['tar', 'x']' died with <Signals.SIGKILL: 9>."),
            "exception",
            None,
        ),
        (
            uncaught(SPAWN + "ProcessExitedException: process 2 terminated with signal SIGSEGV"),
            "native_crash",
            2,
        ),
        (
            "mpirun noticed that process rank 5 with PID 0 on node n2 exited on signal 9 (Killed).\n",
            "host_oom",
            5,
        ),
        (
            "YOUR APPLICATION TERMINATED WITH THE EXIT STRING: Illegal instruction (signal 4)\n",
            "native_crash",
            None,
        ),
        (
            "[rank: 1] Child process with PID 7 terminated with code -9. Forcefully terminating\n",
            "host_oom",
            1,
        ),
        ("run.sh: line 4:  912 Killed                  python train.py\n", "host_oom", None),
        (" 12%|#| 3/25 [00:03<00:22,  1.00it/s]Killed\n", "host_oom", None),
        ("srun: error: n2: task 3: Segmentation fault (core dumped)\n", "native_crash", 3),
        (
            "[n1:00412] Signal: Aborted (6)\n",
            "native_crash",
            None,
        ),
        ("double free or corruption (!prev)\n", "native_crash", None),
        (
            "=   BAD TERMINATION OF ONE OF YOUR PROCESSES\n=   EXIT CODE: 139\n",
            "native_crash",
            None,
        ),
        ("ORTE has lost communication with a remote daemon.\n", "node_failure", None),
        (torchrun_saw(127, 0), "launch_failed", 0),
        (torchrun_saw(-6, 1), "native_crash", 1),
        (uncaught(SIGNAL), "cancelled", None),
        (uncaught(SIGNAL.replace("15", "1")), "cancelled", None),
    ],
)
def test_an_exit_is_named_by_its_signal(log, cause, rank):
    assert both(log) == (cause, rank)


def test_a_signal_from_outside_is_not_the_releases_fault():
    assert judge(err=traceback(SIGNAL), sacct=FAILED).blame == "setup"


@pytest.mark.parametrize(
    "wrapper",
    [
        SPAWN + "ProcessRaisedException: \n\n-- Process 0 terminated with the following error:\n{}",
        "submitit.core.utils.FailedJobError: Job (task=0) failed during processing with trace:\n------\n{}",
        "TypeError: Caught TypeError in DataLoader worker process 0.\nOriginal {}",
    ],
)
def test_the_exception_inside_a_wrapper_is_the_one_that_is_shown(wrapper):
    found = explain(
        uncaught(wrapper.format(traceback("TypeError: no len", file="/src/net.py", function="forward")))
    )
    assert found.summary.endswith("TypeError: no len, at /src/net.py:3 in forward.")


def test_rays_nested_frames_lead_to_the_workers_exception():
    frames = '  File "/src/worker.py", line 8, in update\n    go()\n' * 30
    assert both(
        uncaught(f"ray.exceptions.RayTaskError(RuntimeError): ray::Actor.update() (pid=7)\n{frames}{OOM}")
    ) == (
        "cuda_oom",
        None,
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("zsh: killed     python train.py", "host_oom"),
        ("[1]    77 segmentation fault (core dumped)  python train.py", "native_crash"),
        ("fish: Job 1, 'python train.py' terminated by signal SIGSEGV", "native_crash"),
        ("Process finished with exit code 137", "host_oom"),
        ("Process finished with exit code 0", None),
        ("job.sh: fork: Resource temporarily unavailable", "process_limit"),
    ],
)
def test_other_shells_report_a_death_too(line, cause):
    assert explain(f"{line}\n").cause == cause


def test_an_actor_that_failed_to_start_or_lost_its_node_has_that_cause():
    died = "ray.exceptions.ActorDiedError: The actor died "
    frame = '  File "/src/w.py", line 3, in __init__'
    creation = f"because of an error raised in its creation task\n{frame}\nKeyError: 1"
    found = explain(uncaught(died + creation))
    assert (found.blame, found.summary) == (
        "release",
        "The trainer failed: KeyError: 1, at /src/w.py:3 in __init__.",
    )
    lost = "(raylet) Node a has been marked dead because the detector has missed its heartbeats.\n"
    assert explain(lost + uncaught(died + "unexpectedly")).cause == "node_failure"


def test_a_ray_worker_that_died_is_not_guessed_at_but_its_own_words_count():
    died = uncaught(
        "ray.exceptions.ActorDiedError: The actor died unexpectedly before finishing this task.\n"
        "Worker exit detail: (1) The process is killed by SIGKILL by OOM killer. (3) crashed due to SIGSEGV"
    )
    assert (both(died)[0], explain(died).blame) == ("worker_died", None)
    assert both("(Actor pid=7) *** SIGSEGV received at time=1 on cpu 3 ***\n" + died)[0] == "native_crash"


def test_submitit_says_why_it_was_signalled():
    caught = "submitit WARNING (2026-03-05 10:04:00,1) - Caught signal SIGUSR2 on n1: this job is {}.\n"
    gave_up = traceback(
        "submitit.core.utils.UncompletedJobError: Job not requeued because: not checkpointable."
    )
    assert explain(steps(), caught.format("timed-out") + gave_up).cause == "time_limit"
    assert explain(steps(), caught.format("preempted") + gave_up).cause == "preempted"


@pytest.mark.parametrize(
    ("prefix", "rank"),
    [
        ("[rank1]:[rank9]: ", 9),
        (" 1: [default1]:[rank9]: ", 9),
        ("[1,9]<stderr>:", 9),
        ("[9]<stderr>:", 9),
        ("worker-1: [rank9]: ", 9),
        ("192.0.2.7: ", None),
        ("[pod/train-worker-1/main] 2026-03-05T10:04:00.123456789Z [rank9]: ", 9),
        ("(Trainer pid=77, ip=192.0.2.7) [rank9]: ", 9),
        ("trainer_1  | ", None),
        ("ERROR 03-05 10:04:00 [core.py:12] ", None),
    ],
)
def test_any_prefixes_leave_the_cause(prefix, rank):
    assert both(prefixed(prefix, uncaught(OOM))) == ("cuda_oom", rank)


def test_a_rank_that_starts_inside_another_ranks_line_keeps_its_own_traceback():
    first, second = uncaught("KeyError: 'x'", 2).rstrip("\n"), uncaught(OOM, 5)
    assert both(first + second) == ("exception", 2)
    assert both(second.rstrip("\n") + first + "\n") == ("cuda_oom", 5)


HEADER, FRAME = "Traceback (most recent call last):", '  File "/src/train.py", line 3, in <module>'


@pytest.mark.parametrize(
    "ending",
    [
        "RuntimeErrorRuntimeError: : CUDA error: out of memoryCUDA error: out of memory\n\n",
        "    go()RuntimeError\n: CUDA error: out of memory    \ngo()\nRuntimeError: \n",
        "RuntimeError: Connection closed by peer\nRuntimeError: CUDA error: out of memory\n",
    ],
)
def test_tracebacks_that_cut_into_each_other_keep_their_cause(ending):
    assert both(f"{HEADER}{HEADER}\n{FRAME}\n{FRAME}\n{ending}")[0] == "cuda_oom"


def test_a_mistake_is_not_hidden_by_the_lost_peer_that_it_is_tangled_with():
    log = f"{HEADER}\n{HEADER}\n{FRAME}\n{FRAME}\nRuntimeError: Connection closed by peer\nKeyError: 'x'\n"
    assert both(log)[0] == "exception"
    assert "KeyError" in explain(log).summary


def launchers_signalled(nodes):
    frame = '  File "/env/torch/distributed/run.py", line 9, in main\n'
    parts = [f"{HEADER}\n", frame, f"{SIGNAL}\n", "\nDuring handling of the above exception, another\n\n"]
    parts += [
        f"{HEADER}\n",
        frame,
        "RuntimeError: reentrant call inside <_io.BufferedWriter name='<stderr>'>\n",
    ]
    return "".join(part * nodes for part in parts)


@pytest.mark.parametrize("cut", [False, True])
def test_a_time_limit_on_several_nodes_is_excused_but_no_failure_among_its_tracebacks(cut):
    err = notice() + launchers_signalled(4)
    if cut:
        err = err.replace(
            f"{SIGNAL}\n{SIGNAL}", SIGNAL.replace("SignalException", "SignalExceptiontorch.") + "15", 1
        )
    assert judge(err=err, sacct=TIMEOUT).verdict == "PASS"
    assert explain(steps() + err).cause == "time_limit"
    among = err.replace(f"{SIGNAL}\n", f"{SIGNAL}\n{traceback('KeyError: 1')}", 1)
    assert judge(err=among, sacct=TIMEOUT).cause == "exception"


def test_a_boxed_traceback_is_read_but_not_the_source_in_it():
    box = (
        "╭── Traceback (most recent call last) ──╮\n│ /src/train.py:9 in <module> │\n"
        '│ ❱ 9 │ check(x, "CUDA out of memory") │\n╰──────╯\nKeyError: 1\n'
    )
    found = explain(box)
    assert (found.cause, found.blame) == ("exception", "release")
    assert "/src/train.py:9" in found.summary
