"""Which checkpoints and folders `clean` spares. The attempts are made up."""

import shutil
from pathlib import Path

import pytest

from seatrial.checks.baseline import baseline_plan
from seatrial.config.load import Sources
from seatrial.inputs.inventory import Inputs
from seatrial.plan.matrix import load_plan
from seatrial.releases.cleaning import list_items, remove
from seatrial.runs.checkpoints import complete_checkpoints
from seatrial.runs.freeze import freeze
from seatrial.runs.output_folder import make_output
from seatrial.validation.states import Validation
from tests.support.project import commit_all, git
from tests.validation.results import Results


@pytest.fixture
def results(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return Results()


def train(results, attempt=None):
    """Return the checkpoint of a new attempt."""
    attempt = attempt or results.submit()
    spec = attempt.spec
    make_output(spec)
    (spec.output_dir / "iter_3").mkdir()
    (spec.output_dir / "iter_3/weights").write_text("trained")
    saved = complete_checkpoints(spec.output_dir, spec.checkpoints)
    results.end(attempt, checkpoints=saved, ended_at="2020-01-01T00:00:00+00:00")
    return spec.output_dir / "iter_3"


def clean():
    plan = load_plan(Sources())
    remove([item for item in list_items(plan) if not item.kept_for], plan.settings)


def test_a_checkpoint_stays_in_a_shell_that_lacks_an_inherited_variable(results, monkeypatch):
    results.configure(site={"environment": "env", "variables": {"MODE": "<inherited>"}})
    monkeypatch.setenv("MODE", "fast")
    checkpoint = train(results)
    monkeypatch.delenv("MODE")
    assert results.state().reason == "changed: variable MODE"
    clean()
    assert checkpoint.exists()


def test_the_users_copy_of_a_checkpoint_and_own_folders_in_the_cache_stay(results):
    old = train(results)
    copy = shutil.copytree(old, old.with_name("iter_3_best"))
    cache = load_plan(Sources()).settings.cache_dir
    own = [cache / name / "mine/notes" for name in ("envs", "releases", "repositories", "datasets/trees")]
    for path in own:
        path.parent.mkdir(parents=True)
        path.write_text("mine")
    results.configure(overrides=["x=1"])
    clean()
    assert not old.exists()
    assert all(path.exists() for path in [copy, *own])


def test_a_copied_folder_spares_shared_checkpoints_while_the_original_exists(results, tmp_path, monkeypatch):
    results.configure(checkpoint_dir=str(tmp_path / "scratch"))
    checkpoint = train(results)
    monkeypatch.chdir(shutil.copytree(tmp_path / "work", tmp_path / "copy", symlinks=True))
    results.configure(overrides=["x=1"])
    clean()
    assert checkpoint.exists()
    shutil.rmtree(tmp_path / "work")
    clean()
    assert not checkpoint.exists()


def test_the_baselines_checkpoint_stays_even_after_the_cache_is_wiped(results):
    git(Path("release"), "init")
    results.configure(baseline={"ref": commit_all(Path("release").absolute())})
    Path("release/train.py").write_text("changed = True")
    plan = baseline_plan(load_plan(Sources()))
    inputs = Inputs(plan)
    inputs.release  # noqa: B018 (this checks the commit out)
    checkpoints = [train(results, freeze(Validation(inputs).by_name["E1-1gpu"], 1, [])), train(results)]
    clean()
    shutil.rmtree(plan.settings.cache_dir)
    clean()
    assert all(path.exists() for path in checkpoints)
