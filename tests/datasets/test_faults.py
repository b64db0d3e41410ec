"""Kills, a full disk, and two pipelines on one cache."""

import random
import resource
import signal
import subprocess
import sys
import time

import psutil
import pytest

from seatrial.datasets import state
from tests.datasets.builders import contents, request_for, stage

GENERATE = {"clips": 4, "frames": 8, "size": "64x64"}
STAGE = """
import sys
from seatrial.datasets.request import DatasetRequest
from seatrial.errors import InputError
from tests.datasets.builders import stage
print("ready", flush=True)
try:
    stage(DatasetRequest.model_validate_json(sys.argv[1]))
except InputError as error:
    sys.exit(str(error))
"""


@pytest.fixture
def start(pytestconfig):
    started = []

    def start(request, **options):
        command = [sys.executable, "-u", "-c", STAGE, request.model_dump_json()]
        process = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=pytestconfig.rootpath,
            **options,
        )
        started.append(process)
        assert process.stdout.readline() == "ready\n"
        return process

    yield start
    for process in started:
        process.kill()


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    request = request_for(tmp_path_factory.mktemp("clean"), generate=GENERATE)
    record = stage(request)
    return record, contents(state.root(request, record))


def outcome(request):
    record = state.known(request)
    assert state.damage(request, record) == []
    return record, contents(state.root(request, record))


@pytest.mark.slow
def test_kills_in_every_step_and_a_rerun_equal_a_clean_run(tmp_path, start, clean):
    request, draw = request_for(tmp_path, generate=GENERATE), random.Random(0)
    for step_before in ("", "", "generated", "found", "found", "transcoded", "transcoded"):
        process = start(request)
        while step_before and not (process.stdout.readline() or step_before).startswith(
            (step_before, "staged")
        ):
            pass
        time.sleep(draw.uniform(0, 0.04 if step_before else 0.15))
        process.kill()
        process.communicate(timeout=30)
        if (record := state.known(request)) and not state.damage(request, record):
            assert outcome(request) == clean
    stage(request)
    assert outcome(request) == clean
    assert not list(request.cache.rglob("partial/*@*"))


def workers_of(process):
    deadline = time.monotonic() + 30
    while len(workers := psutil.Process(process.pid).children()) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return workers


def test_workers_end_with_their_parent(tmp_path, start):
    process = start(request_for(tmp_path, generate={"frames": 100_000}))
    workers_of(process)
    process.kill()
    # The workers hold the output pipe too, so it closes only when they are gone.
    assert process.communicate(timeout=30)[0] == ""


def test_a_killed_worker_is_explained(tmp_path, start):
    process = start(request_for(tmp_path, generate={"frames": 100_000}))
    workers_of(process)[0].kill()
    assert "A video worker was killed" in process.communicate(timeout=30)[1]


def test_no_room_to_write_is_a_clear_error_and_marks_no_clip_corrupt(tmp_path, source, start):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))

    request = request_for(tmp_path, source, skip_bad_clips=True)
    printed, error = start(request, preexec_fn=limit).communicate()
    assert "6 videos to do" in printed and error.startswith("The disk is full under")
    assert state.known(request) is None
    record = stage(request)
    assert (record.clips, record.left_out) == (3, ())


def test_two_pipelines_share_one_cache_at_once(tmp_path, start, clean):
    first = request_for(tmp_path, generate=GENERATE)
    requests = [first, first.model_copy(update={"records": tmp_path / "other"})]
    processes = []
    for request in requests:
        processes.append(start(request))
        processes[-1].send_signal(signal.SIGSTOP)
    for process in processes:
        process.send_signal(signal.SIGCONT)
    assert [(process.communicate()[1], process.returncode) for process in processes] == [("", 0)] * 2
    assert [outcome(request) for request in requests] == [clean] * 2
