"""Reading history: the commits between two others, and what they changed."""

import re
from collections.abc import Sequence
from pathlib import Path

from seatrial import owned
from seatrial.records import Frozen
from seatrial.refs.git import run_git

_PLAIN_DIFF = ("--no-ext-diff", "--no-textconv", "--no-color")
_MOST_FILES = 30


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


def changed_files(folder: Path, before: str, after: str) -> list[str]:
    """Return the path of each file that differs. One that was renamed has both."""
    listed = run_git(folder, "diff-tree", "-r", "-z", "--name-only", "--no-renames", before, after)
    return [name for name in _readable(listed).split("\0") if name]


def diffstat(folder: Path, before: str, after: str, first: Sequence[str] = ()) -> list[str]:
    """Return a line for each file that differs, beginning with those in `first`, and one with the totals."""
    with owned.temporary_folder() as scratch:
        # git takes the order from a file of globs.
        owned.write(scratch / "order", "".join(re.sub(r"([^\w/])", r"\\\1", name) + "\n" for name in first))
        options = [f"--stat=100,70,{max(_MOST_FILES, len(first))}", f"-O{scratch / 'order'}"]
        text = run_git(folder, "diff-tree", "-r", "-M", *_PLAIN_DIFF, *options, before, after)
    return [line.strip() for line in _readable(text).splitlines()]


def _readable(text: str) -> str:
    """Replace the bytes that are not UTF-8, which an author's name or a subject may hold."""
    return text.encode(errors="surrogateescape").decode(errors="replace")
