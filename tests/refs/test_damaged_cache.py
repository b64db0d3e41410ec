"""Whatever befalls the cache, a ref is staged again, and the repository around the cache never changes."""

import shutil

import pytest

from seatrial import owned
from seatrial.refs.checkout import Checkout
from seatrial.refs.git import GitError, ask_git, change_with_git, run_git_in
from seatrial.refs.repository import Repository
from tests.support.cache_damage import DAMAGES, contents
from tests.support.project import commit_all, git


@pytest.fixture
def users(tmp_path):
    """A repository with uncommitted work, which is also the release's. The cache lies inside it."""
    (tmp_path / "code").write_text("committed")
    (tmp_path / ".gitignore").write_text("/cache/\n")
    commit_all(tmp_path)
    git(tmp_path, "branch", "experiments")
    (tmp_path / "code").write_text("a day of work")
    (tmp_path / "notes").write_text("untracked")
    return tmp_path


def checkout_of(users):
    return Checkout(Repository(str(users), users / "cache"), git(users, "rev-parse", "HEAD"))


def staged_code(users):
    checkout = checkout_of(users)
    checkout.restore()
    assert checkout.is_intact
    return (checkout.staged() / "code").read_text()


@pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_cache_is_staged_again(users, damage):
    before = contents(users, without=["cache"])
    staged_code(users)
    damage(users / "cache")
    assert staged_code(users) == "committed"
    assert contents(users, without=["cache"]) == before


def test_a_checkout_whose_git_folder_leads_to_the_users_is_never_reset(users):
    before, top = contents(users, without=["cache"]), checkout_of(users).staged()
    shutil.rmtree(top / ".git")
    (top / ".git").symlink_to(users / ".git")
    with pytest.raises(owned.NotOursError):
        change_with_git(top, "reset", "--hard")
    assert staged_code(users) == "committed"
    assert contents(users, without=["cache"]) == before


def test_the_users_own_folder_under_a_checkouts_name_is_left_alone(users):
    theirs = users / "cache/releases" / git(users, "rev-parse", "HEAD")
    git(users, "clone", "-q", str(users), str(theirs))
    (theirs / "code").write_text("their own edit")
    before = contents(theirs)
    assert staged_code(users) == "committed"
    assert contents(theirs) == before


def test_an_earlier_releases_checkout_is_adopted_with_what_was_built_in_it(users):
    checkout = checkout_of(users)
    with checkout.building():
        (checkout.top / "built").write_text("")
    for mark in list(users.rglob(f"*{owned.MARK}")):
        mark.unlink()
    (checkout.top / "code").write_text("edited")
    assert staged_code(users) == "committed"
    assert (checkout_of(users).top / "built").exists()


def test_git_looks_above_a_folder_only_when_asked_and_never_above_one_of_ours(users):
    (users / "inner").mkdir()
    assert ask_git(users / "inner", "rev-parse", "HEAD") is None
    assert run_git_in(users / "inner", "rev-parse", "--show-prefix") == "inner/\n"
    with pytest.raises(GitError, match="is in no git repository"):
        run_git_in(owned.make_folder(users / "cache/ours"), "rev-parse", "HEAD")
    with pytest.raises(owned.NotOursError):
        change_with_git(users, "reset", "--hard")
