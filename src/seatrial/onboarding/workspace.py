"""The scratch folder in which trials run, with a copy of the release that they may write into."""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

_LARGEST_COPIED, _MOST_ENTRIES = 32 << 20, 2000


@dataclass
class Workspace:
    release: Path
    """As the user named it, made absolute."""
    scratch: Path
    workdir: Path = Path()
    """Where the trainer runs, in the release."""
    left_out: set[Path] = field(default_factory=set)
    """Paths in the release that the copy lacks: what an earlier run left there."""
    stand_ins: dict[str, str] = field(default_factory=dict)
    """The paths outside the release that the user gave, by those that take their place in trials."""
    _folders: list[Path] = field(default_factory=list)

    @property
    def copy(self) -> Path:
        return self.scratch / "tree" / self.release.name

    @property
    def cwd(self) -> Path:
        return self.copy / self.workdir

    @property
    def outputs(self) -> Path:
        """The folder that stands in for output folders outside the release."""
        return self.scratch / "outputs"

    @property
    def tmp(self) -> Path:
        return self.scratch / "tmp"

    def into_copy(self, text: str) -> str:
        """Make the paths in a text that lead into the release lead into the copy."""
        names = "|".join(re.escape(str(path)) for path in (self.release, self.release.resolve()))
        return re.sub(rf"(?<![\w./-])(?:{names})(?![^/:,'\" ])", lambda _: str(self.copy), text)

    def located(self, text: str) -> Path:
        """Return where a path on the trainer's command line leads."""
        return Path(os.path.realpath(self.cwd / os.path.expanduser(text)))  # noqa: PTH111 (never raises)

    def stand_in(self, text: str) -> str:
        """Return a path in the scratch folder to take the place of one that the trainer may write to."""
        path = self.located(text)
        place = self.outputs / str(len(self.stand_ins)) / path.name
        self._folders.append(place if path.is_dir() else place.parent)
        self.stand_ins[str(place)] = text
        return str(place)

    def reset(self) -> None:
        """Make the copy afresh, and remove all that the last trial wrote."""
        for folder in (self.copy.parent, self.outputs, self.tmp):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
        for folder in self._folders:
            folder.mkdir(parents=True)
        self._copy_folder(self.release.resolve(), self.copy)
        # A command may name its data as ../data.
        with suppress(OSError):
            for sibling in islice(self.release.resolve().parent.iterdir(), _MOST_ENTRIES):
                if sibling.name != self.copy.name:
                    (self.copy.parent / sibling.name).symlink_to(sibling)
        if (self.copy / ".git/info").is_dir():
            with (self.copy / ".git/info/exclude").open("a") as excluded:
                excluded.write("\n__pycache__/\n")

    def _copy_folder(self, source: Path, target: Path) -> None:
        """Copy a tree, but link what is large: big files, crowded folders, environments, git's objects."""
        target.mkdir()
        for path in source.iterdir():
            to = target / path.name
            if to.relative_to(self.copy) in self.left_out or path == self.scratch:
                continue
            if path.is_symlink():
                to.symlink_to(self.into_copy(os.path.realpath(path)))
            elif not os.access(path, os.R_OK) or _is_large(path):
                to.symlink_to(path)
            elif path.is_dir():
                self._copy_folder(path, to)
            # A file named .git points at a repository elsewhere, whose index git would then write.
            elif path.is_file() and path.name != ".git":
                shutil.copyfile(path, to)
                to.chmod(path.stat().st_mode | 0o200)


def _is_large(path: Path) -> bool:
    if not path.is_dir():
        return path.stat().st_size > _LARGEST_COPIED
    is_environment = (path / "pyvenv.cfg").exists() or (path / "conda-meta").exists()
    if is_environment or path.parts[-2:] in ((".git", "objects"), (".git", "lfs")):
        return True
    with os.scandir(path) as entries:
        return next(islice(entries, _MOST_ENTRIES, None), None) is not None
