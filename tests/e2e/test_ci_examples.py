"""The examples for CI servers: their own shell steps, run as a runner runs them."""

import os
import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest
import yaml

from seatrial.locks import try_lock
from tests.support import chat
from tests.support.project import ROOT, git

GITHUB, GITLAB = (ROOT / "examples/ci" / name for name in ("github-actions.yml", "gitlab-ci.yml"))


def test_the_github_example_passes_actionlint():
    if not (shutil.which("actionlint") or os.environ.get("CI")):
        pytest.skip("needs actionlint on PATH")
    linted = subprocess.run(["actionlint", GITHUB], capture_output=True, text=True)
    assert linted.returncode == 0, linted.stdout


def shell(project, script, code, **variables):
    words = [f"{name}={value}" for name, value in variables.items()]
    return project.finish(project.start("env", *words, "bash", "-eo", "pipefail", "-c", script), code)


def on_github(project, checkout, temp, code):
    """Run the step that validates, and return the job's summary."""
    steps = yaml.safe_load(GITHUB.read_text())["jobs"]["validate"]["steps"]
    (script,) = [step["run"] for step in steps if "run" in step and "if" not in step]
    temp.mkdir()
    (temp / "summary").touch()
    shell(
        project,
        script,
        code,
        GITHUB_WORKSPACE=checkout,
        RUNNER_TEMP=temp,
        GITHUB_STEP_SUMMARY=temp / "summary",
    )
    return (temp / "summary").read_text()


def on_gitlab(project, checkout, code):
    """Run the job's scripts, and return the path of its JUnit report."""
    job = yaml.safe_load(GITLAB.read_text())["seatrial"]
    variables = {
        "SEATRIAL_DIR": project.folder,
        "CI_PROJECT_DIR": checkout,
        "CI_JOB_URL": "https://ci.example/7",
    }
    git(checkout, "clean", "-ffdx")
    start = 'cd "$CI_PROJECT_DIR"'
    shell(project, "\n".join([start, *job["script"]]), code, **variables)
    shell(project, "\n".join([start, *job["after_script"]]), 0, CI_JOB_STATUS="failed", **variables)
    return checkout / job["artifacts"]["reports"]["junit"]


@pytest.mark.slow
def test_the_examples_pass_and_fail_with_the_gate_and_never_show_a_stale_report(toy, tmp_path):
    checkout = toy.release.rename(tmp_path / "the checkout")
    (toy.folder / ".venv").symlink_to(sys.prefix)
    toy.configure(release_dir=None, experiments="E1", accept=["cpu", "subset", "unmeasured"])
    with chat.webhook() as server:
        toy.variables["SEATRIAL_WEBHOOK_URL"] = server.url
        assert on_github(toy, checkout, tmp_path / "first", code=0).startswith("## Verdict: PASS")
        assert (tmp_path / "first/seatrial-report/report.html").exists()

        toy.configure(accept=None)
        assert (
            ElementTree.parse(on_gitlab(toy, checkout, code=1)).find(".//testcase").get("name") == "E1-1gpu"
        )
    assert [post["verdict"] for post in server.posts] == ["PASS", "PASS"]
    assert server.posts[1]["text"].endswith("https://ci.example/7")

    del toy.variables["SEATRIAL_WEBHOOK_URL"]
    git(checkout, "clean", "-ffdx")
    with try_lock(toy.results / ".lock"):
        assert on_github(toy, checkout, tmp_path / "second", code=2) == ""
    assert (toy.results / "report.md").exists()
