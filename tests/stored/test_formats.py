"""What an earlier release stored still opens whole. Never regenerate a folder here; add one."""

import json
import shutil
from pathlib import Path

import pytest

from seatrial.errors import InputError
from seatrial.inputs.lockfile import Lock
from seatrial.runs.attempt import Job, RunRecord
from seatrial.runs.report import Report
from seatrial.runs.spec import Manifests, Spec
from tests.support.project import Project

STORED = Path(__file__).with_name("format1")
RECORDS = {"report": Report, "lock": Lock, "spec": Spec, "manifests": Manifests, "run": RunRecord, "job": Job}


def holds(now, stored):
    if isinstance(stored, dict):
        return all(key in now and holds(now[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(now) == len(stored) and all(map(holds, now, stored))
    return now == stored


@pytest.mark.parametrize("name", RECORDS)
def test_a_stored_record_loses_nothing(name):
    path = next(STORED.glob(f"results/**/{name}.json"))
    assert holds(RECORDS[name].load(path).model_dump(mode="json"), json.loads(path.read_text()))


def test_stored_results_are_reported_with_no_cache_and_nothing_runs_again(tmp_path):
    project = Project(shutil.copytree(STORED, tmp_path / "work"))
    ran = project.run()
    assert (ran.staged, "train_run" in ran.output) == (set(), False)
    assert project.verdicts() == {"E1-1gpu": "PASS", "E2-1gpu": "nonfinite_loss"}


def test_a_later_format_is_refused_by_name(tmp_path):
    (tmp_path / "lock.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        Lock.load(tmp_path / "lock.json")
