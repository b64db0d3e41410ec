"""The scratch folder of `recipe new`: the only place in which its test starts can write.

It holds a copy of the release, and a *stand-in* for each path outside that the trainer writes to. When a
write is refused, `make_room` changes the workspace so that the same write succeeds next time.
"""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from seatrial import owned
from seatrial.confinement import Method, confined
from seatrial.onboarding import mirrors
from seatrial.onboarding.release_copy import copy_release
from seatrial.probe.reads import SHELL_SUFFIXES
from seatrial.probe.schema import FileAction

LONGEST_NAME = 250
"""In bytes. A longer text is no name of a file."""
_MOST_SIBLINGS = 2000
_LARGEST_SOURCE = 256 << 10
_SCRIPT_SUFFIXES = SHELL_SUFFIXES | {""}
_CONFIG_SUFFIXES = {".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".gin", ".env"}
_SOURCE_SUFFIXES = _SCRIPT_SUFFIXES | _CONFIG_SUFFIXES | {".py"}
_ABSOLUTE_PATH = re.compile(r"(?<![\w./-])(?:/[\w.-]+)+")


def _written_out(path: str) -> re.Pattern[str]:
    """Match a path where it ends, or where only something computed follows it, as in /runs/seed_$SEED."""
    return re.compile(rf"(?<![\w./-]){re.escape(path)}(?=/?(?![\w./-])|/[\w.-]*[${{%])")


@dataclass
class Workspace:
    release: Path
    """As the user named it, made absolute."""
    scratch: Path
    confinement: Method | None = None
    workdir: Path = Path()
    """Where the trainer runs, in the release."""
    left_out: set[Path] = field(default_factory=set)
    """Paths in the scratch folder that are to be absent or empty: they would show an earlier run's output."""
    stand_ins: dict[str, str] = field(default_factory=dict)
    """The user's own paths, by those that take their place in test starts."""
    _folders: list[Path] = field(default_factory=list)
    """Those that stand-ins need."""
    _redirects: dict[str, Path] = field(default_factory=dict)
    """The stand-ins that replace a path wherever it is written out: in commands, variables and sources."""
    _room: list[tuple[Path, FileAction]] = field(default_factory=list)
    """The changes for which `make_room` was called."""
    _sources: list[Path] = field(default_factory=list)
    """The scripts, code and configs in the copy."""

    @property
    def copy(self) -> Path:
        return self.scratch / "tree" / self.release.name

    @property
    def cwd(self) -> Path:
        return self.copy / self.workdir

    @property
    def outputs(self) -> Path:
        """The folder of the stand-ins."""
        return self.scratch / "outputs"

    @property
    def tmp(self) -> Path:
        return self.scratch / "tmp"

    @property
    def caches(self) -> Path:
        """These are kept from one start to the next."""
        return self.scratch / "caches"

    @property
    def mirrored(self) -> set[Path]:
        """The stand-ins that show what is in the user's own folders."""
        return set(self._redirects.values())

    def read_scripts(self) -> str:
        """Return the text of all shell scripts in the copy."""
        scripts = [file for file in self._sources if file.suffix in SHELL_SUFFIXES and file.is_file()]
        return "\n".join(os.fsdecode(file.read_bytes()) for file in scripts)

    def confine(self, command: list[str]) -> list[str]:
        return confined(command, [self.scratch], self.confinement) if self.confinement else command

    def into_copy(self, text: str) -> str:
        """Make the paths in a text that lead into the release lead into the copy."""
        names = "|".join(re.escape(str(path)) for path in (self.release, self.release.resolve()))
        return re.sub(rf"(?<![\w./-])(?:{names})(?![^/:,;)'\"\s])", lambda _: str(self.copy), text)

    def redirect(self, text: str) -> str:
        """Put stand-ins in place of the paths at which a write was refused."""
        for path, place in self._redirects.items():
            text = _written_out(path).sub(str(place).replace("\\", r"\\"), text)
        return text

    def without_stand_ins(self, text: str) -> str:
        """Put the user's own paths back in place of their stand-ins."""
        for place in sorted(self.stand_ins, key=len, reverse=True):
            text = text.replace(place, self.stand_ins[place])
        return text

    def as_the_user_knows(self, text: str) -> str:
        return self.without_stand_ins(text).replace(str(self.copy), str(self.release))

    def named(self, text: str) -> Path:
        """Return the absolute path that a word of the trainer's command names, without following links."""
        if text == "~" or text.startswith("~/"):
            text = self.redirect(str(Path.home())) + text[1:]
        return Path(os.path.normpath(self.cwd / text))

    def located(self, text: str) -> Path:
        """Return where a path on the trainer's command line leads."""
        return Path(os.path.realpath(self.named(text)))

    def stand_in(self, text: str) -> str:
        """Return a path in the scratch folder to take the place of one that the trainer may write to."""
        path = Path(os.path.realpath(self.release / self.workdir / os.path.expanduser(text)))  # noqa: PTH111
        place = self.outputs / str(len(self.stand_ins)) / self.named(text).name
        self._folders.append(place if path.is_dir() or self.located(text).is_dir() else place.parent)
        self.stand_ins[str(place)] = text
        return str(place)

    def make_room(self, path: Path, action: FileAction, texts: Iterable[str]) -> bool:
        """Let the next start make a change that was refused. Tell whether anything new could be done.

        `texts` are the command's words and the values of its variables.
        """
        if not path.is_relative_to(self.scratch):
            spelled = self._spelling_of(path, texts)
            if spelled is None:
                return False
            if spelled not in self._redirects:
                place = self.outputs / str(len(self.stand_ins)) / Path(spelled).name
                self._redirects[spelled], self.stand_ins[str(place)] = place, spelled
            path = Path(str(path).replace(spelled, str(self._redirects[spelled]), 1))
        is_new = (path, action) not in self._room
        if is_new:
            self._room.append((path, action))
        return is_new

    def _spelling_of(self, path: Path, texts: Iterable[str]) -> str | None:
        """Return the longest path from which the trainer can have made `path`, as some text has it."""
        text = "\n".join(
            [*texts, *(os.fsdecode(file.read_bytes()) for file in self._sources if file.is_file())]
        )
        spelled = set(_ABSOLUTE_PATH.findall(text))
        candidates = {each for each in spelled if str(path).startswith(each)}
        candidates |= {str(each) for each in [path, *path.parents[:-1]]}
        if not os.path.lexists(path):  # it may be the first of several folders that are to be made
            candidates |= {each for each in spelled if Path(each).is_relative_to(path)}
        found = [each for each in candidates if each in self._redirects or _written_out(each).search(text)]
        return max(found, key=len, default=None)

    def reset(self) -> None:
        """Make the copy and the stand-ins afresh, without anything that the last start wrote."""
        for folder in (self.copy.parent, self.outputs, self.tmp):
            owned.remove(folder)
            folder.mkdir()
        self._copy_release()
        for folder in self._folders:
            folder.mkdir(parents=True)
        for path, place in self._redirects.items():
            self._make_stand_in(Path(path), place)
        for refused, action in self._room:
            mirrors.make_room(refused, action, self.scratch)

    def _make_stand_in(self, path: Path, place: Path) -> None:
        place.parent.mkdir(parents=True)
        if place in self.left_out:
            place.mkdir()
        elif path.is_dir():
            mirrors.mirror(path, place)
        elif path.exists():
            place.symlink_to(path)

    def _copy_release(self) -> None:
        release = self.release.resolve()

        def is_left_out(path: Path) -> bool:
            return path == self.scratch or self.copy / path.relative_to(release) in self.left_out

        copied = copy_release(release, self.copy, is_left_out)
        self._sources = [
            file
            for file in copied
            if file.suffix in _SOURCE_SUFFIXES and ".git" not in file.parts
            if file.stat().st_size <= _LARGEST_SOURCE
        ]
        for source in self._sources:
            self._redirect_source(source)
        # A command may name its data as ../data.
        for sibling in mirrors.entries(release.parent, _MOST_SIBLINGS) or []:
            if sibling.name != self.copy.name:
                (self.copy.parent / sibling.name).symlink_to(sibling)
        if (exclusions := self.copy / ".git/info/exclude") in copied:
            with owned.open_in_place(exclusions) as file:
                file.write(b"\n__pycache__/\n")

    def _redirect_source(self, file: Path) -> None:
        """A launch script may also enter the release by its absolute path."""
        is_script = file.suffix in _SCRIPT_SUFFIXES
        if not (is_script or self._redirects):
            return
        text = os.fsdecode(file.read_bytes())
        changed = self.redirect(self.into_copy(text) if is_script else text)
        if changed != text and "\0" not in text:
            owned.write(file, os.fsencode(changed), file.stat().st_mode & 0o777)
