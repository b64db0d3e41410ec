"""`seatrial rehearse` and `rehearse: true`, with the toy trainer, which needs no torch."""

import json
import subprocess
import sys

import pytest

from seatrial.probe import HOOK
from seatrial.probe.schema import Options
from seatrial.runs.probe import save_options

CRASH_ON_RANK_3 = ["fault=crash", "fault_rank=3"]


def rehearsed(project, *words, code=0):
    output = project.seatrial("rehearse", "--json", *words, code=code).output
    return {
        f"{run['experiment']}-{run['gpus']}gpu": run
        for run in json.loads(output[output.index("{") :])["runs"]
    }


def jobs(project):
    return sorted(f"{path.parent.name}/{path.name}" for path in project.results.glob("runs/*/0*"))


def test_shapes_share_one_job_and_are_stored_by_identity(toy):
    toy.configure(gpus=[2, 4], experiments=["E1"], overrides=CRASH_ON_RANK_3)
    runs = rehearsed(toy, code=1)
    assert [(run["outcome"], run["cause"], run["ranks"]) for run in runs.values()] == [
        ("ok", None, [0, 1]),
        ("fails", "exception", [0, 3]),
    ]
    assert "(rank 3): ZeroDivisionError: a bug in the release" in runs["E1-4gpu"]["detail"]
    assert "Rank 3 of 4" in (toy.results / runs["E1-4gpu"]["folder"] / "rank-3/job.out").read_text()
    assert jobs(toy) == ["rehearsal/001"]
    assert not [path for path in (toy.folder / "checkpoints").iterdir() if not path.name.startswith(".")]

    shown = toy.configure(gpus=[1, 4]).seatrial("rehearse", code=1).output
    assert "fails exception" in shown and "is no PASS" in shown
    assert [path.name for path in toy.attempt("rehearsal", 2).glob("E1-*")] == ["E1-1gpu"]

    # Without `rehearse: true` it holds nothing back, and it is never a verdict.
    assert "train E1-4gpu: it has never run" in toy.seatrial("status").output
    assert not (toy.results / "report.json").exists()


def test_a_shape_that_fails_its_rehearsal_is_not_run(toy):
    toy.configure(
        gpus=[1, 2, 4], gpus_per_node=4, experiments=["E1"], overrides=CRASH_ON_RANK_3, rehearse=True
    )
    assert "E1-4gpu is rehearsed first, as ranks 0, 3" in toy.seatrial("plan").output
    assert "rehearse E1-2gpu, E1-4gpu, one rank at a time" in toy.seatrial("status").output
    toy.run()
    assert jobs(toy) == ["E1-1gpu/001", "E1-2gpu/001", "rehearsal/001"]
    _, healthy, failing = toy.runs().values()
    assert (healthy["verdict"], healthy["rehearsal"]["outcome"]) == ("PASS", "ok")
    assert (failing["verdict"], failing["cause"], failing["rank"]) == ("NOT_RUN", "exception", 3)
    assert any("ZeroDivisionError" in line for line in failing["evidence"])
    for name in ("report.md", "report.html"):
        assert "E1-4gpu: fails (exception)" in (toy.results / name).read_text()
    status = toy.seatrial("status").output
    assert "NOT_RUN exception" in status and "Nothing to train" in status


def test_no_failure_counts_if_a_shape_that_has_passed_fails_its_rehearsal_too(toy):
    trainer = toy.release / "train.py"
    needs_its_peers = "import os\nassert 'SEATRIAL_REHEARSAL' not in os.environ\n"
    trainer.write_text(needs_its_peers + trainer.read_text())
    toy.configure(gpus=[2, 4], gpus_per_node=4, experiments=["E1"], rehearse=True).validate()
    larger = toy.runs()["E1-4gpu"]
    assert (larger["verdict"], larger["rehearsal"]["outcome"]) == ("PASS", "unknown")
    assert "E1 on 2 GPUs fails in a rehearsal, and has trained for real" in larger["rehearsal"]["detail"]


def test_a_driver_is_not_rehearsed(new_toy):
    new_toy.change_recipe(launch=new_toy.recipe["launch"] | {"kind": "driver"}).configure(experiments=["E1"])
    (run,) = rehearsed(new_toy).values()
    assert run["outcome"] == "unknown" and "Ray" in run["detail"]
    assert not jobs(new_toy)


@pytest.mark.slurm
def test_on_slurm_one_node_rehearses_more_than_the_cluster_has(toy, cluster):
    toy.add_to_trainer(
        "assert os.environ['SLURM_NNODES'] == '128' and os.environ['SLURM_PROCID'] == str(rank)"
    )
    toy.configure(gpus=[256], experiments=["E1"]).use_cluster(cluster)
    assert rehearsed(toy)["E1-256gpu"]["outcome"] == "ok"
    assert len(json.loads((toy.attempt("rehearsal") / "run.json").read_text())["nodes"]) == 1


def test_a_judged_run_does_not_load_the_faked_world(tmp_path):
    save_options(tmp_path, Options(training=True))
    variables = {"PYTHONPATH": str(HOOK), "SEATRIAL_PROBE": str(tmp_path)}
    loaded = subprocess.check_output([sys.executable, "-c", "import sys; print(*sys.modules)"], env=variables)
    assert b"seatrial_probe.records" in loaded and b"rehearsal" not in loaded
