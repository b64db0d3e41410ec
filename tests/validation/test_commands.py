"""The commands that look at a results folder or change it, run in this process."""

import re
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from seatrial.cli.main import main
from seatrial.runs.attempt import Job
from seatrial.runs.results_folder import holding_results
from tests.validation.results import NAN, OWN_FAULT


@pytest.fixture
def seatrial(results, monkeypatch, capsys):
    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["seatrial", *arguments])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, "".join(capsys.readouterr())

    return command


@pytest.mark.parametrize("command", ["status", "plan", "logs"])
def test_looking_writes_nothing_and_works_beside_a_running_command(results, seatrial, command):
    results.train()
    with holding_results(results.folder):
        before = results.stamps()
        assert (seatrial(command)[0], results.stamps()) == (0, before)


@pytest.mark.parametrize("command", ["update", "retry"])
def test_a_command_that_writes_is_refused_beside_a_running_one(results, seatrial, monkeypatch, command):
    monkeypatch.setattr("seatrial.runs.results_folder._LOCK_WAIT_SECONDS", 0)
    results.train(out=NAN)
    with holding_results(results.folder):
        before = results.stamps()
        code, said = seatrial(command)
        assert (code, "Another Seatrial command (process" in said) == (2, True)
        assert results.stamps().keys() == before.keys()


def test_status_gives_a_command_that_retries_our_own_faults_and_no_other_failure(results, seatrial):
    results.configure(experiments=["E1", "E2"])
    results.train("E1-1gpu", out=NAN)
    results.train("E2-1gpu", **OWN_FAULT)
    results.configure(experiments=["E1"])
    _, said = seatrial("status", "--config", "experiments=[E1, E2]")
    command = re.search(r"^E2-1gpu failed by Seatrial's own fault.*`seatrial (.*)`", said, re.MULTILINE)[1]
    assert seatrial(*shlex.split(command), "--later")[0] == 0
    results.configure(experiments=["E1", "E2"])
    assert [state.action for state in results.validation().planned] == ["done", "train"]


@pytest.mark.parametrize("damage", ["", '{"format": 1, "x', "[]"])
def test_no_damaged_record_gives_a_traceback_or_a_pass(results, seatrial, damage):
    results.train(out=NAN)
    results.validation().store()
    for path in sorted(results.folder.rglob("*.json")):
        whole = path.read_bytes()
        path.write_text(damage)
        for command in ("status", "logs"):
            code, said = seatrial(command)
            assert "Traceback" not in said and "PASS" not in said, (path, said)
            assert code == 0 or f"{path} is damaged" in said
        assert seatrial("cancel")[0] == 0
        path.write_bytes(whole)


def test_a_missing_record_does_not_make_a_failed_run_due_again(results, seatrial):
    attempt = results.train(out=NAN)
    results.validation().store()
    attempt.record_file.unlink()
    code, said = seatrial("status")
    assert (code, said.startswith(f"{attempt.record_file} is missing")) == (2, True)


def test_a_damaged_mark_is_made_again_but_a_strangers_folder_is_refused(results, seatrial, tmp_path):
    results.train()
    (results.folder / ".seatrial-owned").write_text("")
    assert seatrial("update")[0] == 0
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/report.md").write_text("mine")
    code, said = seatrial("update", "--config", "results_dir=theirs")
    assert (code, "Seatrial did not make it" in said) == (2, True)
    assert [path.name for path in (tmp_path / "theirs").iterdir()] == ["report.md"]


@pytest.mark.parametrize("damaged", ["001/run.json", "001/spec.json", "002/run.json", "002/spec.json"])
def test_no_damaged_record_keeps_a_job_from_being_cancelled(results, seatrial, damaged):
    results.train(out="", kind="failed", outcome="never_started")
    attempt = results.submit()
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as process:
        born = psutil.Process(process.pid).create_time()
        Job(id="local-1", host=socket.gethostname(), pid=process.pid, born=born).save(attempt.job_file)
        Path(attempt.folder.parent, damaged).write_text("")
        code, said = seatrial("cancel")
        ended = process.poll() is not None
        process.kill()
    assert (code, "E1-1gpu/002: cancelled job" in said, ended) == (0, True, True), said
