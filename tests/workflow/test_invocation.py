import subprocess
import sys

import pytest

from seatrial.workflow.invocation import Invocation


def test_the_order_to_stop_outlasts_its_command_but_not_into_the_next(tmp_path):
    command, watcher = Invocation(tmp_path), Invocation(tmp_path)
    command.open(trains=True)
    assert not watcher.interrupted()
    command.interrupt()
    command.close()
    assert watcher.interrupted()
    command.open(trains=True)
    assert not watcher.interrupted()


def test_jobs_outlive_a_lost_command_unless_it_was_told_to_stop(tmp_path):
    watcher = Invocation(tmp_path)
    program = "import pathlib, sys; from seatrial.workflow.invocation import Invocation as I"
    subprocess.run(
        [sys.executable, "-c", f"{program}; I(pathlib.Path(sys.argv[1])).open(True)", tmp_path], check=True
    )
    with pytest.raises(SystemExit):
        watcher.interrupted()
    watcher.interrupt()
    assert watcher.interrupted()
