"""The supervisor, on one machine, around real processes that misbehave."""

import json
import os
import signal

import psutil
import pytest

from tests.support.project import until

FOR_EVER = ["steps=100000", "delay=0.05"]


def record(project, name, number=1):
    return json.loads((project.attempt(name, number) / "run.json").read_text())


def each_experiment(project, faults, **config):
    """One experiment for each set of overrides, all in one command."""
    recipe = project.folder / "toy.yaml"
    experiments = "".join(f"  {name}: {{floor: 3}}\n" for name in faults)
    recipe.write_text(recipe.read_text().replace("  E1: {floor: 3}\n  E2: {floor: 4}\n", experiments))
    return project.configure(overrides=faults, **config).validate()


def test_each_run_ends_as_soon_as_its_result_is_known_and_leaves_no_process(toy):
    faults = {
        "healthy": FOR_EVER,
        "nan": [*FOR_EVER, "fault=nan", "save=99999"],
        "crash": [*FOR_EVER, "fault=crash", "fault_rank=1", "save=99999"],
        "daemon": ["fault=daemon"],
        "torn": ["fault=torn"],
        "alone": ["fault=alone"],
    }
    each_experiment(toy, faults, gpus=2)
    assert toy.verdicts() == {
        "healthy-2gpu": "PASS",
        "nan-2gpu": "nonfinite_loss",
        "crash-2gpu": "exception",
        "daemon-2gpu": "PASS",
        "torn-2gpu": "checkpoint_corrupt",
        "alone-2gpu": "wrong_world_size",
    }
    stops = [record(toy, f"{name}-2gpu")["stop_reason"] for name in ("healthy", "nan", "crash")]
    assert stops == ["evidence", "nonfinite", "crash"]
    assert record(toy, "healthy-2gpu")["checkpoints"][0]["files"]
    assert toy.runs()["crash-2gpu"]["trainer_exit_code"] == 1
    assert toy.lingering() == []
    assert (toy.report()["verdict"], toy.report()["release_grade"]) == ("FAIL", False)
    assert {run["device"] for run in toy.report()["runs"]} == {"CPU"}


def test_the_watchdog_names_the_stuck_rank(toy):
    overrides = ["fault=hang", "fault_rank=2", "fault_step=3", "delay=0.3"]
    watchdog = {"at_least": 4, "first_step": 8}
    toy.configure(
        experiments="E1", gpus=3, gpus_per_node=3, overrides=overrides, supervisor={"watchdog": watchdog}
    )
    toy.validate()
    run = toy.runs()["E1-3gpu"]
    assert (run["cause"], run["rank"]) == ("hang", 2)
    assert "wait_for_data" in run["summary"]
    assert (toy.attempt("E1-3gpu") / "stacks.txt").read_text().count("wait_for_other_ranks") == 2
    assert toy.lingering() == []


def test_a_run_that_asked_for_gpus_and_got_none_fails(toy):
    toy.variables["CUDA_VISIBLE_DEVICES"] = ""
    assert toy.configure(experiments="E1", device="gpu").validate().trained == []
    assert toy.verdicts() == {"E1-1gpu": "no_gpu"}


def test_a_run_that_writes_into_the_release_fails(toy):
    toy.configure(experiments="E1", overrides=["fault=litter"]).validate()
    (toy.release / "litter.txt").unlink()
    assert toy.validate().trained == []
    assert toy.verdicts() == {"E1-1gpu": "tree_modified"}


def test_the_dataset_is_copied_to_the_node_for_the_run_alone(toy, tmp_path):
    local = tmp_path / "node local"
    (local / "seatrial-killed").mkdir(parents=True)
    (local / "seatrial-killed/.seatrial-in-use").touch()
    (local / "seatrial-not-ours").mkdir()
    dataset = {"node_local": str(local), "audit": False}
    toy.configure(gpus=2, dataset=dataset, overrides={"E2": ["fault=crash"]}).validate()
    assert toy.verdicts() == {"E1-2gpu": "PASS", "E2-2gpu": "exception"}
    assert str(local) in (toy.attempt("E1-2gpu") / "command.txt").read_text()
    assert (toy.attempt("E1-2gpu") / "job.out").read_text().count("8 videos") == 2
    assert [path.name for path in local.iterdir()] == ["seatrial-not-ours"]


@pytest.mark.slow
def test_ctrl_c_stops_the_run_and_a_lost_shell_does_not(toy):
    hold = toy.folder / "hold"
    hold.touch()
    toy.configure(experiments="E1", overrides=[f"hold={hold}"])
    first = toy.snakemake("report")
    until(lambda: toy.logged("E1-1gpu", "Iteration 1"))
    assert "Another Seatrial command" in toy.run(code=2).output
    os.killpg(first.pid, signal.SIGINT)
    toy.finish(first, code="error")
    assert (record(toy, "E1-1gpu")["outcome"], toy.lingering()) == ("interrupted", [])

    second = toy.snakemake("report")
    until(lambda: toy.logged("E1-1gpu", "Iteration 1", number=2))
    os.killpg(second.pid, signal.SIGKILL)
    second.wait()
    until(lambda: record(toy, "E1-1gpu", 2)["iters"])
    live = json.loads(toy.seatrial("status", "--json").output)["runs"][0]
    assert (live["state"], live["iters"], live["loss"]) == ("RUNNING", 1, 3.24)

    third, watching = toy.snakemake("report"), toy.start("seatrial", "status", "--watch", "--interval=0.5")
    until(lambda: "picking up" in third.log.read_text() and "RUNNING" in watching.log.read_text())
    hold.unlink()
    assert toy.finish(third).trained == []
    assert "PASS" in toy.finish(watching).output
    assert (toy.verdicts(), toy.runs()["E1-1gpu"]["attempt"]) == ({"E1-1gpu": "PASS"}, 2)


def test_a_killed_supervisor_takes_its_trainer_with_it_and_is_no_pass(toy):
    command = toy.configure(experiments="E1", tier="fullrun", overrides=["delay=0.05"]).begin()
    until(lambda: toy.logged("E1-1gpu", "Saved checkpoint"))
    psutil.Process(json.loads((toy.attempt("E1-1gpu") / "job.json").read_text())["pid"]).kill()
    toy.finish(command)
    assert toy.verdicts() == {"E1-1gpu": "NOT_RUN"}
    assert toy.lingering() == []


RESUMER = """
import shutil
outside, hold = Path(os.environ["TOY_OUTSIDE"]), Path(os.environ["TOY_HOLD"])
print("key:", os.environ["ACME_KEY"], "webhook:", "SEATRIAL_WEBHOOK_URL" in os.environ, flush=True)
if not start:
    os.link(out / "iter_000000003/state.json", outside)
    (out / "iter_000000003/folder").write_text(str(out))
else:
    old = Path((out / "iter_000000003/folder").read_text())
    outside.write_text("overwritten in place")
    (old / "iter_000000003/state.json").write_text("overwritten in place")
    shutil.rmtree(old)
    print("done with it", flush=True)
    while hold.exists():
        time.sleep(0.1)
"""


@pytest.mark.parametrize("killed", [False, True])
def test_a_further_start_neither_alters_the_checkpoint_nor_leaves_a_secret(toy, tmp_path, killed):
    toy.variables |= {"TOY_OUTSIDE": str(tmp_path / "outside"), "TOY_HOLD": str(tmp_path / "hold")}
    toy.variables |= {"ACME_KEY": "Made-Up-Key", "SEATRIAL_WEBHOOK_URL": "no address"}
    toy.change_recipe(training={"resumes": True}).add_to_trainer(RESUMER).configure(experiments="E1")
    trainer = toy.release / "train.py"
    trainer.write_text(trainer.read_text().replace('int(config["steps"]) + 1', "4"))
    attempt = toy.attempt("E1-1gpu")
    trial_log = attempt / "resume/extended/job.out"
    if killed:
        (tmp_path / "hold").touch()
        command = toy.begin()
        until(lambda: trial_log.exists() and "* webhook: False\ndone with it" in trial_log.read_text())
        os.killpg(command.pid, signal.SIGKILL)
        psutil.Process(json.loads((attempt / "job.json").read_text())["pid"]).kill()
        assert toy.lingering() == []
        del toy.variables["ACME_KEY"]
    toy.validate()

    assert toy.verdicts() == {"E1-1gpu": "PASS"}
    assert record(toy, "E1-1gpu")["checkpoint_examined"]
    (output,) = toy.folder.glob("checkpoints/*/")
    assert json.loads((output / "iter_000000003/state.json").read_text())[0] == 3
    for log in (attempt / "job.out", trial_log):
        assert "key: *********** webhook: False" in log.read_text()
    assert not [path for path in toy.results.rglob("*") if path.is_file() and b"Made-Up" in path.read_bytes()]


def test_max_gpu_hours_holds_back_what_could_exceed_it(toy):
    assert toy.configure(experiments="E1", gpus=[1, 2], max_gpu_hours=1.5).validate().trained == ["E1-1gpu"]
    assert toy.verdicts() == {"E1-1gpu": "PASS", "E1-2gpu": "NOT_RUN"}
    assert "max_gpu_hours" in toy.runs()["E1-2gpu"]["summary"]


def test_max_gpus_at_once_keeps_runs_apart(toy):
    toy.configure(max_gpus_at_once=1, overrides=["delay=0.5"]).validate()
    spans = sorted((r["started_at"], r["ended_at"]) for r in (record(toy, name) for name in toy.runs()))
    assert spans[0][1] <= spans[1][0]


def test_a_harmless_traceback_fails_until_it_is_waived_with_a_note(toy):
    toy.configure(experiments="E1", overrides=["fault=nfs"]).validate()
    assert toy.verdicts() == {"E1-1gpu": "exception"}
    assert "harmless" in toy.runs()["E1-1gpu"]["summary"]
    assert toy.configure(waive="nfs_cleanup").validate().trained == []
    assert toy.verdicts() == {"E1-1gpu": "PASS"}
    assert "waiver" in [shortfall["id"] for shortfall in toy.report()["shortfalls"]]


def test_a_node_that_is_unfit_leaves_the_run_not_run(toy):
    assert toy.change_recipe(requires={"glibc": "99"}).configure(experiments="E1").validate().trained == []
    run = toy.runs()["E1-1gpu"]
    assert (run["verdict"], run["cause"], run["blame"]) == ("NOT_RUN", "node_unfit", "cluster")
