import pytest

from seatrial.inputs.release import read_release
from tests.support.project import commit_all, git


@pytest.fixture
def release(tmp_path):
    library, folder = tmp_path / "library", tmp_path / "release"
    for repo in (library, folder):
        repo.mkdir()
        (repo / "code.py").write_text("1")
        (repo / ".gitignore").write_text("*.log\n")
        commit_all(repo)
    git(folder, "-c", "protocol.file.allow=always", "submodule", "add", str(library), "library")
    commit_all(folder)
    git(folder, "update-index", "--assume-unchanged", ".gitignore")
    return folder


@pytest.mark.parametrize(
    "name", ["code.py", "new file.py", "library/code.py", "library/new.py", ".gitignore"]
)
def test_each_edit_gives_another_digest(release, name):
    digests = {read_release(release).digest}
    for text in ("2", "3"):
        (release / name).write_text(text)
        digests.add(read_release(release).digest)
    assert len(digests) == 3


def test_touching_moving_and_ignored_files_change_nothing(release):
    before = read_release(release).digest
    (release / "code.py").touch()
    (release / "train.log").write_text("x")
    assert read_release(release.rename(release.with_name("moved"))).digest == before
