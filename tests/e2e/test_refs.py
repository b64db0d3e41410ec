"""Validating refs, and comparing with one, counted by the trainer's own journal."""

import json
import shutil
import subprocess
from contextlib import closing

import pytest

from tests.support.git_server import GitServer
from tests.support.history import as_json, commit, in_loop, trainings
from tests.support.project import commit_all, git

pytestmark = pytest.mark.slow
ONCE = ["E1-1gpu"]
SLOW_WHILE_BUSY = (
    "Time: 0.01s",
    "Time: {0.05 if Path(os.environ['TOY_JOURNAL'] + '.busy').exists() else 0.01}s",
)
BACKEND = '''
import pathlib, subprocess, zipfile

def build_editable(folder, *arguments, **keywords):
    """Like setuptools with setuptools-scm: the version comes from git, and the tree gets an egg-info."""
    version = "0." + subprocess.check_output(["git", "rev-list", "--count", "HEAD"], text=True).strip()
    pathlib.Path("own.egg-info").mkdir(exist_ok=True)
    pathlib.Path("own.egg-info/PKG-INFO").write_text(version)
    info, name = f"own-{version}.dist-info", f"own-{version}-py3-none-any.whl"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.writestr("own.pth", str(pathlib.Path("src").absolute()))
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\\nName: own\\nVersion: {version}\\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n")
        wheel.writestr(f"{info}/RECORD", "".join(f"{each},,\\n" for each in wheel.namelist()))
    return name
'''


@pytest.fixture
def toy(toy):
    git(toy.release, "tag", "1.10")
    return toy.configure(experiments="E1")


def test_a_url_with_a_password_is_pinned_until_update_and_counts_the_folders_runs(toy, tmp_path):
    assert toy.validate().trained == ONCE
    first = toy.report()["sha"]
    with closing(GitServer(toy.folder)) as server:
        url = f"{server.url_with_login}/release"
        ran = toy.configure(release_dir=None).run(
            "report", "--config", f"release_url={url}", "release_ref=1.10"
        )
        assert (ran.trained, toy.report()["sha"], toy.report()["ref"]) == ([], first, "1.10")

        moved = commit(toy, "Print the variables", *in_loop("log(dict(os.environ))"))
        git(toy.release, "tag", "-f", "1.10")
        toy.configure(release_url=url, release_ref="1.10")
        assert (toy.validate().trained, toy.report()["sha"]) == ([], first)
        toy.seatrial("update")
        assert (toy.validate().trained, toy.report()["sha"]) == (ONCE, moved)
    holding = subprocess.run(["grep", "-rl", "s3cret", tmp_path], capture_output=True, text=True).stdout
    assert holding.splitlines() == [str(toy.folder / "config/config.yaml")]


def test_commits_share_an_environment_and_each_imports_its_own_editable_code(toy):
    (toy.release / "src").mkdir()
    (toy.release / "backend.py").write_text(BACKEND)
    (toy.release / "requirements.txt").write_text("--no-index\ntinydep\n-e .\n")
    (toy.release / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    ids = []
    for word in ("first", "second"):
        (toy.release / "src/own.py").write_text(f"WORD = {word!r}")
        ids.append(commit(toy, word, *in_loop("import own; log(f'own is {own.WORD}')")))
    shutil.rmtree(toy.cache / "envs")

    both, _ = as_json(toy, "compare", *ids)
    for side, word in (("a", "first"), ("b", "second")):
        assert f"own is {word}" in (toy.results / both["runs"][0][side]["folder"] / "job.out").read_text()
    assert len(list(toy.cache.glob("envs/*/"))) == 1
    assert [each["subject"] for each in both["changes"]["commits"]] == ["second"]
    assert (both["changes"]["packages"], both["b"]["dirty"], len(trainings(toy))) == ({}, False, 2)

    # The environment is built again from the other commit, whose version is not the one on record.
    shutil.rmtree(toy.cache / "envs")
    toy.configure(release_ref=ids[1]).validate("stage")
    assert toy.validate().trained == []
    validations = as_json(toy, "history")[0]["validations"]
    assert sorted(each["sha"] for each in validations) == sorted(ids)


def test_a_baseline_ref_is_trained_once_and_a_repeat_exposes_a_small_change(toy):
    commit(toy, "A comment")
    toy.configure(baseline={"ref": "1.10", "gate": True}, gpus=[1, 2], max_gpu_hours=50)
    assert as_json(toy, "status")[0]["most_gpu_hours"] == 9  # each shape, its baseline and a repeat

    commit(toy, "Raise the rate a little", '"lr": "0.1"', '"lr": "0.101"')
    assert toy.validate().trained == ONCE * 3
    assert toy.verdicts() == {"E1-1gpu": "regression", "E1-2gpu": "NOT_RUN"}
    assert "tolerance 0.1%, since the trainer repeats exactly" in toy.runs()["E1-1gpu"]["summary"]
    changes = toy.report()["comparison"]["changes"]
    assert [each["subject"] for each in changes["commits"]] == ["Raise the rate a little", "A comment"]

    assert toy.configure(release_ref="HEAD~1", gpus=1).validate().trained == ONCE
    assert toy.verdicts() == {"E1-1gpu": "PASS"}

    # That commit has the baseline's very losses, so the next change needs no repeat to be told from noise.
    commit(toy, "Raise the rate again", '"lr": "0.101"', '"lr": "0.102"')
    assert (toy.configure(release_ref=None).validate().trained, toy.verdicts()) == (
        ONCE,
        {"E1-1gpu": "regression"},
    )
    assert "baseline: " in toy.configure(baseline={"ref": "v9"}).run(code=2).output


def test_step_time_fails_a_release_only_if_it_is_slow_again_and_the_baseline_is_not(toy):
    good = commit(toy, "Be slow on a busy machine", *SLOW_WHILE_BUSY)
    toy.validate()
    shutil.copy(toy.results / "report.json", toy.folder / "old.json")
    busy = toy.journal.with_name(f"{toy.journal.name}.busy")
    busy.touch()
    commit_all(toy.release)
    toy.configure(baseline={"ref": good, "gate": True})
    assert (toy.validate().trained, toy.verdicts()) == (ONCE * 3, {"E1-1gpu": "PASS"})

    # A report cannot be timed again, so there the repeat alone decides.
    toy.configure(baseline={"path": "old.json", "gate": True})
    assert (toy.validate().trained, toy.verdicts()) == ([], {"E1-1gpu": "regression"})
    assert "in the fastest of 2 trainings" in toy.runs()["E1-1gpu"]["summary"]
    assert json.loads((toy.folder / "old.json").read_text())["runs"][0]["step_seconds"] == 0.01
