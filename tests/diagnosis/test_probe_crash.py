"""A crash in the probe's own code is Seatrial's fault. One in a call that it passes on is not."""

import pytest

from tests.diagnosis.jobs import (
    FAILED,
    OOM,
    explain,
    judge,
    prefixed,
    steps,
    torchrun_saw,
    uncaught,
    watchdog,
)

PROBE = "/env/site-packages/seatrial/probe/hooks.py"
EARLIER_PROBE = "/env/site-packages/seatrial/job/node/hook/seatrial_probe/hooks.py"
TORCH = ("/env/site-packages/torch/autograd/graph.py", "run_backward")
TRAINER = ("/src/train.py", "<module>")
CUDA_ABORT = (
    "terminate called after throwing an instance of 'c10::AcceleratorError'\n"
    "  what():  CUDA error: initialization error\n"
    + "".join(
        f"frame #{n}: <unknown function> + 0x4f (0x7f00 in /env/libtorch_python.so)\n" for n in range(40)
    )
)
WORKER_LOST = uncaught("RuntimeError: DataLoader worker (pid 7) is killed by signal: Aborted. ", 0)
OURS = ("seatrial_failed", "seatrial")


def thread(name, *frames):
    lines = [f'  File "{file}", line 133 in {function}\n' for file, function in frames]
    return f"\n{name} 0x00007f01 (most recent call first):\n" + "".join(lines)


def dump(*threads, signal="Aborted"):
    return f"Fatal Python error: {signal}\n" + "".join(threads)


def raised(message, *frames):
    lines = [f'  File "{file}", line 9, in {function}\n    go()\n' for file, function in frames]
    return uncaught("".join(lines) + message, 0)


def blamed(err):
    err += torchrun_saw(1, 0)
    judged, explained = judge(err=err, sacct=FAILED), explain(steps(), err)
    assert (judged.cause, judged.blame) == (explained.cause, explained.blame)
    return judged.cause, judged.blame


@pytest.mark.parametrize("prefix", ["", "3: "])
@pytest.mark.parametrize("probe", [PROBE, EARLIER_PROBE])
def test_workers_that_abort_in_the_probes_fork_handler_are_our_fault(probe, prefix):
    idle = thread("Thread", *[TORCH] * 30, TRAINER)
    crashed = thread("Current thread", (probe, "on_fork"), (probe, "seatrial_hook"), TRAINER)
    assert blamed(prefixed(prefix, CUDA_ABORT * 4 + dump(idle, crashed) * 4 + WORKER_LOST)) == OURS


def test_the_verdict_shows_the_probes_frame_and_names_no_culprit():
    result = judge(err=CUDA_ABORT + dump(thread("Current thread", (PROBE, "on_fork"))), sacct=FAILED)
    assert (result.verdict, result.culprit) == ("FAIL", None)
    assert "CUDA error: initialization error" in result.summary
    assert any("in on_fork" in line for line in result.evidence)


@pytest.mark.parametrize(
    "err",
    [
        dump(thread("Current thread", TORCH, (PROBE, "checksum"), TRAINER), signal="Segmentation fault"),
        raised("KeyError: 'lr'", (PROBE, "seatrial_hook"), (PROBE, "before_step")),
        raised(OOM, (PROBE, "seatrial_hook"), (PROBE, "checksum"), TORCH),
    ],
)
def test_any_crash_under_the_probes_own_frames_is_ours(err):
    assert blamed(err) == OURS


@pytest.mark.parametrize(
    ("err", "cause"),
    [
        (raised(OOM, (PROBE, "seatrial_hook"), TORCH), "cuda_oom"),
        (raised("ImportError: x", (EARLIER_PROBE, "execute_then_act"), TORCH), "import_error"),
        (raised("KeyboardInterrupt", (PROBE, "checksum")), "cancelled"),
        (raised("RuntimeError: x", (PROBE, "checksum"), ("/src/train.py", "on_signal")), "exception"),
        (CUDA_ABORT + dump(thread("Current thread", TORCH, (PROBE, "seatrial_hook"))), "cuda_error"),
        (
            CUDA_ABORT + dump(thread("Thread", (PROBE, "watch")), thread("Current thread", TRAINER)),
            "cuda_error",
        ),
        (watchdog(0) + dump(thread("Thread", (PROBE, "checksum"), TRAINER)), "nccl_timeout"),
        (thread("Current thread", (PROBE, "checksum")), "exception"),
        (uncaught(OOM, 1) + dump(thread("Current thread", (PROBE, "on_exit"))), "cuda_oom"),
        (
            raised(OOM, TORCH)
            + "[rank0]: During handling of the above exception, another exception occurred:\n"
            + raised("KeyError: 1", (PROBE, "after_backward")),
            "cuda_oom",
        ),
    ],
)
def test_the_probes_presence_excuses_nothing(err, cause):
    assert blamed(err)[0] == cause
