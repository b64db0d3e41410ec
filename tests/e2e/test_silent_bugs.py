"""Trainings that end cleanly and are wrong, through the supervisor and all the checks."""

import json
import os
import shutil
import signal

import pytest
import yaml

from tests.e2e.test_supervision import each_experiment
from tests.support.planted_project import planted
from tests.support.project import until

pytestmark = pytest.mark.slow


def test_files_and_logs_alone_show_the_plainest_bugs(toy):
    faults = {
        "missing": ["fault=last_save_missing"],
        "raises": ["fault=last_save_raises"],
        "constant": ["lr=0"],
        "climbs": ["lr=1000"],
        "jumps": ["fault=jumps", "steps=30"],
        "leaves": ["fault=leaves", "fault_rank=1", "delay=0.3"],
    }
    each_experiment(toy, faults, gpus=2, floors={"jumps": 30, "leaves": 10}, checks={"resume": "off"})
    assert toy.verdicts() == {
        "missing-2gpu": "no_checkpoint",
        "raises-2gpu": "exception",
        "constant-2gpu": "static_loss",
        "climbs-2gpu": "diverged_loss",
        "jumps-2gpu": "too_few_iterations",
        "leaves-2gpu": "rank_exited",
    }
    checks = {"resume": "off", "loss": "warn", "updates": "fail"}
    assert toy.configure(checks=checks).validate().trained == []
    assert toy.verdicts()["constant-2gpu"] == "PASS"
    assert "unmeasured" in [shortfall["id"] for shortfall in toy.report()["shortfalls"]]


def test_an_extended_run_that_starts_again_fails(toy):
    toy.configure(experiments="E1", overrides=["fault=forgets"]).validate()
    toy.configure(floors=6).seatrial("retry", "--extend", "--later")
    toy.validate()
    assert toy.verdicts() == {"E1-1gpu": "resume_mismatch"}


def test_an_extended_run_prunes_its_own_checkpoints_and_not_the_users_copy(toy):
    toy.configure(experiments="E1").validate()
    (saved,) = toy.folder.glob("checkpoints/*/iter_*")
    shutil.copytree(saved, saved.with_name("iter_0_mine"))
    toy.configure(floors=6).seatrial("retry", "--extend", "--later")
    toy.validate()
    assert toy.verdicts() == {"E1-1gpu": "PASS"}
    assert (saved.exists(), saved.with_name("iter_0_mine").exists()) == (False, True)


def test_a_job_that_is_ended_during_its_resume_trial_keeps_its_result(toy):
    toy.change_recipe(training={"resumes": True})
    (toy.release / "train.py").write_text(
        (toy.release / "train.py")
        .read_text()
        .replace("\nfor step in", "\ntime.sleep(3600 * start)\nfor step in")
    )
    command = toy.configure(experiments="E1").begin()
    until(lambda: any("Resuming" in log.read_text() for log in toy.results.glob("runs/*/*/resume/*/job.out")))
    os.kill(json.loads((toy.attempt("E1-1gpu") / "job.json").read_text())["pid"], signal.SIGTERM)
    toy.finish(command)
    run = toy.runs()["E1-1gpu"]
    assert run["verdict"] == "PASS"
    assert {check["name"]: check["status"] for check in run["checks"]}["resume"] == "not_measured"


def test_a_place_in_the_data_that_is_lost_at_a_second_resume_fails_only_if_exact(tmp_path, frameworks_python):
    project = planted(tmp_path, "stateful", ["counts_from_resume"], frameworks_python, gpus=1)
    recipe = yaml.safe_load((tmp_path / "planted.yaml").read_text())
    recipe["launch"]["overrides"].append("save={{ early_save or stop_step }}")
    for is_exact, status in ((False, "note"), (True, "fail")):
        (tmp_path / "planted.yaml").write_text(
            yaml.safe_dump(recipe | {"training": {"exact_resume": is_exact}})
        )
        project.validate()
        (run,) = project.runs().values()
        resume = next(check for check in run["checks"] if check["name"] == "resume")
        assert (resume["status"], "a second time, from ckpt_8" in resume["detail"]) == (status, True), resume
        assert "it reads other batches next" in resume["detail"]


def test_the_culprit_of_a_hang_and_a_straggler_are_named(tmp_path, frameworks_python):
    watchdog = {"watchdog": {"at_least": 8}}
    cases, checks = ["misses_collective", "straggler"], {"resume": "off"}
    config = {"gpus": [2], "supervisor": watchdog, "checks": checks, "keep_checkpoints": 0}
    project = planted(tmp_path / "work", "plain", cases, frameworks_python, **config)
    project.validate()
    hung, slow = project.report()["runs"]
    assert (hung["cause"], hung["rank"]) == ("hang", 1)
    assert "rank 1 never joined collective" in hung["summary"]
    assert any(note.startswith("Straggler: rank 1") for note in slow["notes"])
    assert not list(project.folder.glob("checkpoints/*/ckpt_*"))
    assert (slow["checks"][0]["name"], slow["checks"][0]["status"]) == ("checkpoint", "pass")
