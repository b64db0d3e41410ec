"""A job's view of the release, on a node whose git has none of the user's settings."""

import os

import pytest

from seatrial.inputs.release import ReleaseFiles, ignored_paths, read_release
from seatrial.job.verify import release_change
from seatrial.runs.spec import Manifests
from tests.support.project import commit_all, git


@pytest.fixture
def release(tmp_path, monkeypatch):
    """It is clean only to a git that has the user's ignore rules and the user's filter."""
    home, folder = tmp_path / "home", tmp_path / "release"
    (home / ".config/git").mkdir(parents=True)
    (home / ".config/git/ignore").write_text(".vscode/\n*.swp\n")
    (home / ".gitconfig").write_text('[filter "upper"]\nclean = tr a-z A-Z\n')
    monkeypatch.setenv("HOME", str(home))
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)
    for repo in (folder / "library", folder):
        (repo / ".vscode").mkdir(parents=True)
        (repo / ".vscode/settings.json").write_text("{}")
        (repo / "code.py").write_text("1")
        (repo / ".gitattributes").write_text("weights filter=upper\n")
    commit_all(folder / "library")
    (folder / "weights").write_text("abc")
    commit_all(folder)
    # As on another mount, the index no longer vouches for the file, so that git reads it.
    os.utime(folder / "weights", (1, 1))
    return folder


@pytest.fixture
def submit(release, tmp_path, monkeypatch):
    """Freezes the release, and then moves to the node."""

    def freeze(planned=None):
        manifests = Manifests.model_construct(
            release_dir=release,
            release=planned or read_release(release),
            release_files=ReleaseFiles.read(release, sorted(ignored_paths(release))),
        )
        monkeypatch.setenv("HOME", str(tmp_path / "node"))
        return manifests

    return freeze


def test_what_only_the_users_settings_explain_is_no_change(release, submit):
    manifests = submit()
    (release / "later.swp").touch()
    assert (manifests.release.dirty, read_release(release).dirty) == (False, True)
    assert release_change(manifests) == (None, {".vscode/", "later.swp"})


def test_the_nodes_own_ignore_rules_hide_nothing(release, submit, tmp_path):
    (release / "uncommitted.py").touch()
    manifests = submit()
    (tmp_path / "node/.config/git").mkdir(parents=True)
    (tmp_path / "node/.config/git/ignore").write_text("*.py\n")
    (release / "new.py").touch()
    assert release_change(manifests)[0] == "new.py"


def test_an_edit_that_keeps_the_size_and_the_time_is_a_change(release, submit):
    manifests = submit()
    (release / "weights").write_text("xyz")
    os.utime(release / "weights", (1, 1))
    assert release_change(manifests)[0] == "weights"


@pytest.mark.parametrize("has_git", [True, False])
def test_an_edit_between_the_plan_and_the_submission_is_a_change(release, submit, has_git, monkeypatch):
    planned = read_release(release)
    (release / "code.py").write_text("22")
    manifests = submit(planned)
    if not has_git:
        monkeypatch.setenv("PATH", "")
    assert ("code.py" if has_git else "edited") in release_change(manifests)[0]


def test_sizes_and_times_decide_where_git_lacks_a_filter_that_the_repository_demands(release, submit):
    git(release, "config", "filter.upper.required", "true")
    manifests = submit()
    assert release_change(manifests)[0] is None
    (release / "code.py").write_text("22")
    assert release_change(manifests)[0] == "code.py"
