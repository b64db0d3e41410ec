from contextlib import closing
from pathlib import Path

import pytest

from seatrial import owned
from seatrial.job import recorder as recorder_module
from seatrial.job.logs import Logs
from seatrial.job.recorder import Recorder
from seatrial.runs.attempt import DISK_WAS_FULL, Attempt
from seatrial.workflow.settle import _completed

FULL = Path("/dev/full")


@pytest.fixture
def recorder(tmp_path):
    attempt = Attempt(owned.make_folder(tmp_path / "001"))
    with closing(Logs(attempt, [])) as logs:
        yield Recorder(attempt, logs, "7")


def test_a_write_outlasts_a_short_spell_of_a_full_disk(recorder):
    places = iter([FULL, recorder.attempt.out])
    recorder.write(lambda: next(places).write_text("written"))
    assert recorder.attempt.out.read_text() == "written"
    assert recorder.disk_full_at is not None


@pytest.mark.parametrize("trainer_started", [False, True])
def test_a_job_that_could_record_nothing_is_reported_as_that(recorder, monkeypatch, trainer_started):
    monkeypatch.setattr(recorder_module, "_FULL_DISK_WAIT_SECONDS", 0)
    recorder.save(trainer_started=trainer_started)
    with pytest.raises(OSError, match="No space"):
        recorder.write(lambda: FULL.write_text("lost"))
    record = _completed(recorder.attempt, started=True, row=None, refusal="")
    assert (record.outcome != "trained", record.reason) == (True, DISK_WAS_FULL)
