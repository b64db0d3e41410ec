"""The reference trainer through the whole pipeline: real uv, the real hub, PyAV, torchrun."""

import json
import os
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.caches import build_environment, link_to_shared
from tests.support.project import ROOT, Project

FOOTAGE = Path("/usr/lib/python3/dist-packages/imageio/resources/images")
SYSTEM_PYTHON = Path("/usr/bin/python3.11")

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    link_to_shared(folder / "uv", "uv")
    return folder


@pytest.fixture
def reference(tmp_path, shared_cache):
    """Without the audit, the resume trial and the evaluation, which the first test has."""
    project = Project(tmp_path / "reference", CUDA_VISIBLE_DEVICES="")
    checks = {"resume": "off", "metrics": "off", "twins": "off"}
    return project.configure(cache_dir=str(shared_cache), dataset={"audit": False}, checks=checks)


@pytest.fixture
def open_folder():
    """Unlike pytest's own, one that another user may enter."""
    folder = Path(tempfile.mkdtemp(prefix="installed-"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)


def install_wheel(folder, python):
    """Return an environment that needs nothing of this checkout, which another user may be unable to read."""
    venv = folder / "venv"
    subprocess.run([find_uv_bin(), "build", "--quiet", "--wheel", "--out-dir", folder, ROOT], check=True)
    wanted = ["--constraint", ROOT / "envs/pipeline.txt", *folder.glob("*.whl")]
    build_environment(venv, *wanted, base=python)
    return venv


def test_the_installed_wheel_runs_the_main_job_for_an_ordinary_user(open_folder):
    home, work = open_folder / "home", open_folder / "own/my work"
    user = pwd.getpwnam("nobody") if os.geteuid() == 0 and SYSTEM_PYTHON.exists() else None
    venv = install_wheel(open_folder, SYSTEM_PYTHON if user else sys.executable)
    for folder in (home, work.parent):
        folder.mkdir()
        if user:
            os.chown(folder, user.pw_uid, user.pw_gid)
    variables = os.environ | {
        "HOME": str(home),
        "PATH": f"{venv}/bin:/usr/bin:/bin",
        "CUDA_VISIBLE_DEVICES": "",
    }
    variables |= {"XDG_CACHE_HOME": str(work.parent / "snakemake"), "USER": user.pw_name if user else "me"}
    variables["PYTHONPYCACHEPREFIX"] = str(work.parent / "bytecode")  # the user cannot write to the venv

    def run(*command, cwd=work):
        who = {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []} if user else {}
        done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, **who)
        assert done.returncode == 0, done.stderr[-5000:]
        return done

    run("seatrial", "init", work, cwd=home)
    first = run("seatrial", "run")
    assert len((first.stdout + first.stderr).splitlines()) <= 45, first.stderr + first.stdout
    block = re.search(r"```\w*\n(.*?)\n```", (work / "results/report.md").read_text(), re.DOTALL)[1]
    assert block in first.stdout
    assert "GPUs:        1 x 1  (FSDP=1, CP=1)  CPU" in block
    assert "Iters:       E1=10, E2=10, E3=50\nVerdict:     E1 PASS, E2 PASS, E3 PASS" in block
    assert 0.5 < float(re.search(r"E1: eval_loss=(\S+)", block)[1]) < 3
    second = run("snakemake", "--cores", "all", "report")
    assert (block in second.stdout, "Nothing to be done" in second.stdout + second.stderr) == (True, True)
    run("snakemake", "--report", "summary.html")
    assert "paste into a pull request" in (work / "summary.html").read_text()
    assert list(home.iterdir()) == []


@pytest.mark.slurm
def test_an_ordinary_user_trains_over_two_nodes_of_slurm(open_folder, hub, cluster_with):
    cluster = cluster_with("unprivileged")
    venv, work = install_wheel(open_folder, SYSTEM_PYTHON), open_folder / "own/work"
    subprocess.run([venv / "bin/seatrial", "init", work], check=True, capture_output=True)
    project = Project.toy(work, hub).add_to_trainer('log(f"uid={os.getuid()}")')
    project.variables["PATH"] = f"{venv}/bin:/usr/bin:/bin"
    project.configure(experiments="E1", gpus=2, gpus_per_node=1).use_cluster(cluster, account=None)
    subprocess.run(["chown", "-hR", "nobody", work.parent], check=True)
    project.run()
    assert project.verdicts() == {"E1-2gpu": "PASS"}
    assert project.logged("E1-2gpu", f"uid={pwd.getpwnam('nobody').pw_uid}")


def test_the_canary_clears_the_cluster_when_the_release_is_at_fault(reference):
    ran = reference.configure(experiments="E1", canary=True, overrides=["fault.kind=crash"]).validate()
    assert [(run["verdict"], run["canary"]) for run in reference.report()["runs"]] == [("FAIL", "PASS")]
    assert "E1-1gpu-canary: PASS" in ran.output
    assert "Nothing to train" in reference.seatrial("status").output

    # As format 1 stored it.
    (folder,) = reference.results.glob("canary/*/runs/*-canary")
    spec = json.loads((folder / "001/spec.json").read_text())
    del spec["run"]["variant"]
    (folder / "001/spec.json").write_text(json.dumps(spec))
    folder.rename(folder.with_name("E1-1gpu"))
    assert "Nothing to train" in reference.seatrial("status").output


@pytest.mark.slurm
def test_a_run_climbs_the_ladder_on_slurm_and_two_nodes_form_one_world(reference, cluster):
    # On a busy machine, torchrun now and then loses the race at its exit barrier.
    reference.configure(experiments="E1", gpus=[1, 2], gpus_per_node=1, waive="exit_barrier")
    reference.use_cluster(cluster).run()
    runs = reference.runs()
    summaries = [run["summary"] for run in runs.values()]
    assert [(run["verdict"], run["ranks_seen"]) for run in runs.values()] == [("PASS", 1), ("PASS", 2)], (
        summaries
    )

    def time_of(event, name):
        return cluster.accounted(runs[name]["job_id"], event)

    assert time_of("End", "E1-1gpu") <= time_of("Submit", "E1-2gpu")
    log = (reference.attempt("E1-2gpu") / "job.out").read_text()
    ranks = re.findall(r"Rank \d of 2 on node (\w+) .* Triton cache (\S+)", log)
    assert (len({node for node, _ in ranks}), len({cache for _, cache in ranks})) == (2, 2)
    assert all(f"/triton/{node}/" in cache for node, cache in ranks)
    assert reference.lingering() == []


@pytest.mark.skipif(not FOOTAGE.exists() and "CI" not in os.environ, reason="needs Debian's python3-imageio")
def test_real_footage_trains_and_a_killed_rank_is_named(reference):
    faults = {"E3": ["fault.kind=killed", "fault.rank=1"]}
    reference.configure(dataset=str(FOOTAGE), experiments=["E1", "E3"], gpus=2, overrides=faults).validate()
    found = [(run["cause"], run["rank"]) for run in reference.report()["runs"]]
    assert found == [(None, None), ("host_oom", 1)]
    assert reference.lingering() == []


def test_the_workflow_can_be_imported_as_a_module(toy):
    (toy.folder / "config/config.yaml").unlink()
    (toy.folder / "Snakefile").unlink()
    (toy.folder / "Snakefile").write_text(
        f"module seatrial:\n    snakefile: {str(ROOT / 'workflow/Snakefile')!r}\n"
        f"    config: {json.dumps(toy.config | {'experiments': 'E2'}).replace('false', 'False')}\n\n"
        "use rule * from seatrial as trial_*\n"
    )
    assert toy.run("trial_report").trained == ["E2-1gpu"]
    assert toy.verdicts() == {"E2-1gpu": "PASS"}
