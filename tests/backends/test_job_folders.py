"""A back end deletes a job's files only where they are shown to be Seatrial's."""

import json

import pytest

from seatrial.backends import backend_for
from seatrial.backends.gang.records import JobFolder, KeeperEnd, Order
from seatrial.backends.slurm.submission import clear_up
from seatrial.config.settings import Settings
from tests.backends.contract import request_for


@pytest.mark.parametrize("is_this_job", [True, False])
def test_an_unmarked_slurm_folder_is_removed_only_if_its_record_names_the_job(is_this_job, tmp_path):
    request, folder = request_for(tmp_path), tmp_path / ".slurm"
    (folder / "logs").mkdir(parents=True)
    (folder / "logs/7.log").write_text("last words")
    (folder / "job.json").write_text(json.dumps({"label": request.token if is_this_job else "another"}))
    clear_up(request)
    assert (request.log.read_text(), folder.exists()) == ("last words", not is_this_job)


def test_an_ssh_job_with_no_marks_is_still_collected(tmp_path):
    request, folder = request_for(tmp_path), JobFolder(tmp_path / "seatrial-earlier-0000")
    folder.path.mkdir()
    order = Order(command=[], nodes=1, minutes=1, join_seconds=1, lost_seconds=3, place={"host": "a"})
    folder.order_file.write_text(order.model_dump_json())
    folder.end_file(0).write_text(KeeperEnd(time=0, exit_code=-9).model_dump_json())
    request.log.write_text("started\n")

    backend = backend_for("ssh", Settings())
    job = backend.find(request)
    assert backend.collect({job: request})[job.id].job.kind == "cancelled"
    assert request.log.read_text().startswith("started\nthe job's first process was killed")
