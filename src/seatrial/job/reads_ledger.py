"""Decides which of the files that a trainer touched are its inputs, and takes their digests."""

import os
from collections import defaultdict
from functools import cache
from itertools import chain, islice
from pathlib import Path

from seatrial.inputs.fingerprints import ABSENT, PRESENT, UNKNOWN, FileState, file_state, modules_in, names_in
from seatrial.inputs.named_files import import_path_of, paths_in_command, paths_in_script
from seatrial.inputs.release import ignored_paths
from seatrial.probe import reads as probe
from seatrial.runs.reads import BEING_MADE, Origin, Reads
from seatrial.runs.spec import SCRATCH_PREFIX, Spec
from seatrial.secrets import is_secret

_LARGEST_CONFIG = 1 << 20
"""Bytes. A larger file is data, unless it is code or the command names it."""
_MOST_CONFIG_FILES = 5000
_LONGEST_LISTING = 200
"""A folder with more files of the kinds that were read is a dataset, or a package."""
_SIZE, _MTIME, _CTIME = 0, 1, 2
"""The places in a file's stamp."""
# An environment's list of packages, and the digests of its path files, cover these.
_METADATA = (".dist-info/", "/__editable__", "/.git/")
_LOGIN_FILES = (".netrc", ".pgpass", "stored_tokens")


def mounts_of(spec: Spec) -> dict[str, str]:
    """Map each folder of the host that a container sees to its path on the host, innermost first."""
    if spec.container is None:
        return {}
    pairs = [mount.split(":")[:2] for mount in spec.container.mounts]
    mounts = {pair[-1].rstrip("/"): pair[0].rstrip("/") for pair in pairs}
    if spec.container.runtime == "apptainer":  # it mounts the home folder unasked
        mounts.setdefault(str(Path.home()), str(Path.home()))
    return dict(sorted(mounts.items(), key=lambda mount: -len(mount[0])))


class Ledger:
    """All paths in it are the host's. `started_ns` is the job's start, by the file system's clock."""

    def __init__(self, spec: Spec, origin: Origin, started_ns: int) -> None:
        self._spec, self._origin, self._started_ns = spec, origin, started_ns
        self._mounts = mounts_of(spec)
        self._lines: set[bytes] = set()
        self._read: dict[str, FileState] = {}
        self._named: dict[str, FileState] = {}
        self._tested: dict[str, FileState] = {}
        self._opened: set[str] = set()
        self._written: set[str] = set()
        self._made: dict[str, str] = {}
        self._missed: set[str] = set()
        self._listed: set[str] = set()
        self._listings: dict[str, list[str]] = {}
        self._links: dict[str, str] = {}
        """Each link that the trainer's paths lead through, with its target."""
        self._lookups: dict[str, dict[str, str]] = defaultdict(dict)
        self._config_files = 0
        self._real_path = cache(os.path.realpath)

    def add_named_files(self) -> None:
        """Add the files that the command names, as they are before it starts."""
        spec, inherited = self._spec, filter(None, self._origin.variables.values())
        for word in paths_in_command(spec.command, spec.workdir, inherited):
            if word != spec.python:
                self._add_named(self._on_host(word))

    def add_lines(self, lines: list[bytes]) -> bool:
        """Add lines of the nodes' logs, and tell whether any was new."""
        new = [line for line in dict.fromkeys(lines) if line not in self._lines]
        self._lines.update(new)
        looked_up = defaultdict(set)
        for fields in (os.fsdecode(line).split("\t") for line in new):
            match fields:
                case [probe.LOOKED_UP, folder, module]:
                    looked_up[folder].add(module)
                case [kind, path, stamp]:
                    self._add(kind, self._on_host(path), _stamp(stamp))
        for folder, modules in looked_up.items():
            self._add_lookups(self._on_host(folder), modules)
        return bool(new)

    def _add(self, kind: str, path: str, stamp: list[int]) -> None:
        match kind:
            case probe.READ:
                self._add_read(path, stamp)
            case probe.WRITTEN:
                self._written.add(path)
                self._add_made(path)
            case probe.TESTED:
                self._add_tested(path, stamp)
            case probe.EXECUTED:
                self._add_named(path)
            case probe.RESOLVED:
                self._add_links(path)
            case probe.LISTED if self._origin.folder_around(path)[1] != "environment":
                self._listed.add(path)
            case probe.MISSED if len(self._missed) < _MOST_CONFIG_FILES and self._is_input(path):
                self._missed.add(path)

    def finish(self) -> None:
        """Settle, once the trainer has ended, what it and its other programs turn out to have made."""
        self._drop_generated()
        for path in list(self._made):
            now = file_state(path)
            if now != ABSENT and not self._is_recent(now):  # it was opened for writing, and left as it was
                del self._made[path]
                self._written.discard(path)
                continue
            self._made[path] = now.digest
            if path in self._read:  # each rank's launch script may have made it again
                self._read[path] = now
        self._missed = {path for path in self._missed if not os.path.lexists(path)}
        self._listings = self._list_folders()
        if not self._saw_the_release_run():
            self._add_unwatched_code()

    def _drop_generated(self) -> None:
        for path, state in list(self._read.items()):
            now = file_state(path, state)
            has_appeared = state == ABSENT and now != ABSENT and not _is_source(path)
            was_temporary = now == ABSENT and self._is_recent(state)
            if has_appeared or was_temporary:
                del self._read[path]
        for path, state in list(self._tested.items()):
            if file_state(path, state) != state:
                del self._tested[path]
        for path, state in list(self._named.items()):
            # A file that is named, changes, and is read by no Python process is a log or the like.
            is_edited_code = _is_source(path) and path not in self._made
            if not is_edited_code and file_state(path, state).digest != state.digest:
                del self._named[path]

    def _list_folders(self) -> dict[str, list[str]]:
        """Return the names in each folder that the trainer listed, of the kinds that it then read there."""
        suffixes = defaultdict(set)
        for path, state in self._read.items():
            if state != ABSENT and path not in self._made:
                suffixes[path.rpartition("/")[0]].add(probe.suffix_of(path))
        listings = {folder: names_in(folder, suffixes[folder]) for folder in self._listed & suffixes.keys()}
        return {folder: names for folder, names in listings.items() if len(names) <= _LONGEST_LISTING}

    def _saw_the_release_run(self) -> bool:
        folders = self._origin.folders
        release = tuple(folder for folder, kind in folders.items() if kind in ("release", "repository"))
        return any(path.endswith(".py") and path.startswith(release) for path in self._opened)

    def _add_unwatched_code(self) -> None:
        """Add what may have run if no process reported: ignored code, and a launch script's import path."""
        release = self._origin.release
        places = [release / name for name in ignored_paths(release) if not name.startswith(".")]
        places += [Path(self._on_host(each)) for path in self._named for each in import_path_of(Path(path))]
        for place in places:
            is_an_environment = any(place.glob("lib/python3*"))
            if not is_an_environment and self._is_input(str(place)):
                for path in _modules_under(place):
                    self._add_named(str(path))

    def reads(self) -> Reads:
        origin = self._origin
        touched = self._tested | self._named | self._read
        files = {path: state for path, state in touched.items() if path not in self._written}
        # A link may be switched to another version, and the trainer has used only the path behind it.
        for link, target in self._links.items():
            behind = [path for path in files if self._lies_behind(path, target)]
            files |= {link + path.removeprefix(target): files[path] for path in behind}
        if origin.is_ref:  # a commit vouches for its links, but not for what they lead to
            targets = {self._real_path(path): state for path, state in files.items()}
            files |= {path: state for path, state in targets.items() if self._is_input(path)}
        used = _modules_of(self._opened | self._written)
        lookups = {
            origin.place_of(folder): unused
            for folder, modules in self._lookups.items()
            if (unused := {name: found for name, found in modules.items() if f"{folder}/{name}" not in used})
        }
        return Reads(
            watched=self._saw_the_release_run(),
            files={origin.place_of(path): files[path] for path in sorted(files)},
            lookups=lookups,
            listings={origin.place_of(folder): names for folder, names in sorted(self._listings.items())},
            missed=sorted(map(origin.place_of, self._missed - self._written)),
            made={origin.place_of(path): digest for path, digest in sorted(self._made.items())},
        )

    def _add_named(self, path: str) -> None:
        if path in self._named or not self._is_input(path):
            return
        self._add_links(path)
        if (state := file_state(path)) == ABSENT or (self._is_recent(state) and not _is_source(path)):
            return
        self._named[path] = state
        for other in paths_in_script(Path(path), self._spec.workdir):
            self._add_named(self._on_host(other))

    def _add_links(self, path: str) -> None:
        """Remember the links on the way to a path, up to a folder that is known in both spellings."""
        if not os.path.lexists(path) or self._real_path(path) == path:
            return
        for link in (Path(path), *Path(path).parents):
            if str(link) in self._origin.folders:
                return
            if (
                link.is_symlink()
                and link.lstat().st_ctime_ns <= self._started_ns
                and self._is_input(str(link))
            ):
                self._links[str(link)] = self._real_path(str(link))

    def _lies_behind(self, path: str, target: str) -> bool:
        """Tell whether a link's target holds a file, other than by holding the whole release or cache."""
        known_folder, _ = self._origin.folder_around(path)
        return f"{path}/".startswith(f"{target}/") and not known_folder.startswith(f"{target}/")

    def _add_made(self, path: str) -> None:
        if len(self._made) < _MOST_CONFIG_FILES and self._is_input(path):
            self._made[path] = BEING_MADE

    def _add_read(self, path: str, stamp: list[int]) -> None:
        """Add a file that had this stamp when it was opened. An empty stamp means that it was not there."""
        if probe.suffix_of(path) in probe.CODE_SUFFIXES:
            if stamp:
                self._opened.add(path)
        elif path not in self._named:
            self._config_files += 1
            if self._config_files > _MOST_CONFIG_FILES or (stamp and stamp[_SIZE] > _LARGEST_CONFIG):
                return
        if not self._is_input(path):
            return
        if self._was_made_in_the_job(stamp):
            self._add_made(path)
        state = self._state_when_read(path, stamp)
        if state is None:
            return
        earlier = self._read.get(path, ABSENT)
        self._read[path] = state if earlier.digest in (ABSENT.digest, state.digest) else UNKNOWN

    def _add_tested(self, path: str, stamp: list[int]) -> None:
        is_generated = self._was_made_in_the_job(stamp)
        if len(self._tested) < _MOST_CONFIG_FILES and not is_generated and self._is_input(path):
            self._tested.setdefault(path, PRESENT if stamp else ABSENT)

    def _state_when_read(self, path: str, stamp: list[int]) -> FileState | None:
        """Return None for a file that is no input: a folder, a generated file, or another node's own."""
        if not stamp:
            return None if os.path.lexists(path) else ABSENT
        # Source code stays on record all the same, since it may be the user's edit.
        if self._was_made_in_the_job(stamp) and not _is_source(path) and path not in self._named:
            return None
        state = file_state(path)
        if state == ABSENT:
            return None
        is_unchanged = state.stamp == stamp or not self._is_recent(state) or _was_relinked(path, stamp)
        return state if is_unchanged else UNKNOWN

    def _add_lookups(self, folder: str, modules: set[str]) -> None:
        if self._is_input(folder):
            found = modules_in(folder, modules)
            self._lookups[folder] = {name: found.get(name, "") for name in modules} | self._lookups[folder]

    def _was_made_in_the_job(self, stamp: list[int]) -> bool:
        """A modification time alone may be another clock's, and a change time alone may be a `chmod`'s."""
        return bool(stamp) and min(stamp[_MTIME], stamp[_CTIME]) > self._started_ns

    def _is_recent(self, state: FileState) -> bool:
        """Tell whether the file has changed since the job started."""
        return bool(state.stamp) and state.stamp[_CTIME] > self._started_ns

    def _is_input(self, path: str) -> bool:
        origin = self._origin
        # These name the job's scratch folders, and its output folder with those of its further starts.
        own_names = (f"/{SCRATCH_PREFIX}{self._spec.token}", f"/{self._spec.output_dir.name}")
        if not path.isprintable() or any(name in path for name in own_names):
            return False
        kind = origin.folder_around(path)[1]
        if "left_out" in (kind, origin.folder_around(self._real_path(path))[1]):
            return False
        if any(part in path for part in _METADATA):
            return False
        if probe.suffix_of(path) in probe.CODE_SUFFIXES:
            return True
        is_a_tools_setting = kind in (None, "repository") and path.startswith(f"{Path.home()}/.")
        return not (is_a_tools_setting or Path(path).name in _LOGIN_FILES or is_secret(Path(path).stem))

    def _on_host(self, path: str) -> str:
        target = next((each for each in self._mounts if f"{path}/".startswith(f"{each}/")), None)
        if target is not None:
            path = self._mounts[target] + path.removeprefix(target)
        # After a link, `..` leads to the parent of the link's target.
        before, dots, after = path.rpartition("/../")
        return os.path.normpath(f"{os.path.realpath(before + dots)}/{after}" if dots else path)


def _stamp(text: str) -> list[int]:
    return [int(word) for word in text.split() if word.lstrip("-").isdecimal()]


def _was_relinked(path: str, stamp: list[int]) -> bool:
    """Tell whether a file has only gained or lost a hard link since it had this stamp.

    uv links a package's files into each environment that it builds, and that sets their change time in all.
    """
    try:
        status = Path(path).stat()
    except OSError:
        return False
    return status.st_nlink > 1 and [status.st_size, status.st_mtime_ns] == stamp[:_CTIME]


def _is_source(path: str) -> bool:
    return probe.suffix_of(path) in probe.SHELL_SUFFIXES | {".py"}


def _modules_under(place: Path) -> list[Path]:
    """Return the modules and extensions in a folder, or a file itself if it is one."""
    found = islice(chain([place], place.rglob("*.py"), place.rglob("*.so")), _MOST_CONFIG_FILES)
    return [path for path in found if path.suffix in (".py", ".so")]


def _modules_of(files: set[str]) -> set[str]:
    """Return the modules that these files are, each as a path without an extension."""
    modules = set()
    for path in files:
        folder, _, name = path.rpartition("/")
        if probe.suffix_of(name) in (".py", ".so"):
            modules.add(folder if name == "__init__.py" else f"{folder}/{name.partition('.')[0]}")
    return modules
