"""The probe never harms the training: not at a fork, in a capture, from a thread or at exit."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from seatrial.probe import HOOK, reads, schema
from seatrial.probe.frames import arose_in_probe
from seatrial.runs.probe import read_processes, read_ranks, save_options

HAZARDS = Path(__file__).with_name("test_safety_trainers") / "hazards.py"


def run_probed(folder, words, training=False):
    save_options(folder, schema.Options(training=training))
    variables = {"PYTHONPATH": str(HOOK), "SEATRIAL_PROBE": str(folder), "RANK": "0"}
    variables |= {"SEATRIAL_LOADER_WAITS": str(folder), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(words, env=os.environ | variables, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_a_trainer_that_forks_captures_and_is_signalled_comes_to_no_harm(tmp_path, frameworks_python):
    passed = run_probed(tmp_path, [frameworks_python, HAZARDS], training=True)
    assert len(passed.split()) == 5
    (rank,) = read_ranks(tmp_path)
    assert (rank.updates, rank.all(schema.Fault)) == (7, [])
    assert any(update.own_gpu for update in rank.all(schema.Update))
    samples, waiting = map(int, next(tmp_path.glob("*.waits")).read_text().split())
    assert samples > waiting


def test_a_descriptor_that_the_trainer_closed_and_used_again_is_not_written_to(tmp_path):
    script = "import os; os.closerange(3, 99); [os.open('own', os.O_WRONLY | os.O_CREAT) for _ in range(9)]"
    run_probed(tmp_path, [sys.executable, "-c", script])
    assert (tmp_path / "own").read_bytes() == b""
    assert read_processes(tmp_path)[0].all(schema.Exited)


def test_a_signal_handlers_error_is_not_lost_while_a_read_is_recorded(tmp_path):
    script = """
import os, signal
def stop(number, frame):
    raise TimeoutError
class Interrupted:
    calls = 0
    def __fspath__(self):
        self.calls += 1
        if self.calls == 2:  # the first is Python's own
            signal.raise_signal(signal.SIGUSR1)
        return "file"
signal.signal(signal.SIGUSR1, stop)
os.path.exists(Interrupted())
"""
    options = reads.Options(log=f"{tmp_path}/log", inside=[], left_out=[], release=[], not_imported=[])
    variables = os.environ | {"PYTHONPATH": str(HOOK), reads.VARIABLE: json.dumps(options)}
    done = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True)
    assert done.stderr.endswith("TimeoutError\n")


def test_no_action_of_a_thread_is_under_way_at_a_fork_or_at_exit(tmp_path):
    script = """
import atexit, os, threading, time
atexit.register(lambda: print("at exit:", held.locked()))
from seatrial_probe import background
held, began = threading.Lock(), threading.Event()
def act():
    with held:
        began.set()
        time.sleep(0.1)
background.repeat(act, 0.01)
began.wait()
if os.fork() == 0:
    print("in the child:", held.locked(), flush=True)
    os._exit(0)
os.wait()
began.clear()
began.wait()
"""
    (tmp_path / "script.py").write_text(script)
    variables = os.environ | {"PYTHONPATH": str(HOOK)}
    printed = subprocess.check_output([sys.executable, tmp_path / "script.py"], env=variables, text=True)
    assert printed.splitlines() == ["in the child: False", "at exit: False"]


def test_only_the_background_module_starts_threads_and_nothing_sleeps_in_a_judged_trainer():
    users = {"sleep": set(), "start_new_thread": set(), "Thread": set()}
    for path in HOOK.parent.rglob("*.py"):
        if path.parent.name == "rehearsal":  # no judged run loads it, and it watches the trainer's own sleep
            continue
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.Attribute) and node.attr in users:
                users[node.attr].add(path.stem)
    assert users == {
        "sleep": {"background"},
        "start_new_thread": {"background"},
        "Thread": set(),
    }


@pytest.mark.parametrize(
    ("frames", "is_ours"),
    [
        ([("/x/seatrial/job/node/hook/seatrial_probe/hooks.py", "on_fork"), ("train.py", "main")], True),
        ([("/x/torch/_tensor.py", "tolist"), ("/x/seatrial/probe/tensors.py", "_fetch")], True),
        ([("/x/torch/autograd/graph.py", "run"), ("/x/seatrial/probe/hooks.py", "seatrial_hook")], False),
        ([("train.py", "main")], False),
    ],
)
def test_the_probes_own_frames_are_told_from_those_that_pass_a_call_on(frames, is_ours):
    assert arose_in_probe(frames) == is_ours
