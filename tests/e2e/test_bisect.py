"""`seatrial bisect` on a real repository, with the toy trainer."""

import os
import signal
import socket

import pytest

from tests.support.history import as_json, commit, in_loop, trainings
from tests.support.project import commit_all, git, until

pytestmark = pytest.mark.slow


def test_a_bisect_with_a_merge_and_broken_commits_survives_a_kill(toy):
    good, hold = git(toy.release, "rev-parse", "HEAD"), toy.folder / "hold"
    git(toy.release, "checkout", "-qb", "side")
    unbuilt = commit_requirement(toy, "no-such-package")
    commit_requirement(toy, "otherdep")
    culprit = commit(toy, "Divide by zero", *in_loop("step == 3 and 1 / 0"))
    git(toy.release, "checkout", "-q", "-")
    (toy.release / "notes").write_text("")
    commit_all(toy.release)
    git(toy.release, "merge", "-q", "--no-ff", "-m", "Merge", "side")
    toy.configure(overrides=[f"hold={hold}"], experiments="E1")
    arguments = ("bisect", "--good", good, "--bad", "HEAD", "--ways", "3")

    hold.touch()
    killed = toy.start("seatrial", *arguments)
    until(lambda: len(trainings(toy)) == min(2, len(os.sched_getaffinity(0))))
    os.killpg(killed.pid, signal.SIGKILL)
    killed.wait()
    hold.unlink()
    answer, said = as_json(toy, *arguments)

    assert (answer["first_bad"], answer["candidates"], answer["cause"]) == (culprit, [culprit], "exception")
    assert answer["skipped"] == [unbuilt]
    trained = [
        (path.parents[1].name, path.read_text().split('"release_label": "')[1][:40])
        for path in toy.results.glob("runs/*/*/spec.json")
    ]
    assert len(set(trained)) == len(trained) == len(trainings(toy))
    assert sum(run == "E1-1gpu-confirm-1" for run, _ in trained) == 2
    assert said.startswith("5 commits to search: at most ")
    for words in ("Author: Test <", "train.py | 2 ++", "ZeroDivisionError"):
        assert words in said
    again, _ = as_json(toy, *arguments)
    assert (again["first_bad"], again["trainings"]) == (culprit, 0)


def commit_requirement(toy, name):
    (toy.release / "requirements.txt").write_text(f"--no-index\ntinydep\n{name}\n")
    return commit_all(toy.release)


def test_a_build_that_cannot_reach_its_server_blames_no_commit(toy):
    good = git(toy.release, "rev-parse", "HEAD")
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        wheel = f"http://127.0.0.1:{not_listening.getsockname()[1]}/newdep-1.0-py3-none-any.whl"
        commit_requirement(toy, f"newdep @ {wheel}")
        toy.variables |= {"UV_OFFLINE": "0", "UV_HTTP_RETRIES": "0"}
        answer, said = as_json(
            toy.configure(experiments="E1"), "bisect", "--good", good, "--bad", "HEAD", code=1
        )
    assert (answer["first_bad"], answer["trainings"]) == (None, 0)
    assert said.count("not the commit's doing") == 3


def test_a_lost_job_is_tried_again_and_the_budget_stops_a_bisect(toy):
    good, hold = git(toy.release, "rev-parse", "HEAD"), toy.folder / "hold"
    commit(toy, "A comment")
    culprit = commit(toy, "Litter", *in_loop("Path('litter').touch()"))
    toy.configure(overrides=[f"hold={hold}"], experiments="E1", max_gpu_hours=1)
    arguments = ("bisect", "--good", good, "--bad", culprit)

    hold.touch()
    process = toy.start("seatrial", *arguments)
    until(lambda: toy.logged("E1-1gpu", "Iteration 1"))
    os.kill(int(toy.job_id("E1-1gpu").removeprefix("local-")), signal.SIGTERM)
    until(lambda: "fault" in process.log.read_text())
    hold.unlink()
    assert "`max_gpu_hours` (1) are spent" in toy.finish(process, code=1).output

    answer, _ = as_json(toy.configure(max_gpu_hours=None), *arguments)
    assert (answer["first_bad"], answer["cause"], answer["trainings"]) == (culprit, "tree_modified", 5)


@pytest.mark.slurm
def test_a_failed_check_is_bisected_on_slurm(toy, cluster):
    good = git(toy.release, "rev-parse", "HEAD")
    culprit = commit(toy, "Stop learning", '"lr": "0.1"', '"lr": "0"')
    commit(toy, "A comment")
    toy.configure(experiments="E1").use_cluster(cluster)
    answer, said = as_json(toy, "bisect", "--good", good, "--bad", "HEAD", "--ways", "2")
    assert (answer["first_bad"], answer["cause"], answer["trainings"]) == (culprit, "static_loss", 5)
    assert "The loss is 4 at all 3 logged steps" in said
    assert toy.job_id("E1-1gpu").isdecimal()
