"""Resolving, pinning and checking out refs, with real git and git-lfs."""

import os
import shutil
import subprocess
from contextlib import closing

import pytest

from seatrial.config.credentials import known_logins, without_credentials
from seatrial.config.load import Sources
from seatrial.errors import InputError
from seatrial.inputs.caches import inherited
from seatrial.inputs.inventory import Inputs
from seatrial.inputs.release import read_release
from seatrial.plan.matrix import load_plan
from seatrial.preflight.release import checkout
from seatrial.refs.repository import Repository
from seatrial.releases.bisect.commit_range import CommitRange
from seatrial.secrets import CREDENTIALS_VARIABLE
from tests.support.git_server import PASSWORD, GitServer
from tests.support.project import ROOT, commit_all, git

needs_lfs = pytest.mark.skipif(not (shutil.which("git-lfs") or os.environ.get("CI")), reason="needs git-lfs")


@pytest.fixture(autouse=True)
def _alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(CREDENTIALS_VARIABLE, "{}")


def save(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return commit_all(folder)


@pytest.fixture
def repo(tmp_path):
    """The tag v1, and a later commit on the branch `next`."""
    folder = tmp_path / "served/my repo"
    save(folder, code="1", **{"requirements.txt": ""})
    git(folder, "tag", "-am", "One", "v1")
    git(folder, "checkout", "-qb", "next")
    save(folder, code="2")
    return folder


def plan(**values):
    return load_plan(Sources(values={"recipe": str(ROOT / "tests/support/toy.yaml")} | values))


def code(**values):
    return (plan(**values).release_dir / "code").read_text()


def stamps(folder):
    return {path: (path.lstat().st_mtime_ns, path.lstat().st_ctime_ns) for path in folder.rglob("*")}


def add_submodule(folder, url, path):
    git(folder, "-c", "protocol.file.allow=always", "submodule", "add", "-q", url, path)
    git(folder, "-c", "protocol.file.allow=always", "submodule", "update", "-q", "--init", "--recursive")
    return commit_all(folder)


def add_large_file(folder, text):
    git(folder, "lfs", "install", "--local", "--skip-repo")
    return save(folder, weights=text, **{".gitattributes": "weights filter=lfs -text\n"})


def test_a_commit_has_one_identity_from_a_folder_a_ref_or_a_url_and_the_repository_is_untouched(repo):
    from_folder = read_release(repo)
    (repo / "code").write_text("not committed")
    before = stamps(repo)
    for ref in ("next", "HEAD", from_folder.commit, from_folder.commit[:8]):
        assert Inputs(plan(release_dir=repo, release_ref=ref)).release == from_folder
    assert Inputs(plan(release_url=repo.as_uri(), cache_dir="other")).release == from_folder
    assert (code(release_dir=repo, release_ref="v1"), code(release_dir=repo, release_ref="next~1")) == (
        "1",
        "1",
    )
    assert stamps(repo) == before


@pytest.mark.parametrize(("theirs", "default"), [("sha1", "sha256"), ("sha256", "sha1")])
def test_a_ref_is_staged_whatever_the_defaults_of_the_users_git(theirs, default, tmp_path, monkeypatch):
    (repo := tmp_path / "served/repo").mkdir(parents=True)
    git(repo, "init", "-q", f"--object-format={theirs}")
    commit = save(repo, code="1")
    (tmp_path / "gitconfig").write_text(
        "[safe]\nbareRepository = explicit\n[init]\ndefaultRefFormat = reftable"
    )
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    monkeypatch.setenv("GIT_DEFAULT_HASH", default)
    assert Inputs(plan(release_dir=repo, release_ref="HEAD")).release == read_release(repo)
    with closing(GitServer(repo.parent)) as server:
        for ref in ("HEAD", commit):
            url = f"{server.url_with_login}/repo"
            assert code(release_url=url, release_ref=ref, cache_dir=f"cache-{ref}") == "1"


def test_a_folder_inside_a_repository_keeps_its_identity_too(repo):
    (repo / "inner").mkdir()
    save(repo, **{"inner/code": "3"})
    assert Inputs(plan(release_dir=repo / "inner", release_ref="next")).release == read_release(
        repo / "inner"
    )


def test_a_branch_stays_pinned_until_its_pin_is_removed(repo):
    refs = plan(release_dir=repo, release_ref="next").refs
    refs.pin()
    save(repo, code="3")
    assert code(release_dir=repo, release_ref="next") == "2"
    assert "`seatrial update` follows it" in refs.moved()[0]
    assert code(release_dir=shutil.copytree(repo, repo.with_name("moved")), release_ref="next") == "2"

    other = repo.with_name("other")
    save(other, code="another project")
    git(other, "branch", "next")
    assert code(release_dir=other, release_ref="next") == "another project"


def test_a_lock_file_keeps_its_refs_commit_elsewhere(repo, tmp_path):
    environment = {"environment": str(tmp_path)}
    (tmp_path / "lib/python3.11/site-packages").mkdir(parents=True)
    Inputs(plan(release_dir=repo, release_ref="next", site=environment)).as_lock().save(
        tmp_path / "lock.json"
    )
    save(repo, code="3")
    elsewhere = {"release_url": str(repo), "lock": "lock.json", "cache_dir": "c", "results_dir": "r"}
    assert (code(release_ref="next", **elsewhere), code(release_ref="v1", **elsewhere)) == ("2", "1")


def test_a_clone_takes_a_pull_request_or_an_unfetched_branch_from_its_origin(repo, tmp_path):
    git(repo, "branch", "old", "v1")
    git(tmp_path, "clone", "-q", repo.as_uri(), "clone")
    git(repo, "checkout", "-q", "--detach")
    git(repo, "update-ref", "refs/pull/7/head", save(repo, code="proposed"))
    before = stamps(tmp_path / "clone")
    assert code(release_dir="clone", release_ref="pull/7/head") == "proposed"
    assert code(release_dir="clone", release_ref="old") == "1"
    assert stamps(tmp_path / "clone") == before


def test_submodules_are_checked_out_at_the_commits_own_versions(repo, tmp_path):
    library, inner = repo.with_name("library"), repo.with_name("inner")
    save(inner, code="inner")
    save(library, code="old")
    add_submodule(library, "../inner", "inner")
    old = add_submodule(repo, "../library", "third party/library")
    from_folder = read_release(repo)
    save(repo / "third party/library", code="never pushed")
    commit_all(repo)
    git(tmp_path, "clone", "-q", repo.as_uri(), "served/without submodules")
    before = stamps(repo)

    newest = plan(release_dir=repo, release_ref="next").release_dir
    assert (newest / "third party/library/code").read_text() == "never pushed"
    staged = plan(release_dir="served/without submodules", release_ref=old, cache_dir="other").release_dir
    assert [(staged / "third party/library" / name).read_text() for name in ("code", "inner/code")] == [
        "old",
        "inner",
    ]
    assert (read_release(staged), stamps(repo)) == (from_folder, before)
    assert "\n-" not in "\n" + git(staged, "submodule", "status", "--recursive")
    with pytest.raises(InputError, match="Submodule third party/library"):
        code(release_dir="served/without submodules", release_ref="HEAD", cache_dir="other")


@needs_lfs
def test_lfs_files_come_from_the_users_clone_and_a_missing_one_stays_a_pointer(repo):
    old = add_large_file(repo, "old weights")
    add_large_file(repo, "new weights")
    before = stamps(repo)
    staged = plan(release_dir=repo, release_ref=old).release_dir
    assert ((staged / "weights").read_text(), read_release(staged).dirty) == ("old weights", False)
    assert stamps(repo) == before
    shutil.rmtree(repo / ".git/lfs/objects")
    lacking = plan(release_dir=repo, release_ref="next")
    (finding,) = checkout(lacking)
    assert (finding.blocks, "git-LFS pointer, such as weights" in finding.text) == (False, True)
    assert not read_release(lacking.release_dir).dirty
    (finding,) = checkout(plan(release_dir=repo, release_ref="next", overrides=["hold=./weights"]))
    assert (finding.blocks, "is given weights" in finding.text) == (True, True)


def test_a_file_that_is_missing_from_another_commit_stops_nothing(repo):
    lost = git(repo, "rev-parse", "HEAD:code")
    save(repo, code="3")
    (repo / ".git/objects" / lost[:2] / lost[2:]).unlink()
    assert [code(release_dir=repo, release_ref=ref) for ref in ("next", "v1")] == ["3", "1"]
    with pytest.raises(InputError, match="lacks files of the commit"):
        code(release_dir=repo, release_ref="next~")


@needs_lfs
def test_a_private_server_gives_commits_submodules_and_lfs_files_and_its_password_is_stored_nowhere(
    repo, tmp_path
):
    save(repo.with_name("library"), code="library")
    add_submodule(repo, "../library", "library")
    git(repo, "checkout", "-q", "--detach")
    git(repo, "update-ref", "refs/pull/7/head", add_large_file(repo, "weights"))
    git(repo, "checkout", "-q", "next")
    with closing(GitServer(repo.parent)) as server:
        with pytest.raises(InputError, match="Fetching from"):
            code(release_url=f"{server.url}/my%20repo")
        with pytest.raises(InputError, match="Fetching from") as refused:
            code(release_url=f"{server.url_with_login.replace('s3cret', 'wrong-one')}/my%20repo")
        url = f"{server.url_with_login}/my%20repo"
        planned = plan(release_url=url, release_ref="pull/7/head")
        planned.refs.pin()
        assert (code(release_url=url), code(release_url=url, release_ref="v1")) == ("2", "1")
        assert [(planned.release_dir / name).read_text() for name in ("weights", "library/code")] == [
            "weights",
            "library",
        ]
        with pytest.raises(InputError, match="has no commit, tag or branch 'pull/8/head'"):
            code(release_url=url, release_ref="pull/8/head")
    shutil.rmtree(tmp_path / "cache/releases")
    assert (planned.release_dir / "weights").read_text() == "weights"
    assert "wrong-one" not in str(refused.value)
    assert "s3cret" not in planned.model_dump_json() + str(inherited())
    assert subprocess.run(["grep", "-r", "s3cret", tmp_path]).returncode == 1


@pytest.mark.parametrize(
    ("typed", "kept", "login"),
    [
        ("https://token@host/a.git", "https://host/a.git", ["token", ""]),
        (f" HTTPS://me:{PASSWORD}@host:8443/a ", "HTTPS://host:8443/a", ["me", PASSWORD]),
        ("https://host:8443/a@b", "https://host:8443/a@b", None),
        ("ssh://git@host/a", "ssh://git@host/a", None),
        ("git@host:a/b.git", "git@host:a/b.git", None),
    ],
)
def test_credentials_are_taken_out_of_a_url(typed, kept, login):
    assert without_credentials(typed) == kept
    assert list(known_logins().values()) == ([login] if login else [])


@pytest.mark.parametrize(
    ("address", "url"),
    [
        ("git@host:org/a.git", "git@host:org/b"),
        ("git@host:a", "git@host:b"),
        ("https://h/o/a/", "https://h/o/b"),
    ],
)
def test_a_submodules_relative_url_is_taken_from_its_parents(address, url, tmp_path):
    assert Repository(address, tmp_path).beside("../b").address == url


def test_a_damaged_checkout_is_restored_and_keeps_its_identity_after_a_move(repo, tmp_path):
    planned = plan(release_dir=repo, release_ref="v1")
    release, checkout = Inputs(planned).release, planned.refs.release()
    (checkout.top / "code").write_text("edited")
    (checkout.top / "litter").write_text("")
    assert (Inputs(planned).release, checkout.is_intact) == (release, False)
    checkout.restore()
    assert read_release(checkout.top) == release
    shutil.rmtree(tmp_path / "cache/repositories")
    checkout.restore()
    (tmp_path / "cache").rename(tmp_path / "moved")
    assert read_release(tmp_path / "moved/releases" / checkout.commit) == release


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"release_ref": "v9"}, "has no commit, tag or branch 'v9'"),
        ({"release_ref": "--upload-pack=x"}, "has no commit"),
        ({"release_ref": "0" * 40}, "has no commit"),
        ({"release_ref": "v1", "release_dir": "."}, "needs a git repository"),
        ({"release_ref": "v1", "release_dir": None}, "Set `release_dir` or `release_url`"),
        ({"release_url": "served"}, "is not a git repository"),
        ({"release_url": "https://host.invalid/a?token=x"}, "has a query"),
    ],
)
def test_a_bad_ref_or_repository_is_named(repo, values, words):
    with pytest.raises(InputError, match=words):
        code(**{"release_dir": repo} | values)


def test_a_shallow_clone_gives_the_commits_that_it_has_and_says_how_to_get_the_rest(repo, tmp_path):
    save(repo, code="3")
    git(tmp_path, "clone", "-q", "--depth=2", repo.as_uri(), "shallow")
    assert code(release_dir="shallow", release_ref="HEAD~1") == "2"
    assert len(CommitRange.between(plan(release_dir="shallow"), "HEAD~1", "HEAD").commits) == 1
    with pytest.raises(InputError, match="git fetch --unshallow"):
        CommitRange.between(plan(release_dir="shallow"), "v1", "HEAD")
    git(tmp_path / "shallow", "fetch", "-q", "--depth=1", "origin", "tag", "v1")
    with pytest.raises(InputError, match="git fetch --unshallow"):
        CommitRange.between(plan(release_dir="shallow"), "v1", "HEAD")


@pytest.mark.parametrize(
    ("good", "bad", "words"),
    [
        ("next", "v1", "swap them"),
        ("v1", "next~1", "same commit"),
        ("side", "next", "Their common ancestor is"),
    ],
)
def test_a_bisect_needs_a_good_ref_that_is_an_ancestor(repo, good, bad, words):
    git(repo, "checkout", "-qb", "side", "v1")
    save(repo, code="side")
    with pytest.raises(InputError, match=words):
        CommitRange.between(plan(release_dir=repo), good, bad)


def test_commits_share_an_environment_until_a_requirement_changes_in_any_included_file(repo):
    files = {"requirements.txt": "-r base.txt\n", "base.txt": "tinydep\n"}
    ids = [save(repo, **files), save(repo, code="3"), save(repo, **{"base.txt": "otherdep\n"})]
    first, same, other = (Inputs(plan(release_dir=repo, release_ref=each)).trainer.key for each in ids)
    assert first == same != other == Inputs(plan(release_dir=repo)).trainer.key
