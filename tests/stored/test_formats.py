"""What an earlier release stored still opens whole. Never regenerate a folder here; add one."""

import json
import shutil
from pathlib import Path

import pytest

from seatrial.config.load import Sources
from seatrial.diagnosis.attempt import JudgedAttempt, last_rules
from seatrial.errors import InputError
from seatrial.files import value_digest
from seatrial.inputs.lockfile import Lock
from seatrial.plan.identity import InputDigests, identity_of
from seatrial.plan.matrix import load_plan
from seatrial.runs.attempt import Attempt, Job, RunRecord
from seatrial.runs.golden import golden_text, load_golden
from seatrial.runs.report import Report
from seatrial.runs.spec import Manifests, Spec
from seatrial.runtimes.base import Image
from tests.support.project import Project

STORED = Path(__file__).with_name("format1")
WITH_THE_PROBE = Path(__file__).with_name("format2")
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
    stored = json.loads(path.read_text())
    if name == "spec":
        assert (stored.pop("on_slurm"), stored.pop("srun"), stored.pop("container")) == (False, [], [])
        stored |= {"format": 2, "backend": "local", "launch_options": [], "container": None}
    assert holds(RECORDS[name].load(path).model_dump(mode="json"), stored)


def test_a_format_1_spec_keeps_its_scheduler_options_and_its_container(tmp_path):
    stored = json.loads(next(STORED.glob("results/**/spec.json")).read_text())
    mounts = "/data:/data,/venv/seatrial/launch/node:/venv/seatrial/launch/node,<tmp>:<tmp>,/fsx:/fsx:ro"
    container = ["--container-image=/a.sqsh", f"--container-mounts={mounts}", "--container-workdir=/src"]
    (tmp_path / "spec.json").write_text(
        json.dumps(stored | {"on_slurm": True, "srun": ["--mpi=none"], "container": container})
    )
    spec = Spec.load(tmp_path / "spec.json")
    assert (spec.backend, spec.launch_options) == ("slurm", ["--mpi=none"])
    assert spec.container == Image(path="/a.sqsh", mounts=["/data:/data", "/fsx:/fsx:ro"], workdir="/src")


@pytest.mark.parametrize(("case", "digest"), json.loads((STORED / "identities.json").read_text()).items())
def test_a_shipped_recipes_runs_keep_their_identities(case, digest):
    recipe, tier = case.split()
    values = {"recipe": recipe, "gpus": [8, 16], "tier": tier, "device": "gpu"}
    plan = load_plan(Sources(values=values, with_default_file=False))
    assets = dict.fromkeys(plan.recipe.assets, "a")
    inputs = InputDigests(release="r", environment="e", assets=assets, dataset="d", container=None)
    assert value_digest({run.name: identity_of(plan, run, inputs).parts for run in plan.runs})[:16] == digest


def test_stored_results_are_reported_with_no_cache_and_nothing_runs_again(tmp_path):
    project = Project(shutil.copytree(STORED, tmp_path / "work"))
    ran = project.run()
    assert (ran.staged, "train_run" in ran.output) == (set(), False)
    assert project.verdicts() == {"E1-1gpu": "PASS", "E2-1gpu": "nonfinite_loss"}


@pytest.mark.parametrize("name", RECORDS)
def test_a_format_2_record_loses_nothing(name):
    path = next(WITH_THE_PROBE.glob(f"results/**/{name}.json"))
    assert holds(RECORDS[name].load(path).model_dump(mode="json"), json.loads(path.read_text()))


def test_the_probes_stored_records_give_the_same_results_and_nothing_runs_again(tmp_path):
    project = Project(shutil.copytree(WITH_THE_PROBE, tmp_path / "work"))
    ran = project.run()
    assert (ran.staged, "train_run" in ran.output) == (set(), False)
    assert project.verdicts() == {"plain-2gpu": "PASS", "drops_schedule-2gpu": "resume_mismatch"}
    checks = project.runs()["plain-2gpu"]["checks"]
    passed = [check["name"] for check in checks if check["status"] == "pass"]
    assert passed == ["checkpoint", "updates", "replicas", "data", "resume", "loss"]
    assert {check["name"] for check in checks if not check["applies"]} >= {"gradients", "memory", "metrics"}


def test_a_golden_file_opens_whole():
    path = Path(__file__).with_name("golden-format1.yaml")
    assert golden_text(load_golden(path)) == path.read_text()


def test_a_later_format_is_refused_by_name(tmp_path):
    (tmp_path / "lock.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        Lock.load(tmp_path / "lock.json")


def test_a_stored_ending_that_was_not_final_gives_way_to_the_supervisors_record(tmp_path):
    attempt = Attempt(shutil.copytree(STORED / "results/runs/E1-1gpu/001", tmp_path / "001"))
    attempt.sacct.write_text(attempt.sacct.read_text().replace("COMPLETED", "RUNNING"))
    assert JudgedAttempt(attempt, last_rules(attempt)).judgement.verdict == "PASS"
