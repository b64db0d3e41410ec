"""Reading history: the commits between two others, and what they changed."""

from pathlib import Path

from seatrial.records import Frozen
from seatrial.refs.git import run_git

_PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color")


class Commit(Frozen):
    id: str
    parents: list[str]
    author: str
    date: str
    subject: str

    @property
    def title(self) -> str:
        return f"{self.id[:12]} {self.subject[:72]}"


def commits(folder: Path, *revisions: str) -> list[Commit]:
    """Return the commits that `git rev-list` selects, in topological order, newest first."""
    layout = ("--format=%H%x00%P%x00%aN <%aE>%x00%aI%x00%s", "--encoding=UTF-8")
    listed = _readable(run_git(folder, "rev-list", "--topo-order", *layout, *revisions, "--"))
    rows = [line.split("\0") for line in listed.split("\n") if "\0" in line]
    return [
        Commit(id=commit, parents=parents.split(), author=author, date=date, subject=subject)
        for commit, parents, author, date, subject in rows
    ]


def diffstat(folder: Path, before: str, after: str, most_files: int = 30) -> list[str]:
    """Return a line for each file that differs, and one with the totals."""
    text = run_git(
        folder, "diff-tree", "-r", "-M", *_PLAIN_DIFF, f"--stat=100,70,{most_files}", before, after
    )
    return [line.strip() for line in _readable(text).splitlines()]


def _readable(text: str) -> str:
    """Replace the bytes that are not UTF-8, which an author's name or a subject may hold."""
    return text.encode(errors="surrogateescape").decode(errors="replace")
