"""The examples for cron and CI servers: their own shell commands, run as a runner runs them."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from seatrial.locks import try_lock
from seatrial.runs.results_folder import ResultsInUseError, holding_results, results_holder
from tests.support import chat
from tests.support.history import as_json, commit, in_loop, trainings
from tests.support.project import ROOT, commit_all, git, until

GITHUB, GITLAB, CRONTAB = (
    ROOT / "examples/ci" / name for name in ("github-actions.yml", "gitlab-ci.yml", "crontab")
)


def test_the_github_example_passes_actionlint():
    if not (shutil.which("actionlint") or os.environ.get("CI")):
        pytest.skip("needs actionlint on PATH")
    linted = subprocess.run(["actionlint", GITHUB], capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout


@pytest.fixture
def ci(toy):
    (toy.folder / ".venv").symlink_to(sys.prefix)
    git(toy.release, "branch", "-M", "main")
    return toy.configure(release_dir=None, experiments="E1", accept=["cpu", "subset", "unmeasured"])


def shell(project, script, **variables):
    words = [f"{name}={value}" for name, value in variables.items()]
    return project.start("env", *words, "bash", "-eo", "pipefail", "-c", script)


def on_github(project, job, step=0, **variables):
    steps = yaml.safe_load(GITHUB.read_text())["jobs"][job]["steps"]
    script = [each["run"] for each in steps if "run" in each][step]
    return shell(project, script, GITHUB_WORKSPACE=project.release, **variables)


def on_gitlab(project, job, checkout, **variables):
    jobs = yaml.safe_load(GITLAB.read_text())
    script = ['cd "$CI_PROJECT_DIR"', *jobs[jobs[job]["extends"]]["before_script"], *jobs[job]["script"]]
    places = {
        "SEATRIAL_DIR": project.folder,
        "CI_PROJECT_DIR": checkout,
        "CI_JOB_URL": "https://ci.example/7",
    }
    return shell(project, "\n".join(script), **places, **variables)


def by_cron(project):
    """Run the crontab's command as cron does, with sh, and return its exit code."""
    (line,) = [line for line in CRONTAB.read_text().splitlines() if not line.startswith("#")]
    return project.finish(project.start("sh", "-c", line.split(maxsplit=5)[5]), None).code


@pytest.mark.slow
def test_refs_are_validated_at_once_share_a_run_and_are_cancelled_alone(ci, hold, tmp_path):
    first, second = git(ci.release, "rev-parse", "HEAD"), commit(ci, "Another")
    git(tmp_path, "clone", "-q", str(ci.release), "the checkout")
    checkout, summary = tmp_path / "the checkout", tmp_path / "summary"
    ci.configure(overrides=[f"hold={hold}"])
    github = on_github(ci, "validate", GITHUB_SHA=first, RUNNER_TEMP=tmp_path)
    until(lambda: ci.logged("E1-1gpu", "Iteration 1"))
    cancelled = on_github(ci, "validate", GITHUB_SHA=second, RUNNER_TEMP=tmp_path / "cancelled")
    until(lambda: ci.logged("E1-1gpu", "Iteration 1", 2))
    with chat.webhook() as server:
        ci.configure(accept=None)
        gitlab = on_gitlab(ci, "seatrial", checkout, CI_COMMIT_SHA=first, SEATRIAL_WEBHOOK_URL=server.url)
        until(lambda: "GPU-hours" in gitlab.log.read_text())
        assert results_holder(ci.results)
        with pytest.raises(ResultsInUseError), holding_results(ci.results):
            pass
        cancelled.send_signal(signal.SIGTERM)
        ci.finish(cancelled, 130)
        hold.unlink()
        ci.finish(github, 0)
        assert "The gate is closed." in ci.finish(gitlab, 1).output
    assert (len(trainings(ci)), (tmp_path / "cancelled").exists(), ci.lingering()) == (2, False, [])
    ci.finish(on_github(ci, "validate", step=1, RUNNER_TEMP=tmp_path, GITHUB_STEP_SUMMARY=summary))
    assert summary.read_text().startswith("## Verdict: PASS")
    junit = yaml.safe_load(GITLAB.read_text())["seatrial"]["artifacts"]["reports"]["junit"]
    assert ElementTree.parse(checkout / junit).find(".//testcase").get("name") == "E1-1gpu"
    (post,) = server.posts
    assert (post["verdict"], post["text"].endswith("https://ci.example/7")) == ("PASS", True)


@pytest.mark.slow
def test_a_nightly_posts_the_culprit_once_and_tells_a_flaky_run(ci, tmp_path):
    home = ci.environment()["HOME"]
    Path(home, "seatrial-ci").symlink_to(ci.folder)
    ci.configure(release_url=str(ci.release))
    with chat.webhook() as server:
        (ci.folder / "secrets.env").write_text(f"export SEATRIAL_WEBHOOK_URL={server.url}\n")
        good = git(ci.release, "rev-parse", "HEAD")
        assert by_cron(ci) == 0

        # The trainer fails only in the second training that the journal has.
        once = "len(Path(os.environ['TOY_JOURNAL']).read_text().split()) == 2 and 1 / 0"
        flaky = commit(ci, "Fail once", *in_loop(once))
        server.status = 500
        assert by_cron(ci) == 1
        server.status = 200
        server.posts.pop()

        culprit = commit(ci, "Divide by zero", *in_loop("step == 3 and {}['key']"))
        (ci.release / "a note").write_text("")
        head = commit_all(ci.release)
        assert by_cron(ci) == 1
        assert [(post["sha"], post["outcome"]) for post in server.posts] == [
            (good, "PASS"),
            (flaky, "FLAKY"),
            (head, "FAIL"),
        ]
        assert server.posts[2]["new_failures"][0]["culprit"] == culprit
        assert f"Compared with {good[:12]}, the last that passed" in server.posts[2]["text"]

        again = ci.finish(
            on_github(ci, "nightly", GITHUB_REF_NAME="main", SEATRIAL_WEBHOOK_URL=server.url), 1
        )
        assert (again.trained, again.output.startswith("Nothing has changed."), len(server.posts)) == (
            [],
            True,
            3,
        )

    git(ci.release, "update-ref", "refs/remotes/origin/main", good)
    assert ci.finish(on_gitlab(ci, "seatrial-nightly", ci.release, CI_COMMIT_BRANCH="main"), 0).trained == []
    both, _ = as_json(ci, "compare", good, head, code=1)
    assert (both["changes"]["files_read"], both["changes"]["diffstat"][0][:8]) == (["train.py"], "train.py")
    both, _ = as_json(ci, "compare", culprit, head, code=1)
    assert both["changes"]["files_read"] == []


@pytest.mark.slow
def test_a_nightly_keeps_its_budget_never_overlaps_and_bisects_a_failure_only_once(ci):
    def night(*options, code=1):
        return as_json(ci, "nightly", "main", *options, code=code)[0]["failures"]

    ci.configure(release_dir="release")
    night(code=0)
    (lock,) = ci.results.glob("commits/nightly-*.lock")
    with try_lock(lock):
        assert "is still running" in ci.seatrial("nightly", "main", code=2).output

    broken = commit(ci, "Divide by zero", *in_loop("1 / 0"))
    (failure,) = night("--budget", "0")
    assert (failure["culprit"], "seatrial bisect --good" in failure["finding"]) == (None, True)
    commit(ci, "A comment")
    assert (night()[0]["since"], len(trainings(ci))) == (broken, 3)

    (ci.release / "requirements.txt").write_text("--no-index\nno-such-package\n")
    unbuilt = commit_all(ci.release)
    assert [(each["run"], each["culprit"]) for each in night()] == [("build", unbuilt)]
